"""The layer pass. It may leave a profiler attached, so it comes after every latency pass."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cotenant.backends.layer_samples import LayerSamples, Samples
from cotenant.backends.onnxruntime import layers as onnxruntime
from cotenant.backends.onnxruntime.runner import OnnxRuntimeRunner
from cotenant.backends.runner import Runner
from cotenant.backends.split import SplitRunner, inputs_of
from cotenant.backends.tensorrt import layers as tensorrt
from cotenant.backends.tensorrt.from_onnx import GrowingEngineRunner
from cotenant.device.exchange import Tensors
from cotenant.graph.onnx_model import OnnxModel
from cotenant.tools.profile.latency import engine_of


@dataclass(frozen=True)
class Layer:
    name: str
    operator: str  # empty if the backend does not say
    backend: str
    piece: int  # of a split model, from 0
    total_ms: float  # over all iterations of the layer pass
    mean_ms: float
    median_ms: float
    percent: float
    nodes: tuple[str, ...] = ()  # those of the ONNX model that it holds, if that is known
    module: str = ""  # that it was exported from, unless its name says so
    # For an `If` or a loop: how often each branch, or the body, ran in a query, and their layers.
    ran: dict[str, float] = field(default_factory=dict, hash=False)
    inner: tuple["Layer", ...] = ()
    inside: str = ""  # for one of those, like "choice/then_branch"


def at_any_depth(layers: Iterable[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield layer
        yield from at_any_depth(layer.inner)


def slowest_first(layers: Iterable[Layer]) -> list[Layer]:
    """An `If` or a loop gives way to the layers inside it, so that no time is counted twice."""
    innermost = (layer for layer in at_any_depth(layers) if not layer.inner)
    return sorted(innermost, key=lambda layer: -layer.total_ms)


def time_layers(
    runner: Runner, inputs: Tensors, iterations: int, source: object
) -> tuple[list[Layer], list[str]]:
    """The layers in the order in which they run, and notes on how to read their times.

    `source` is the model that `runner` was started from.
    """
    tensors, pieces = dict(inputs), []
    with runner.stream:
        for part in runner.parts if isinstance(runner, SplitRunner) else (runner,):
            taken = inputs_of(part, tensors)
            pieces.append((part.backend, _sample(part, taken, iterations, source)))
            tensors |= part.run(taken)
        runner.stream.synchronize()
    whole_ms = sum(sum(each.times_ms) for _, found in pieces for each in found.layers.values()) or 1

    def summed_up(samples: LayerSamples, piece: int, inside: str = "") -> Layer:
        total_ms = sum(samples.times_ms)
        return Layer(
            samples.name,
            samples.operator,
            pieces[piece][0],
            piece,
            total_ms=total_ms,
            mean_ms=total_ms / iterations,
            median_ms=statistics.median(samples.times_ms),
            percent=100 * total_ms / whole_ms,
            nodes=samples.nodes,
            module=samples.module,
            ran=samples.passes,
            inner=tuple(
                summed_up(each, piece, f"{samples.name}/{branch}")
                for branch, found in samples.inner.items()
                for each in found.layers.values()
            ),
            inside=inside,
        )

    layers = [
        summed_up(each, piece)
        for piece, (_, found) in enumerate(pieces)
        for each in found.layers.values()
    ]
    return layers, list(dict.fromkeys(found.note for _, found in pieces if found.note))


def graph_of(runner: Runner) -> OnnxModel | None:
    """The graph as the backend was given it, after any change of batch or precision."""
    return runner.model if isinstance(runner, OnnxRuntimeRunner | GrowingEngineRunner) else None


def _sample(runner: Runner, inputs: Tensors, iterations: int, source: object) -> Samples:
    if isinstance(runner, OnnxRuntimeRunner):
        return onnxruntime.sample(runner, inputs, iterations)
    if runner.backend == "torch":
        from cotenant.backends.torch import layers as torch

        return torch.sample(runner, inputs, iterations)
    if runner.backend == "tensorflow":
        from cotenant.backends.tensorflow import layers as tensorflow

        return tensorflow.sample(source, runner, inputs, iterations)
    runner.run(inputs)
    engine = engine_of(runner)
    assert engine
    model = graph_of(runner) or (source if isinstance(source, OnnxModel) else None)
    return tensorrt.sample(engine, lambda: runner.run(inputs), iterations, model)
