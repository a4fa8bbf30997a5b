"""Reads a model of any kind, and starts it."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import onnx

from cotenant import zoo
from cotenant.backends.cuda_graph import GraphRunner
from cotenant.backends.framework import FrameworkModel
from cotenant.backends.model_file import SAVED_MODEL_FILE, check_model_file
from cotenant.backends.options import ONNX_BACKENDS, Backend, LoadOptions
from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt import engine_file
from cotenant.backends.tensorrt.loader import start_engine_file
from cotenant.device.gpu import Gpu
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU, CpuStream, Stream
from cotenant.errors import DeviceError, UsageError
from cotenant.graph.dimension_ranges import completed_ranges
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models import framework_sources
from cotenant.models.batching import BatchingModel, options_for_batches
from cotenant.models.default_inputs import ModelWithDefaults
from cotenant.models.framework_export import export_checked
from cotenant.models.framework_placement import start_in_framework
from cotenant.models.framework_samples import LearningResidency
from cotenant.models.framework_sources import FrameworkFile, open_framework_model
from cotenant.models.hub_onnx import read_hub_onnx
from cotenant.models.model import Model, Residency
from cotenant.models.onnx_placement import start_onnx
from cotenant.zoo import hub

_WRITTEN_AS_ONNX = {
    zoo.DEFAULT_DETECTOR: zoo.default_detector,
    zoo.DEFAULT_EMBEDDER: zoo.default_embedder,
}


def resolve(source: Any, backend: Backend = "auto") -> Any:
    """Fetch and read `source` as far as can be done without a device or the options.

    ONNX gives an `OnnxModel`, and an engine its `Path`. `load_with` takes whatever this returns.
    """
    if isinstance(source, OnnxModel) and source.name in _WRITTEN_AS_ONNX and backend == "torch":
        source = source.name
    if isinstance(source, onnx.ModelProto):
        return OnnxModel.copied_from(source)
    if not isinstance(source, str | os.PathLike):
        return source
    if str(source) in _WRITTEN_AS_ONNX and backend != "torch":
        return _WRITTEN_AS_ONNX[str(source)]()
    if str(source).startswith(hub.PREFIX):
        name = hub.HubName.parse(str(source))
        return read_hub_onnx(name) if name.file else name
    path = Path(source).expanduser()
    if (path / SAVED_MODEL_FILE).is_file():
        return FrameworkFile(path)
    check_model_file(path)
    if path.suffix.lower() in framework_sources.SUFFIXES:
        return FrameworkFile(path)
    return path if path.suffix.lower() in engine_file.SUFFIXES else OnnxModel.read(path)


def load_with(source: Any, options: LoadOptions) -> Model:
    residency = _take_residence(resolve(source, options.backend), options)
    if residency.onnx and residency.onnx.inputs_with_defaults:
        return ModelWithDefaults(residency, residency.onnx, load_with)
    return Model(residency)


def load_for_many_callers(source: Any, options: LoadOptions, max_batch: int) -> Model:
    source = resolve(source, options.backend)
    residency = _take_residence(source, options_for_batches(source, options, max_batch))
    return BatchingModel(residency, max_batch, needs_graph=options.cuda_graph)


def _take_residence(source: Any, options: LoadOptions) -> Residency:
    choice = choose_device(options.device)
    needs_gpu = options.backend == "tensorrt" or isinstance(source, Path)
    if needs_gpu and choice.device is CPU:
        raise DeviceError(
            f"TensorRT needs a GPU to run {getattr(source, 'name', type(source).__name__)}. "
            f"{choice.reason} On the CPU, load the ONNX file with the backend 'auto'."
        )

    stream = CpuStream(options.threads) if choice.device is CPU else choice.device.stream()
    used_before = choice.device.own_bytes()
    notes = [choice.reason]
    runner = None
    try:
        with stream:  # frameworks may start CUDA even as they read a model
            source = _opened(source, options)
            if not isinstance(source, Path):
                shapes = completed_ranges(source, options.shapes)
                options = dataclasses.replace(options, shapes=shapes)
            if isinstance(source, FrameworkModel) and options.backend in ONNX_BACKENDS:
                export = export_checked(source, options)
                source, options = export.model, export.options
                notes.append(export.note)
        runner = _start(source, options, stream)
    finally:
        if runner is None or runner.stream is not stream:
            stream.close()
    runner.notes[:0] = notes

    if isinstance(source, FrameworkModel):
        source = source.held_by(runner)
    device = runner.stream.device
    if options.cuda_graph and device is not CPU:
        runner = GraphRunner(runner, options.graph_count)
    kind = Residency if runner.outputs else LearningResidency
    residency = kind(source, runner, options)
    if isinstance(device, Gpu):
        residency.gpu_bytes = max(device.own_bytes() - used_before, 0)
        device.tenants.add(residency)
    return residency


def _opened(source: Any, options: LoadOptions) -> OnnxModel | Path | FrameworkModel:
    if not isinstance(source, OnnxModel | Path):
        source = open_framework_model(source, options)
    is_tensorflow = getattr(source, "backend", None) == "tensorflow"
    if (options.input_names or options.output_names) and not is_tensorflow:
        raise UsageError(
            f"input_names and output_names are for TensorFlow models, and {source.name} is not "
            "one. Leave them out."
        )
    if options.part and options.part != getattr(source, "part", None):
        raise UsageError(
            f"part is for transformers models that generate text, and {source.name} is not one. "
            "Leave it out."
        )
    return source


def _start(
    source: OnnxModel | Path | FrameworkModel, options: LoadOptions, stream: Stream
) -> Runner:
    if isinstance(source, OnnxModel):
        return start_onnx(source, options, stream)
    if isinstance(source, Path):
        return start_engine_file(source, options, stream)
    with stream:
        return start_in_framework(source, options, stream)
