"""Loads an engine that was built elsewhere."""

from pathlib import Path

from cotenant.backends.options import LoadOptions
from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt import metadata
from cotenant.backends.tensorrt.engine_file import EngineFile
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.backends.tensorrt.runner import EngineRunner
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.stream import Stream
from cotenant.errors import UsageError


def start_engine_file(path: Path, options: LoadOptions, stream: Stream) -> Runner:
    assert isinstance(stream, CudaStream)
    if options.backend not in ("auto", "tensorrt"):
        raise UsageError(
            f"{path} is a TensorRT engine, which the {options.backend} backend cannot run. "
            "Choose tensorrt or auto, or load the ONNX file."
        )
    file = EngineFile.read(path)
    with stream:
        library = tensorrt()
        library.load_plugins(options.plugins)
        runner = EngineRunner(
            file.plan,
            str(path),
            stream,
            trust_code=options.trust_code,
            is_for_graph=options.cuda_graph,
        )
    runner.metadata = file.metadata or metadata.read(path, runner.engine.name)
    runner.precision = "as built"
    runner.notes.append(
        f"It runs in {library.title}, with the precision and shapes it was built for."
    )
    return runner
