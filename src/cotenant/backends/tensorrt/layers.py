"""Layer times from TensorRT's profiler, and its description of the layers."""

from collections.abc import Callable

from cotenant.backends.layer_samples import Samples
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.backends.tensorrt.origins import nodes_of_layers
from cotenant.backends.tensorrt.runner import EngineRunner
from cotenant.graph.onnx_model import OnnxModel


def sample(
    engine: EngineRunner, run: Callable[[], object], iterations: int, model: OnnxModel | None
) -> Samples:
    """TensorRT has no way to take a profiler off a context again."""
    reported: list[tuple[str, float]] = []

    class Profiler(tensorrt().api.IProfiler):  # type: ignore[misc]
        def report_layer_time(self, name: str, ms: float) -> None:
            reported.append((name, ms))

    engine.stream.synchronize()
    engine.context.profiler = Profiler()
    samples = Samples(iterations)
    for iteration in range(-1, iterations):  # the first run makes the profiler's events
        reported.clear()
        run()
        engine.stream.synchronize(spin=True)
        for name, ms in reported if iteration >= 0 else ():
            samples.add(iteration, name, "", ms)
    if model:
        for name, nodes in nodes_of_layers(list(samples.layers), model.proto.graph).items():
            samples.layers[name].nodes = nodes
    return samples


def describe_layers(engine: EngineRunner) -> str:
    """The engine inspector's JSON, unchanged."""
    library = tensorrt()
    with engine.stream:
        inspector = library.checked(engine.engine.create_engine_inspector(), "has no inspector")
        inspector.execution_context = engine.context
        text = inspector.get_engine_information(library.api.LayerInformationFormat.JSON)
    return library.checked(text, "cannot describe the layers")
