"""`cotenant.build`."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.backends.options import LoadOptions, Precision, ShapeOption, ToolKeywords
from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt import metadata
from cotenant.backends.tensorrt.builder import EngineRecipe
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.backends.tensorrt.runner import EngineRunner
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.gpu import Gpu
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU, Stream
from cotenant.errors import DeviceError, ModelError, UsageError
from cotenant.graph.dimension_ranges import completed_ranges
from cotenant.graph.int8 import is_quantised
from cotenant.graph.large_models import weights_beside
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import has_fp16_weights, to_fp16
from cotenant.models.files import files_named
from cotenant.models.int8.rewrite import Int8Rewrite
from cotenant.models.precision import check_fp16, precision_of, try_fp16
from cotenant.models.rewrite_check import RewriteCheck
from cotenant.tables import printable
from cotenant.tensors import ShapeRange
from cotenant.tools.calibration import check_calibration_is_used
from cotenant.tools.compare.comparison import compare
from cotenant.tools.inputs import Request
from cotenant.tools.needs import needs_of_file
from cotenant.tools.onnx_output import checked_onnx, write_onnx
from cotenant.tools.subject import Subject
from cotenant.writing import FileClaims, StrPath, write_whole


@dataclass(frozen=True)
class Build:
    """An engine, or an ONNX file, that has been written."""

    path: Path
    size_bytes: int
    library: str
    precision: str
    shapes: Mapping[str, ShapeRange]  # of each input; for a shape tensor, its values
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "path": str(self.path)}

    def __str__(self) -> str:
        lines = [
            f"{self.path}: {self.size_bytes / 2**20:.1f} MiB, {self.precision}, {self.library}"
        ]
        lines += [f"Input {name}: {allowed}" for name, allowed in self.shapes.items()]
        return "\n".join(map(printable, [*lines, *(f"Note: {note}" for note in self.notes)]))


def build(
    model: Any,
    out: StrPath,
    *,
    precision: Precision = "fp32",
    shapes: Mapping[str, ShapeOption] | None = None,
    inputs: Any = None,
    workspace_bytes: int | None = None,
    optimization_level: int | None = None,
    detailed_layer_info: bool = False,
    **options: Unpack[ToolKeywords],
) -> Build:
    """Write a plain TensorRT engine, which any program with the same TensorRT can load.

    Args:
        model: Anything that `load` takes, except an engine.
        out: A name that ends in .onnx keeps the checked export instead, and needs no TensorRT.
        shapes: By input name, one shape or the smallest, optimal and largest.
        inputs: Real inputs, to check fp16 and exports with.
        detailed_layer_info: Keep the layers' parameters in the engine, for its inspector.
        options: calibration, device, plugins, trust_code, input_names and output_names, as for
            `load`.
    """
    loading = LoadOptions(precision=precision).updated(options, ToolKeywords)
    tuning = Tuning(workspace_bytes, optimization_level, detailed_layer_info)
    path = FileClaims(files_named([model, inputs, loading.plugins, loading.calibration])).claim(out)
    return build_with(model, path, loading, Request.of(shapes, inputs), tuning)


@dataclass(frozen=True)
class Tuning:
    workspace_bytes: int | None = None
    optimization_level: int | None = None
    detailed_layer_info: bool = False

    def __post_init__(self) -> None:
        if self.optimization_level not in (None, *range(6)):
            raise UsageError(f"The optimization level is {self.optimization_level}. Give 0 to 5.")
        if not 0 <= (self.workspace_bytes or 0) < 2**63:
            raise UsageError(f"The workspace cannot be {self.workspace_bytes} bytes.")


def build_with(
    source: Any, out: Path, options: LoadOptions, request: Request, tuning: Tuning
) -> Build:
    """`out` has been claimed."""
    options = dataclasses.replace(options, backend="tensorrt")
    check_calibration_is_used(options)
    subject = Subject(source, options, request)
    if out.suffix.lower() == ".onnx":
        return _keep_onnx(source, *checked_onnx(subject, options, request), out)
    choice = choose_device(options.device)
    if choice.device is CPU and not tensorrt().is_rtx:
        raise DeviceError(f"{tensorrt().title} builds only on a GPU. {choice.reason}")
    recipe, check, options, notes = _recipe(subject, options, request)
    name = metadata.as_network_name(recipe.model.metadata)
    recipe = dataclasses.replace(recipe, network_name=name, **dataclasses.asdict(tuning))

    with contextlib.closing(choice.device.stream()) as stream, stream:
        halve = functools.partial(_in_fp16, recipe, check, stream, notes)
        halved = try_fp16(options.precision, halve, notes, is_for_gpu=True)
        if options.precision == "int8" and not is_quantised(recipe.model):
            plan = _in_int8(recipe, Int8Rewrite(check, options), stream, notes)
        else:
            plan = halved or recipe.build(_gpu_of(stream))
    is_int8 = options.precision == "int8"
    precision = "int8" if is_int8 else precision_of(recipe.model, is_halved=bool(halved))
    if beside := metadata.file_beside(out, name):
        write_whole(beside, json.dumps(dict(recipe.model.metadata)).encode())
        notes.append(f"Its metadata is too long for an engine to hold, so keep {beside} beside it.")
    write_whole(out, plan)
    ranges = {**recipe.shape_ranges, **recipe.value_ranges}
    return Build(out, len(plan), tensorrt().title, precision, ranges, tuple(notes))


def _keep_onnx(source: Any, model: OnnxModel, notes: list[str], out: Path) -> Build:
    if model.is_large:
        weights = FileClaims(files_named([source])).claim(weights_beside(out))
        notes.append(f"Its weights are over 2 GB, so keep {weights} beside it.")
    size_bytes = write_onnx(model, out)
    precision = "fp16" if has_fp16_weights(model) else "fp32"
    ranges = completed_ranges(model, {})
    return Build(out, size_bytes, "ONNX", precision, ranges, tuple(notes))


def _gpu_of(stream: Stream) -> Gpu | None:
    return stream.device if isinstance(stream, CudaStream) else None


def _recipe(
    subject: Subject, options: LoadOptions, request: Request
) -> tuple[EngineRecipe, RewriteCheck, LoadOptions, list[str]]:
    """With the options as they are fitted to the model."""
    if subject.file:  # with the ranges that the model itself states
        request = dataclasses.replace(
            request, ranges=completed_ranges(subject.file, request.ranges)
        )
    inputs, options = subject.fitted(options, request)
    original = subject.as_onnx(options)
    notes = [*inputs.notes, *filter(None, [subject.export_note])]
    ranges, values = {}, {}
    shape_tensors = needs_of_file(original).shape_tensors
    for spec in original.inputs:
        name, array = spec.name, inputs.arrays[spec.name]
        if name in shape_tensors:
            values[name] = request.ranges.get(name) or ShapeRange.exactly(array.ravel().tolist())
            continue
        ranges[name] = options.shapes.get(name) or ShapeRange.exactly(array.shape)
    check = RewriteCheck(original, options.shapes, options.example_inputs)
    model = check.reshaped(notes)
    return EngineRecipe(model, ranges, values, options.plugins), check, options, notes


def _in_int8(recipe: EngineRecipe, int8: Int8Rewrite, stream: Stream, notes: list[str]) -> bytes:
    """Without a GPU the engine can be neither run nor timed, so its graph is checked."""
    if not isinstance(stream, CudaStream):
        graph = int8.checked_on_cpu(notes)
        notes.append("Its speed is unknown, since there is no GPU. Profile it beside fp16.")
        return dataclasses.replace(recipe, model=graph).build()
    plans = {}

    def start(graph: OnnxModel, _: Stream) -> Runner:
        if graph not in plans:
            plans[graph] = dataclasses.replace(recipe, model=graph).build(stream.device)
        return EngineRunner(plans[graph], graph.name, stream)

    with contextlib.closing(int8.start(start, start, stream, is_tensorrt=True)) as runner:
        notes += runner.notes
    return plans[int8.started]


def _in_fp16(
    recipe: EngineRecipe, check: RewriteCheck, stream: Stream, notes: list[str]
) -> bytes | None:
    """Without a GPU the engine cannot be run, so the graph that it was built from is checked."""
    halved = None if has_fp16_weights(recipe.model) else to_fp16(recipe.model)
    if halved is None:
        return None
    plan, name = dataclasses.replace(recipe, model=halved).build(_gpu_of(stream)), halved.name
    if recipe.plugins:
        notes.append("fp16 is not checked, since only TensorRT can run plugins: use `compare`.")
        return plan
    runner: Runner
    if isinstance(stream, CudaStream):
        runner, basis = EngineRunner(plan, name, stream), check.basis
    else:
        # The CPU computes in fp32, so an overflow shows only in the tensor that has it.
        options: Any = {"device": "cpu", "precision": "fp16", "inputs": check.typical_inputs()}
        for layer in compare(recipe.model, layers=True, **options).layers:
            if layer.problem:
                where = f"{check.basis} at {layer.describe()}"
                raise ModelError(f"{name} fails the fp16 check on {where}.")
        runner, basis = CpuRunner(halved, stream), f"{check.basis}, with its graph run on the CPU"
    with contextlib.closing(runner):
        notes.append(check_fp16(name, check.differences(runner), basis))
    return plan
