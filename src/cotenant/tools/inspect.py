"""`cotenant.inspect`."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from typing_extensions import Unpack

from cotenant.backends.framework import FrameworkModel
from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.backends.options import LoadOptions, ToolKeywords
from cotenant.backends.split import SplitRunner
from cotenant.backends.tensorrt.builder import BuildRefusedError, parse
from cotenant.backends.tensorrt.engine_file import EngineFile
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU, Device
from cotenant.errors import CotenantError, DeviceError, MissingExtraError, ModelError, UsageError
from cotenant.graph.dimension_ranges import completed_ranges
from cotenant.graph.onnx_model import OnnxModel, all_graphs, all_nodes
from cotenant.graph.precision import has_fp16_weights
from cotenant.models.loading import load_with, resolve
from cotenant.models.model import Model, Placement, residency_of
from cotenant.picture_models.picture_input import PictureInput
from cotenant.picture_models.trial import Trial
from cotenant.tables import printable, shortened
from cotenant.tensors import ShapeRange, TensorSpec
from cotenant.tools.loaded_models import source_of
from cotenant.vision.heads import recognise
from cotenant.vision.heads.head import DEFAULT_SIZE
from cotenant.vision.labels import literal
from cotenant.vision.preprocessing import Preprocessing

_VERSION_IN_PLAN = slice(24, 28)
_BUILDERS = {b"ftrt": "TensorRT", b"vtrt": "TensorRT-RTX"}  # by the first bytes of a plan


@dataclass(frozen=True)
class Subgraph:
    """A branch or a loop's body. Its counts include the subgraphs inside it."""

    name: str  # such as "If 'merge' then_branch"
    operators: Mapping[str, int]
    parameters: int

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.parameters:,} parameters; {_counts(self.operators) or 'no nodes'}"
        )


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What could not be found out is empty or None."""

    name: str
    format: str
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    inputs_with_defaults: tuple[TensorSpec, ...] = ()
    dimension_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    shape_ranges: Mapping[str, ShapeRange] = field(default_factory=dict)
    operators: Mapping[str, int] = field(default_factory=dict)
    parameters: int | None = None
    subgraphs: tuple[Subgraph, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    detector_family: str | None = None
    detector_note: str | None = None  # if its outputs fit several families
    placement: Placement | None = None  # where `load` would put it
    problem: str | None = None  # why this machine cannot load it

    def to_dict(self) -> dict[str, Any]:
        keys = "inputs", "outputs", "inputs_with_defaults"
        specs = {key: [spec.to_dict() for spec in getattr(self, key)] for key in keys}
        return dataclasses.asdict(self) | specs

    def __str__(self) -> str:
        def described(spec: TensorSpec) -> str:
            return spec.describe(self.dimension_names.get(spec.name, ()))

        lines = [f"{self.name}: {self.format}"]
        for spec in self.inputs:
            limit = self.shape_ranges.get(spec.name)
            within = f", within {limit}, tuned for {list(limit.optimal)}" if limit else ""
            lines.append(f"Input {described(spec)}{within}")
        lines += [f"Output {described(spec)}" for spec in self.outputs]
        lines += [f"Metadata {key}: {shortened(str(v))}" for key, v in self.metadata.items()]
        facts = {
            "Inputs with defaults": shortened(
                "; ".join(map(described, self.inputs_with_defaults)), 300
            ),
            "Operators": _counts(self.operators),
            "Parameters": self.parameters and f"{self.parameters:,}",
            "Detector family": self.detector_family or self.detector_note,
            "It would run in": self.placement and f"{self.placement}. {self.placement.reason}",
            "This machine cannot load it": self.problem,
        }
        lines += [f"{name}: {value}" for name, value in facts.items() if value]
        lines += [f"Inside {each}" for each in self.subgraphs]
        return "\n".join(map(printable, lines))


def _counts(operators: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in operators.items())


def inspect(model: Any, **options: Unpack[ToolKeywords]) -> Inspection:
    """Describe a loaded model, or anything that `load` takes. No engine is built."""
    return inspect_with(model, LoadOptions().updated(options, ToolKeywords))


def inspect_with(source: Any, options: LoadOptions) -> Inspection:
    if isinstance(source, Model):
        return _of_model(source)
    source = resolve(source)
    if isinstance(source, OnnxModel):
        return _of_onnx(source, options)
    if not isinstance(source, Path):
        return _of_loaded(source, options)
    file = EngineFile.read(source)
    kind = "an engine"
    if builder := _BUILDERS.get(file.plan[:4]):
        kind += f" built by {builder} {'.'.join(map(str, file.plan[_VERSION_IN_PLAN]))}"
    try:
        return dataclasses.replace(_of_loaded(source, options), format=kind)
    except (ModelError, DeviceError, MissingExtraError) as error:
        return Inspection(name=source.name, format=kind, metadata=file.metadata, problem=str(error))


def _of_loaded(source: Any, options: LoadOptions) -> Inspection:
    with load_with(source, options) as model:
        return _of_model(model)


def _of_model(model: Model) -> Inspection:
    source, residency = source_of(model), residency_of(model)
    found = Inspection(name=residency.name, format=f"a {model.placement.backend} model")
    found = dataclasses.replace(
        _of_graph(source) if isinstance(source, OnnxModel) else found,
        inputs=model.inputs,
        outputs=model.outputs,
        dimension_names=_named_dimensions(source),
        shape_ranges=residency.runner.shape_ranges,
        metadata=residency.runner.metadata,
        placement=model.placement,
    )
    return _with_family(found, model)


def _named_dimensions(source: OnnxModel | FrameworkModel | Path) -> dict[str, tuple[str, ...]]:
    if isinstance(source, Path):
        return {}
    return {name: names for name, names in source.dimension_names.items() if any(names)}


def _of_graph(model: OnnxModel) -> Inspection:
    proto = model.proto
    opsets = ", ".join(f"{each.domain} {each.version}".strip() for each in proto.opset_import)
    producer = f"{proto.producer_name} {proto.producer_version}".strip()
    return Inspection(
        name=model.name,
        format=f"ONNX, opset {opsets}" + (f", written by {producer}" if producer else ""),
        inputs=model.inputs,
        outputs=model.outputs,
        inputs_with_defaults=model.inputs_with_defaults,
        dimension_names=_named_dimensions(model),
        shape_ranges=completed_ranges(model, {}),
        operators=_operators(proto.graph),
        parameters=_parameters(proto.graph),
        subgraphs=tuple(_subgraphs(proto.graph)),
        metadata=model.metadata,
    )


def _of_onnx(model: OnnxModel, options: LoadOptions) -> Inspection:
    found, choice = _of_graph(model), choose_device(options.device)
    backend, reason = "onnxruntime", choice.reason
    if choice.device is not CPU:
        backend, why = gpu_backend(model, choice.device, options)
        reason += f" {why}"
    try:
        CpuRunner(model, CPU.stream()).close()
        found = _with_family(found, model)
    except ModelError as error:
        if backend != "tensorrt":
            return dataclasses.replace(found, problem=f"{error} {reason}")
    precision = "fp16" if has_fp16_weights(model) else "fp32"
    placement = Placement(backend, choice.device.name, precision, reason)
    return dataclasses.replace(found, placement=placement)


def _operators(graph: onnx.GraphProto) -> dict[str, int]:
    nodes = all_nodes(graph)
    names = (f"{n.domain}.{n.op_type}".removeprefix("ai.onnx").lstrip(".") for n in nodes)
    return dict(collections.Counter(names).most_common())


def _parameters(graph: onnx.GraphProto) -> int:
    return sum(math.prod(tensor.dims) for each in all_graphs(graph) for tensor in each.initializer)


def _subgraphs(graph: onnx.GraphProto) -> Iterator[Subgraph]:
    for node in all_nodes(graph):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                name = f"{node.op_type} {node.name or ', '.join(node.output)!r} {attribute.name}"
                yield Subgraph(name, _operators(attribute.g), _parameters(attribute.g))


def gpu_backend(model: OnnxModel, device: Device, options: LoadOptions) -> tuple[str, str]:
    """Foretold by TensorRT's parser, since a build takes minutes."""
    try:
        with device.borrowed_stream() as stream, stream:
            library = tensorrt()
            library.load_plugins(options.plugins)
            builder = library.checked(library.api.Builder(library.logger), "cannot make a builder")
            parse(library, builder, model)
    except BuildRefusedError as error:
        if error.operators:
            return SplitRunner.backend, f"{error}. So it would be split, if that can be done."
        return "onnxruntime", f"{error}."
    except (ModelError, MissingExtraError) as error:
        return "onnxruntime", f"TensorRT would be passed over: {error}."
    stated = completed_ranges(model, {})
    if unsized := [str(s) for s in model.inputs if None in s.shape[1:] and s.name not in stated]:
        return "onnxruntime", f"{library.title} would take it, given the sizes of {unsized[0]}."
    return "tensorrt", f"{library.title} accepts every operator."


def _with_family(found: Inspection, model: OnnxModel | Model) -> Inspection:
    try:
        picture = PictureInput.find(found.name, found.inputs)
        size = picture.size(None) or tuple(literal(found.metadata, "imgsz") or DEFAULT_SIZE)
        if limit := found.shape_ranges.get(picture.spec.name):
            size = limit.optimal[1:3] if picture.channels_last else limit.optimal[2:]
        height, width = size
        trial = Trial(model, picture, (height, width))
        shapes = {name: each.shape for name, each in (trial.outputs(Preprocessing()) or {}).items()}
        head = recognise(found.name, trial.signature(shapes, found.outputs, found.metadata))
    except UsageError as error:
        return dataclasses.replace(found, detector_note=str(error))
    except CotenantError:  # it is no detector
        return found
    return dataclasses.replace(found, detector_family=head.family)
