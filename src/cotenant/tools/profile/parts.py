"""Finds where a model's time goes by timing its blocks apart, which sees inside a fused layer."""

import contextlib
import dataclasses
import logging
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cotenant.backends.options import LoadOptions
from cotenant.backends.runner import Runner
from cotenant.device.cuda_stream import CaptureError, CudaStream
from cotenant.device.timing import new_mark
from cotenant.graph.agreement import HostTensors
from cotenant.graph.nodes import title_of
from cotenant.models.onnx_placement import start_onnx
from cotenant.tensors import ShapeRange
from cotenant.tools.profile.cutting import Cutting
from cotenant.tools.profile.latency import engine_of

log = logging.getLogger(__name__)

_TRUSTED_GAP = 0.2  # between the sum of the parts and the whole


@dataclass(frozen=True)
class Part:
    """The blocks of a model that differ only in the values of their weights."""

    kind: str  # such as "attention", "feed-forward" or "output projection"
    place: str  # such as "layers.*.self_attn"
    count: int
    median_ms: float  # of all of them together
    percent: float  # of the sum of the parts
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Breakdown:
    parts: tuple[Part, ...]
    whole_ms: float  # timed in the same way as the parts
    method: str

    @property
    def sum_ms(self) -> float:
        return sum(part.median_ms for part in self.parts)

    @property
    def verdict(self) -> str:
        """How far the parts can be trusted."""
        ratio = self.sum_ms / self.whole_ms
        found = (
            f"The parts add up to {self.sum_ms:.3f} ms, which is {ratio:.0%} of the "
            f"{self.whole_ms:.3f} ms that the whole model takes when it is timed in the same way."
        )
        if abs(ratio - 1) <= _TRUSTED_GAP:
            return found
        return (
            f"{found} So the shares are only a guide: either the parts run differently apart, or "
            "other programs disturbed the timing."
        )

    def to_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "sum_ms": self.sum_ms}


def time_parts(
    cuttings: Sequence[Cutting],
    whole: Runner,
    inputs: HostTensors,
    options: LoadOptions,
    *,
    rounds: int,
    warm_up_seconds: float,
) -> Breakdown:
    """`whole` has no profiler attached. The parts are started with `options`, on its stream."""
    stream = whole.stream
    with stream, contextlib.ExitStack() as started:
        launches = [_Launch(whole, inputs, 1)]
        for number, cutting in enumerate(cuttings, 1):
            log.info("Starting part %d of %d, %s.", number, len(cuttings), cutting.model.name)
            runner = start_onnx(cutting.model, _fitted(options, cutting), stream)
            started.callback(runner.close)
            started.callback(stream.synchronize)
            launches.append(_Launch(runner, cutting.inputs, len(cutting.blocks)))
        whole_ms, *times_ms = _medians_ms(launches, stream, rounds, warm_up_seconds)
        how = _how_they_ran(launches, stream)
        launches.clear()  # the graphs go before the runners that they refer to
    parts = (
        Part(
            cutting.kind,
            cutting.place,
            len(cutting.blocks),
            ms,
            100 * ms / sum(times_ms),
            tuple(title_of(node) for block in cutting.blocks for node in block.nodes),
        )
        for cutting, ms in zip(cuttings, times_ms, strict=True)
    )
    method = (
        f"The ONNX graph was cut into {sum(len(each.blocks) for each in cuttings)} blocks. Each of "
        f"the {len(cuttings)} distinct ones was timed as a model of its own in {options.backend}, "
        f"as many times in a row as the model has it{how}."
    )
    return Breakdown(tuple(parts), whole_ms, method)


def _fitted(options: LoadOptions, cutting: Cutting) -> LoadOptions:
    inputs = cutting.inputs
    empty = {name: ShapeRange.exactly(a.shape) for name, a in inputs.items() if not a.size}
    return dataclasses.replace(options, shapes=empty, example_inputs=inputs)


class _Launch:
    """Queues a runner `count` times. On a GPU it is a CUDA graph, which leaves the host out."""

    def __init__(self, runner: Runner, inputs: HostTensors, count: int) -> None:
        stream = runner.stream
        arrays = {spec.name: stream.upload(inputs[spec.name]) for spec in runner.inputs}
        runner.run(arrays)
        if engine := engine_of(runner):
            # An engine of TensorRT 8 takes 32-bit integers for the model's 64-bit ones.
            runner = engine
            arrays = {s.name: stream.upload(inputs[s.name].astype(s.dtype)) for s in engine.inputs}
        self._arrays = arrays  # a graph holds only their addresses
        self.queue, self.is_graph = _repeated(lambda: runner.run(arrays), count), False
        if isinstance(stream, CudaStream):
            with contextlib.suppress(CaptureError):
                replay, _ = runner.capture(arrays)
                self.queue, self.is_graph = _repeated(replay, count), True
                if engine:  # one graph has no gaps between the repeats, as the model has none
                    self.queue = stream.capture(_repeated(engine.enqueue, count))


def _repeated(work: Callable[[], object], count: int) -> Callable[[], None]:
    def repeat() -> None:
        for _ in range(count):
            work()

    return repeat


def _medians_ms(
    launches: Sequence[_Launch], stream: Any, rounds: int, warm_up_seconds: float
) -> list[float]:
    """They take turns, so that each finds the caches filled by the others, as in the model."""
    warm_at = time.monotonic() + warm_up_seconds
    while time.monotonic() < warm_at:
        for launch in launches:
            launch.queue()
        stream.synchronize()
    spans = [
        [(new_mark(stream.device), new_mark(stream.device)) for _ in launches]
        for _ in range(rounds + 1)
    ]
    # Nothing waits until the end, so that after the first round the GPU always has work queued.
    for turn in spans:
        for launch, (start, end) in zip(launches, turn, strict=True):
            start.set(stream)
            launch.queue()
            end.set(stream)
    stream.synchronize()
    return [
        statistics.median(end.ms_since(start) for start, end in of_one)
        for of_one in zip(*spans[1:], strict=True)
    ]


def _how_they_ran(launches: Sequence[_Launch], stream: Any) -> str:
    if not isinstance(stream, CudaStream):
        return ""
    whole, *parts = launches
    if not all(part.is_graph for part in parts):
        return ". Some cannot be captured as CUDA graphs, so their times include the launches"
    if not whole.is_graph:
        return ", in a CUDA graph. The whole cannot be captured, so its time includes the launches"
    return ", in a CUDA graph"
