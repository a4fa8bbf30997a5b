"""Finds what each kind of model says of its inputs."""

from collections.abc import Mapping

from cotenant.backends.framework import FrameworkModel
from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt.runner import EngineRunner
from cotenant.graph.dimension_ranges import completed_ranges
from cotenant.graph.onnx_model import OnnxModel
from cotenant.tensors import ShapeRange
from cotenant.tools.inputs import Needs
from cotenant.vision.labels import literal

# The inputs of each operator whose values decide the shape of its result.
_SHAPE_POSITIONS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (3,),
    "Slice": (1, 2, 3, 4),
    "Tile": (1,),
    "TopK": (1,),
}
# And those whose values decide in other ways how much work there is.
_WORK_POSITIONS = {
    "Compress": (1,),
    "If": (0,),
    "Loop": (0, 1),
    "NonMaxSuppression": (0, 1),
    "NonZero": (0,),
    "Unique": (0,),
}


def needs_of_file(model: OnnxModel | FrameworkModel) -> Needs:
    stated = {name: each.optimal for name, each in completed_ranges(model, {}).items()}
    if isinstance(model, FrameworkModel):
        return Needs(
            model.name,
            model.inputs,
            usual_shapes={**model.usual_shapes, **stated},
            symbols=model.dimension_names,
            are_ranks_known=bool(model.outputs),
        )
    size = literal(model.metadata, "imgsz")
    is_sized = isinstance(size, list) and [type(side) for side in size] == [int, int]
    pictures = [s.name for s in model.inputs if len(s.shape) == 4 and s.shape[1] == 3]
    return Needs(
        model.name,
        model.inputs,
        shape_tensors=dict.fromkeys(_shape_tensors(model)),
        usual_shapes={name: (1, 3, *size) for name in pictures if is_sized} | stated,
        symbols=model.dimension_names,
    )


def needs_of_runner(name: str, runner: Runner) -> Needs:
    """For a model that is loaded already, so that not even its batch can change."""
    fixed = {s.name: s.shape for s in runner.inputs if s.shape and None not in s.shape}
    limits = {name: ShapeRange.exactly([n or 0 for n in shape]) for name, shape in fixed.items()}
    values = _value_ranges(runner) if isinstance(runner, EngineRunner) else {}
    return Needs(
        name,
        runner.inputs,
        {**limits, **runner.shape_ranges},
        values,
        are_ranks_known=bool(runner.outputs),
    )


def inputs_that_decide_sizes(model: OnnxModel) -> list[str]:
    """Those whose values decide the size of a tensor, the branch that runs or a loop's length."""
    decisive = _decisive(model, {**_SHAPE_POSITIONS, **_WORK_POSITIONS})
    return [spec.name for spec in model.inputs if spec.name in decisive]


def _shape_tensors(model: OnnxModel) -> list[str]:
    decisive = _decisive(model, _SHAPE_POSITIONS)
    small = (spec for spec in model.inputs if spec.dtype.kind == "i" and len(spec.shape) <= 1)
    return [spec.name for spec in small if spec.name in decisive]


def _decisive(model: OnnxModel, positions_of: Mapping[str, tuple[int, ...]]) -> set[str]:
    """The tensors whose values reach one of these inputs of these operators."""
    decisive: set[str] = set()
    for node in reversed(model.proto.graph.node):
        if node.op_type not in ("Shape", "Size") and decisive.intersection(node.output):
            decisive.update(node.input)
        positions = positions_of.get(node.op_type, ())
        decisive.update(name for index, name in enumerate(node.input) if index in positions)
    return decisive


def _value_ranges(runner: EngineRunner) -> dict[str, ShapeRange | None]:
    engine = runner.engine
    specs = [spec for spec in runner.inputs if engine.is_shape_inference_io(spec.name)]
    # TensorRT 10 renamed it. Both take the profile first.
    read = getattr(engine, "get_tensor_profile_values", None) or engine.get_profile_shape_input
    found = {spec: ShapeRange(*map(tuple, read(0, spec.name))) for spec in specs}
    # The bindings of TensorRT 8.5 give only the first value of each.
    return {
        spec.name: each if spec.shape in ((), (len(each.optimal),)) else None
        for spec, each in found.items()
    }
