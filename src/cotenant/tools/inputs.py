"""Chooses the arrays that a model is run on: the user's, or else generated ones."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.backends.options import ShapeOption, shape_range
from cotenant.device.exchange import to_host
from cotenant.errors import InputError, ModelError, unknown
from cotenant.graph.agreement import HostTensors, generated_inputs
from cotenant.nested import is_array, named_arrays
from cotenant.tensors import Shape, ShapeRange, TensorSpec, by_input_name, format_shape
from cotenant.tools.array_files import is_path, read_arrays, read_input

_USUAL_SIZE = 64  # this and the next are multiples of any usual stride
_USUAL_PICTURE_SIZE = 640
_MOST_VALUES = 2**29  # in one generated input


@dataclass(frozen=True)
class Request:
    """What the user has said of the inputs. For a shape tensor, a shape is its values."""

    ranges: Mapping[str, ShapeRange] = field(default_factory=dict)  # to build for
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # to run at, if not the optimum
    values: Any = None  # an array or a file, or a dict of them by name

    @classmethod
    def of(cls, shapes: Mapping[str, ShapeOption] | None, values: Any) -> "Request":
        ranges = {name: shape_range(name, option) for name, option in (shapes or {}).items()}
        return cls(ranges, {}, read_arrays(values) if is_path(values) else values)

    @property
    def names(self) -> list[str]:
        given = self.values if isinstance(self.values, Mapping) else {}
        return [*self.ranges, *self.shapes, *given]

    def for_inputs(self, names: Collection[str]) -> "Request":
        """With each pattern replaced by the inputs that fit it, and nested values spread out."""
        values = self.values
        if isinstance(values, Mapping):
            values = {}
            for name, value in self.values.items():
                if name in names or is_array(value) or is_path(value):
                    values[name] = value
                else:
                    values.update(named_arrays(value, name))
        return Request(by_input_name(self.ranges, names), by_input_name(self.shapes, names), values)

    def only(self, names: Collection[str]) -> "Request":
        def kept(items: Any) -> Any:
            is_named = isinstance(items, Mapping)
            return {name: items[name] for name in items if name in names} if is_named else items

        spread = self.for_inputs(names)
        return Request(kept(spread.ranges), kept(spread.shapes), kept(spread.values))


@dataclass(frozen=True)
class Needs:
    """What a model says of its inputs."""

    model_name: str
    specs: Sequence[TensorSpec]
    limits: Mapping[str, ShapeRange] = field(default_factory=dict)  # of an engine's profile
    # The inputs whose values are shapes, with the limits on those values if there are any.
    shape_tensors: Mapping[str, ShapeRange | None] = field(default_factory=dict)
    usual_shapes: Mapping[str, Shape] = field(default_factory=dict)
    # The symbol of each dimension. Those that share one are of one size.
    symbols: Mapping[str, Sequence[str]] = field(default_factory=dict)
    are_ranks_known: bool = True

    def __str__(self) -> str:
        limits = {**self.limits, **self.shape_tensors}
        inputs = (f"{s}, within {limits[s.name]}" if limits.get(s.name) else s for s in self.specs)
        return f"{self.model_name} takes {'; '.join(map(str, inputs)) or 'no inputs'}."


def check_names(request: Request, models: Sequence[Needs]) -> None:
    known = list(dict.fromkeys(spec.name for needs in models for spec in needs.specs))
    for name in request.for_inputs(known).names:
        if name not in known:
            raise InputError(unknown("input", name, known))


@dataclass(frozen=True)
class Inputs:
    arrays: HostTensors
    given: frozenset[str]  # the rest are generated
    notes: tuple[str, ...]

    @contextlib.contextmanager
    def explaining_failure(self) -> Iterator[None]:
        """A model may fail only because of a size that was chosen for it."""
        try:
            yield
        except ModelError as error:
            if not self.notes:
                raise
            advice = "Give shapes or inputs that suit it."
            raise ModelError(" ".join([str(error).strip(), *self.notes, advice])) from error


def choose_inputs(needs: Needs, request: Request) -> Inputs:
    check_names(request, [needs])
    request = request.for_inputs([spec.name for spec in needs.specs])
    values = _named_values(needs, request.values)
    arrays = to_host({name: value for name, value in values.items() if not is_path(value)})
    asked = {**{name: each.optimal for name, each in request.ranges.items()}, **request.shapes}
    known = {**asked, **{name: array.shape for name, array in arrays.items()}}
    sizes = {
        symbol: size
        for name in known.keys() - needs.shape_tensors.keys()
        for symbol, size in zip(needs.symbols.get(name, ()), known[name], strict=False)
        if symbol
    }
    notes, to_generate = [], {}
    for spec in needs.specs:
        name = spec.name
        is_shape_tensor = name in needs.shape_tensors
        shape = _usual_shape(spec, needs, sizes)
        if not is_shape_tensor:
            shape = asked.get(name, shape)
        if name in values:
            array = arrays[name] if name in arrays else read_input(values[name], spec, shape)
            arrays[name] = _typed(array, spec, needs)
        elif is_shape_tensor:
            limit = needs.shape_tensors[name]
            chosen = asked.get(name) or (limit.optimal if limit else np.ones(shape))
            is_scalar = spec.has_rank and not spec.shape
            arrays[name] = np.array(chosen, spec.dtype).reshape(() if is_scalar else -1)
            notes.append(f"The shape tensor {name!r} holds {arrays[name].tolist()}.")
        elif name in asked or spec.shape or (needs.are_ranks_known and spec.has_rank):
            to_generate[name] = shape
            _check(shape, shape, spec, needs, request)
            if None in spec.shape and name not in asked:
                origin = "the optimum of its profile" if name in needs.limits else "a guess"
                notes.append(f"{spec} has free dimensions: {format_shape(shape)} is {origin}.")
        else:
            raise InputError(
                f"{needs.model_name} does not say what its input {name!r} is like. "
                "Give its shape, or real inputs."
            )
        if name in arrays:
            array = arrays[name]
            found = tuple(array.ravel().tolist()) if is_shape_tensor else array.shape
            _check(array.shape, found, spec, needs, request)
    arrays |= _generated(needs, to_generate)
    ordered = {spec.name: arrays[spec.name] for spec in needs.specs}
    return Inputs(ordered, frozenset(values), tuple(notes))


def _generated(needs: Needs, shapes: Mapping[str, Shape]) -> HostTensors:
    for name, shape in shapes.items():
        if math.prod(shape) > _MOST_VALUES:
            raise InputError(
                f"The input {name!r} cannot be {format_shape(shape)}: that is past the limit of "
                f"{_MOST_VALUES:,} generated values. Give a smaller shape, or real inputs."
            )
    return generated_inputs([spec for spec in needs.specs if spec.name in shapes], shapes)


def _named_values(needs: Needs, values: Any) -> Mapping[str, Any]:
    if values is None or isinstance(values, Mapping):
        return values or {}
    if len(needs.specs) != 1:
        raise InputError(f"Give each input by its name. {needs}")
    return {needs.specs[0].name: values}


def _usual_shape(spec: TensorSpec, needs: Needs, sizes: Mapping[str, int]) -> Shape:
    if spec.name in needs.limits:
        return needs.limits[spec.name].optimal
    is_picture = len(spec.shape) == 4 and 3 in spec.shape[1::2]
    side = _USUAL_PICTURE_SIZE if is_picture else _USUAL_SIZE
    usual = needs.usual_shapes.get(spec.name) or (1, *[side] * len(spec.shape))
    symbols = needs.symbols.get(spec.name) or [""] * len(spec.shape)
    return tuple(
        size or sizes.get(symbol, guess)
        for size, symbol, guess in zip(spec.shape, symbols, usual, strict=False)
    )


def _typed(array: NDArray[Any], spec: TensorSpec, needs: Needs) -> NDArray[Any]:
    if not (spec.shape or needs.are_ranks_known):
        return array
    if not np.can_cast(array.dtype, spec.dtype, "same_kind"):
        raise InputError(f"The values of {spec.name!r} are {array.dtype}. {needs}")
    return array.astype(spec.dtype, order="C", copy=False)


def _check(shape: Shape, found: Shape, spec: TensorSpec, needs: Needs, request: Request) -> None:
    """`found` is what ranges apply to: the shape again, or a shape tensor's values."""
    name = spec.name
    is_shape_tensor = name in needs.shape_tensors
    limit = needs.shape_tensors[name] if is_shape_tensor else needs.limits.get(name)
    # Whether a fixed batch can be changed is for the loader to find out.
    any_batch = dataclasses.replace(spec, shape=(None, *spec.shape[1:]))
    fits = not spec.shape or (spec if is_shape_tensor else any_batch).fits(shape)
    if not fits or (limit and found not in limit):
        raise InputError(f"The input {name!r} cannot be {format_shape(found)}. {needs}")
    if name in request.ranges and found not in request.ranges[name]:
        raise InputError(
            f"The input {name!r} is {format_shape(found)}, but the shapes given for it are "
            f"{request.ranges[name]}. Make them agree."
        )
