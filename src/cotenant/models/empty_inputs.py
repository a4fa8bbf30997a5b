"""Calls in which an input has no rows: an empty batch, or something else, such as a cache."""

from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.backends.runner import Runner
from cotenant.device.exchange import Tensors
from cotenant.device.stream import CPU
from cotenant.errors import ModelError
from cotenant.graph.onnx_model import OnnxModel


def has_no_rows(inputs: Tensors) -> bool:
    return any(array.shape[:1] == (0,) for array in inputs.values())


def run_with_no_rows(runner: Runner, inputs: Tensors, onnx: OnnxModel | None) -> Tensors:
    if (outputs := _as_empty_batch(runner, inputs)) is not None:
        return outputs
    stream = runner.stream
    if onnx is None or stream.device is CPU:
        return runner.run(inputs)
    # An engine's profile rarely reaches down to 0 along the first axis.
    on_host = {name: stream.fetch(array) for name, array in inputs.items()}
    answers = CpuRunner(onnx, CPU.stream()).run_on_cpu(on_host)
    return {name: stream.upload(array) for name, array in answers.items()}


def _as_empty_batch(runner: Runner, inputs: Tensors) -> Tensors | None:
    """Few backends take an empty batch, so run blank ones of two sizes.

    None unless the size shows in the first axis of every output, and in no other.
    """
    empty = [name for name, array in inputs.items() if array.shape[:1] == (0,)]
    counts = [2, 3]  # a model may squeeze away an axis of 1
    for allowed in filter(None, map(runner.shape_ranges.get, empty)):
        fewer = max(min(counts[0], allowed.largest[0] - 1), allowed.smallest[0], 1)
        counts = [fewer, min(fewer + 1, allowed.largest[0])]
    # Where it takes only one size, its outputs must declare what a second would show.
    are_rows = all(s.shape[:1] == (None,) and None not in s.shape[1:] for s in runner.outputs)
    if counts[0] == counts[1] and not are_rows:
        return None
    row_shapes = []
    for rows in counts:
        padded = dict(inputs)
        for name in empty:
            padded[name] = runner.stream.empty((rows, *inputs[name].shape[1:]), inputs[name].dtype)
            padded[name].fill(0)
        try:
            outputs = runner.run(padded)
        except ModelError:
            return None
        if any(array.shape[:1] != (rows,) for array in outputs.values()):
            return None
        row_shapes.append([array.shape[1:] for array in outputs.values()])
    is_batch = row_shapes[0] == row_shapes[1]
    return {name: array[:0] for name, array in outputs.items()} if is_batch else None
