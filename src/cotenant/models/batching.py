"""`load(..., max_batch=N)`: a model whose callers share batches, once that is seen to be safe."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from cotenant.backends.cuda_graph import GraphRunner
from cotenant.backends.options import LoadOptions
from cotenant.device.exchange import Tensors, call_with, to_host
from cotenant.device.libraries import library_of
from cotenant.device.stream import CPU, Stream
from cotenant.errors import ModelError, UsageError
from cotenant.graph.agreement import HostTensors, cycled, generated_inputs, largest_difference
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.tensor_error import EXACT, FP16, Rounding
from cotenant.graph.trial_inputs import ITEMS_CHECKED, SCALES, generated_like, guessed_shape
from cotenant.models.call_queue import CallQueue
from cotenant.models.model import Model, Residency
from cotenant.models.rewrite_check import ITEMS_ALIKE, Run, batch_problem, run_in_steps
from cotenant.models.shared_batches import SharedBatches, refusal
from cotenant.tensors import ShapeRange, check_arrays, name_inputs

MOST_MAX_BATCH = 1024


def options_for_batches(source: Any, options: LoadOptions, max_batch: int) -> LoadOptions:
    """With a batch of 1 to `max_batch` for each input whose other sizes are known."""
    if not (isinstance(max_batch, numbers.Integral) and 2 <= max_batch <= MOST_MAX_BATCH):
        raise UsageError(
            f"max_batch is {max_batch!r}. Give a whole number from 2 to {MOST_MAX_BATCH:,}."
        )
    declared = {
        spec.name: ShapeRange.exactly([size or 1 for size in spec.shape])
        for spec in (source.inputs if isinstance(source, OnnxModel) else ())
        if spec.shape and None not in spec.shape[1:]
    }
    shapes = {
        name: ShapeRange(
            (1, *each.smallest[1:]), (max_batch, *each.optimal[1:]), (max_batch, *each.largest[1:])
        )
        for name, each in {**declared, **options.shapes}.items()
    }
    is_only_batch_free = all(each.smallest[1:] == each.largest[1:] for each in shapes.values())
    if declared and is_only_batch_free and len(shapes) == len(source.inputs):
        graph_count = len(_graph_sizes(max_batch))
        options = dataclasses.replace(options, cuda_graph=True, graph_count=graph_count)
    return dataclasses.replace(options, shapes=shapes)


def _graph_sizes(max_batch: int) -> list[int]:
    return sorted({1, math.ceil(max_batch / 4), math.ceil(max_batch / 2), max_batch})


class BatchingModel(Model):
    def __init__(self, residency: Residency, max_batch: int, *, needs_graph: bool) -> None:
        """`needs_graph` asks for one even where every batch must then be filled to the top."""
        super().__init__(residency, async_threads=2 * max_batch)  # a batch runs, and one gathers
        self._device, batches = residency.runner.stream.device, SharedBatches(residency)

        def run(inputs: HostTensors) -> HostTensors:
            return cast(HostTensors, batches.run([_packed(inputs)])[0])

        try:
            _check_takes_batches(residency, max_batch)
            sample = _sample(residency)
            batches.sizes = _keep_graphs(residency, max_batch, needs_graph=needs_graph)
            for size in batches.sizes or [max_batch]:  # which captures the graphs
                run(cycled(sample, size))
            _check_rows_are_independent(residency, run, sample, min(max_batch, ITEMS_CHECKED))
        except BaseException:
            self.close()
            raise
        residency.runner.notes.append(f"Its callers share batches of up to {max_batch} rows.")
        self._queue = CallQueue(batches.run, max_batch, residency.name)

    def __call__(self, inputs: Any) -> dict[str, Any]:
        values = name_inputs(self.inputs, inputs)
        if _are_plain(values):
            return self._call(dict(values))
        if self._device is CPU or all(library_of(v).gpu_index(v) is None for v in values.values()):
            return call_with(values, self._call, CPU.stream())
        with self._device.borrowed_stream() as stream:
            return self._call_on_gpu(values, stream)

    async def call_async(self, inputs: Any) -> dict[str, Any]:
        values = name_inputs(self.inputs, inputs)
        if not _are_plain(values):  # their library may have to be waited for, on a thread
            return await super().call_async(values)
        check_arrays(self.inputs, values, {})
        return await self._queue.call_async(dict(values))

    def _call(self, inputs: Tensors) -> Tensors:
        # Before it joins others, whose rows would hide its type or be converted to it.
        check_arrays(self.inputs, inputs, {})
        return self._queue.call(inputs)

    def _call_on_gpu(self, values: Mapping[str, Any], stream: Stream) -> dict[str, Any]:
        """The arrays pass between this stream and the model's, so each side waits for its work."""
        outputs: Tensors = {}

        def call_when_ready(inputs: Tensors) -> Tensors:
            stream.synchronize(spin=True)
            outputs.update(self._call(inputs))
            return outputs

        results = call_with(values, call_when_ready, stream)
        with stream:
            stream.synchronize(spin=True)
        return results


def _are_plain(values: Mapping[str, Any]) -> bool:
    return all(type(each) is np.ndarray and each.flags.c_contiguous for each in values.values())


def _packed(inputs: HostTensors) -> Tensors:
    return {name: CPU.stream().upload(array) for name, array in inputs.items()}


def _keep_graphs(residency: Residency, max_batch: int, *, needs_graph: bool) -> list[int]:
    """The batch sizes that are to have a CUDA graph. Only an engine can keep more than one."""
    with residency.locked() as runner, runner.stream:
        if not isinstance(runner, GraphRunner):
            return []
        sizes = _graph_sizes(max_batch)
        if runner.can_keep(len(sizes)):
            return sizes
        runner.is_capturable = needs_graph
        return [max_batch]


def _check_takes_batches(residency: Residency, max_batch: int) -> None:
    runner = residency.runner
    if not runner.inputs:
        raise refusal(residency, "it has no inputs")
    for spec in runner.inputs:
        if not spec.shape:
            raise refusal(residency, f"{spec.name!r} has no known batch axis; give example_inputs")
        if spec.shape[0] is not None:
            raise refusal(residency, f"the batch of {spec} is fixed; for ONNX, give its shapes")
        allowed = runner.shape_ranges.get(spec.name)
        if allowed and (allowed.smallest[0] > 1 or allowed.largest[0] < max_batch):
            raise refusal(residency, f"{spec.name!r} takes only {allowed}")


def _sample(residency: Residency) -> HostTensors:
    specs, ranges = residency.runner.inputs, residency.runner.shape_ranges
    if (example := residency.options.example_inputs) is not None:
        return to_host(name_inputs(specs, example))
    usual = {s.name: ranges[s.name].optimal if s.name in ranges else s.shape for s in specs}
    shapes = {name: (1, *guessed_shape(each)[1:]) for name, each in usual.items()}
    return generated_inputs(specs, shapes)


def _check_rows_are_independent(
    residency: Residency, run: Run, sample: HostTensors, count: int
) -> None:
    run_each = functools.partial(run_in_steps, residency.name, run, step=1)
    # A GPU may choose kernels of another precision for each batch size. A file that came quantised
    # gets no allowance on the CPU, since it may take its scales from the whole batch.
    runner, is_calibrated = residency.runner, residency.options.quantised is not None
    is_exact = runner.stream.device is CPU and runner.precision != "fp16" and not is_calibrated
    rounding = EXACT if is_exact else FP16
    problem = batch_problem(run, run_each, sample, [count], rounding)
    if problem == ITEMS_ALIKE:
        problem += "; give example_inputs with several rows that differ"
    if problem := problem or _problem_beside_a_large_row(run, cycled(sample, count), rounding):
        raise refusal(
            residency, f"in a batch, rows are not seen to get what they get alone: {problem}"
        )


def _problem_beside_a_large_row(run: Run, batch: HostTensors, rounding: Rounding) -> str:
    """Rows that are alike hide a use of the whole batch's maximum, as in `if x.max() > 1`."""
    small, large = (generated_like(batch, scale) for scale in SCALES)
    small |= {name: np.minimum(a, 1) for name, a in batch.items() if a.dtype.kind == "i"}
    mixed = {name: np.concatenate([small[name][:-1], large[name][-1:]]) for name in batch}
    try:
        actual, expected = ({n: a[:-1] for n, a in run(each).items()} for each in (mixed, small))
    except ModelError:  # such a batch is run call by call
        return ""
    difference = largest_difference(actual, expected, rounding)
    if difference.error <= rounding.tolerance or difference.is_blind:
        return ""
    return f"beside a row of larger values, {difference}"
