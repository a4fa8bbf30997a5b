"""The ranges that a model states for its named dimensions, and what they mean for its inputs.

An export keeps them in its metadata, so that its file needs no `shapes` to be loaded again.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Protocol

import onnx

from cotenant.errors import ModelError
from cotenant.tensors import ShapeRange, TensorSpec, by_input_name

_KEY = "dimension_ranges"

Bounds = Sequence[int]  # the smallest, the optimal and the largest size
DimensionNames = Mapping[str, Sequence[str]]  # for each input


class Described(Protocol):
    name: str
    inputs: tuple[TensorSpec, ...]
    metadata: dict[str, str]

    @property
    def dimension_names(self) -> DimensionNames: ...


def as_metadata(bounds: Mapping[str, Bounds]) -> dict[str, str]:
    return {_KEY: json.dumps(bounds)} if bounds else {}


def bounds_of(ranges: Mapping[str, ShapeRange], names: DimensionNames) -> dict[str, Bounds]:
    """What the ranges of some inputs say of their named dimensions."""
    return {
        dimension: bounds
        for name, each in ranges.items()
        for dimension, *bounds in zip(
            names.get(name, ()), each.smallest, each.optimal, each.largest, strict=False
        )
        if dimension
    }


def completed_ranges(model: Described, given: Mapping[str, ShapeRange]) -> dict[str, ShapeRange]:
    """The given ranges by input name, and those that follow for the model's other inputs."""
    ranges = by_input_name(given, [spec.name for spec in model.inputs])
    if _KEY not in model.metadata:  # other exporters give one name to sizes that may differ
        return ranges
    names = model.dimension_names
    known = {**_stated(model), **bounds_of(ranges, names)}
    for spec in model.inputs:
        if spec.name not in ranges and None in spec.shape:
            sizes = zip(spec.shape, names[spec.name], strict=True)
            axes = [[size] * 3 if size else known.get(dimension, ()) for size, dimension in sizes]
            if all(axes):
                ranges[spec.name] = ShapeRange(*zip(*axes, strict=True))
    return ranges


def rename_dimensions(graph: onnx.GraphProto, wanted: DimensionNames) -> None:
    """Replace an exporter's symbols, such as "s77", also in sums such as "s77 + s12"."""
    new_names = {
        dim.dim_param: name
        for value in graph.input
        for dim, name in zip(
            value.type.tensor_type.shape.dim, wanted.get(value.name, ()), strict=False
        )
        if dim.dim_param and name
    }
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = re.sub(r"\w+", lambda m: new_names.get(m[0], m[0]), dim.dim_param)


def _stated(model: Described) -> dict[str, Bounds]:
    try:
        stated = json.loads(model.metadata[_KEY]).items()
        return {name: (int(low), int(best), int(high)) for name, (low, best, high) in stated}
    except (ValueError, TypeError, AttributeError):
        raise ModelError(
            f"The metadata {_KEY!r} of {model.name} is not three sizes for each dimension. "
            "Export it again."
        ) from None
