"""Names, types and shapes of a model's tensors, and whether arrays fit them."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cotenant.errors import InputError, unknown
from cotenant.nested import named_arrays

Shape = tuple[int, ...]
_Value = TypeVar("_Value")

LEFT_PADDING = "left_padding"  # a decoder's input: how many slots of each row are to be ignored


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a model. A dimension that is free is None."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    has_rank: bool = True  # if not, `shape` is empty and any shape fits

    def fits(self, shape: Sequence[int]) -> bool:
        if not self.has_rank:
            return True
        return len(shape) == len(self.shape) and all(
            wanted in (None, size) for wanted, size in zip(self.shape, shape, strict=True)
        )

    def to_dict(self) -> dict[str, Any]:
        shape = list(self.shape) if self.has_rank else None
        return {"name": self.name, "dtype": str(self.dtype), "shape": shape}

    def describe(self, dimension_names: Sequence[str] = ()) -> str:
        sizes = [
            size or name or None for size, name in zip(self.shape, dimension_names, strict=False)
        ]
        shape = format_shape(sizes or self.shape) if self.has_rank else "of any rank"
        return f"{self.name}: {self.dtype} {shape}"

    def __str__(self) -> str:
        return self.describe()


@dataclass(frozen=True)
class ShapeRange:
    """The shapes that an engine takes for one input, and the one that it is tuned for."""

    smallest: Shape
    optimal: Shape
    largest: Shape

    @classmethod
    def exactly(cls, shape: Sequence[int]) -> "ShapeRange":
        return cls(tuple(shape), tuple(shape), tuple(shape))

    @classmethod
    def around(cls, ranges: Sequence["ShapeRange"]) -> "ShapeRange":
        """The least range that holds them all, tuned as the first is."""
        smallest = tuple(map(min, zip(*(each.smallest for each in ranges), strict=True)))
        largest = tuple(map(max, zip(*(each.largest for each in ranges), strict=True)))
        return cls(smallest, ranges[0].optimal, largest)

    @property
    def is_exact(self) -> bool:
        return self.smallest == self.largest

    def __contains__(self, shape: Sequence[int]) -> bool:
        if len(shape) != len(self.optimal):
            return False
        bounds = zip(self.smallest, shape, self.largest, strict=True)
        return all(low <= size <= high for low, size, high in bounds)

    def __str__(self) -> str:
        largest = "" if self.is_exact else f" to {format_shape(self.largest)}"
        return format_shape(self.smallest) + largest


def format_shape(shape: Sequence[int | str | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def name_inputs(specs: Sequence[TensorSpec], given: Any) -> Mapping[str, Any]:
    """Take a dict of arrays or, for a model with one input, the array alone."""
    if not isinstance(given, Mapping):
        if len(specs) != 1:
            raise InputError(
                f"Pass a dict with an array for each of: {'; '.join(map(str, specs))}."
            )
        return {specs[0].name: given}
    given = flat_inputs(specs, given)
    if missing := [str(spec) for spec in specs if spec.name not in given]:
        raise InputError(f"Missing input {'; '.join(missing)}.")
    return given


def flat_inputs(specs: Sequence[TensorSpec], given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Name the arrays of any nested input one by one, and check that the model has them all."""
    known = [spec.name for spec in specs]
    if all(name in known for name in given):
        return given
    flat: dict[str, Any] = {}
    for name, value in given.items():
        inside = {} if name in known else dict(named_arrays(value, name))
        flat.update(inside or {name: value})
    check_input_names(specs, flat)
    return flat


def inputs_matching(key: str, names: Collection[str]) -> list[str]:
    """The input that is called `key`, or else those that fit it as a pattern such as "past*"."""
    return [key] if key in names else [name for name in names if fnmatch.fnmatchcase(name, key)]


def by_input_name(given: Mapping[str, _Value], names: Collection[str]) -> dict[str, _Value]:
    """An input's own name counts first, and then the last pattern that fits it.

    A key that fits nothing is kept, for `check_input_names` to refuse.
    """
    found = {}
    for key in sorted(given, key=lambda each: each in names):
        found.update(dict.fromkeys(inputs_matching(key, names) or [key], given[key]))
    return found


def check_input_names(specs: Sequence[TensorSpec], names: Collection[str]) -> None:
    known = [spec.name for spec in specs]
    for name in names:
        if name not in known:
            raise InputError(unknown("input", name, known))


def check_arrays(
    specs: Sequence[TensorSpec], arrays: Mapping[str, Any], ranges: Mapping[str, ShapeRange]
) -> None:
    for spec in specs:
        array = arrays[spec.name]
        if array.dtype != spec.dtype:
            raise InputError(
                f"The input {spec.name!r} must be {spec.dtype}, not {array.dtype}. "
                f"Convert it first, for example with .astype('{spec.dtype}')."
            )
        if spec.shape and not spec.fits(array.shape):  # a file may leave even the rank unsaid
            lacks_batch = spec.fits((1, *array.shape))
            raise InputError(
                f"The input {spec.name!r} must have the shape {format_shape(spec.shape)}, not "
                f"{format_shape(array.shape)}." + " Add a batch axis with x[None]." * lacks_batch
            )
        has_rows = array.shape[:1] != (0,)
        if spec.name in ranges and has_rows and array.shape not in ranges[spec.name]:
            raise InputError(
                f"The input {spec.name!r} must be within {ranges[spec.name]}, not "
                f"{format_shape(array.shape)}. Keep to that, or build the model for other shapes."
            )
