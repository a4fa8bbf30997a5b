"""Calls in which an input has no rows: an empty batch, or something else, such as a cache."""

import itertools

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
    """Few backends take an empty batch, so run a blank one. None unless every output follows it."""
    empty = [name for name, array in inputs.items() if array.shape[:1] == (0,)]
    taken = {size for array in inputs.values() for size in array.shape}
    rows = next(count for count in itertools.count(3) if count not in taken)  # unlike any other
    for allowed in filter(None, map(runner.shape_ranges.get, empty)):
        rows = max(min(rows, allowed.largest[0]), allowed.smallest[0], 1)
    padded = dict(inputs)
    for name in empty:
        padded[name] = runner.stream.empty((rows, *inputs[name].shape[1:]), inputs[name].dtype)
        padded[name].fill(0)
    try:
        outputs = runner.run(padded)
    except ModelError:
        return None
    fixed = {spec.name for spec in runner.outputs if spec.shape[:1] == (rows,)}
    if fixed or any(array.shape[:1] != (rows,) for array in outputs.values()):
        return None
    return {name: array[:0] for name, array in outputs.items()}
