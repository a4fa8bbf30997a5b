"""Measures how far a rewritten model's outputs are from the original's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.graph.box_error import box_error, has_objects, ranking_error, share_a_faint_box
from cotenant.graph.box_layout import BoxLayout, empty_cells, find_box_layout
from cotenant.graph.tensor_error import (
    FP16,
    Error,
    Rounding,
    are_scores,
    non_finite_fault,
    tensor_error,
)
from cotenant.tensors import Shape, TensorSpec

HostTensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Difference:
    """The output that differs most."""

    output: str
    error: float
    what: str
    is_blind: bool = False  # the original gave nothing to compare with
    is_faint: bool = False  # it listed no objects, so the best of its other boxes had to do
    remark: str = ""  # a sentence about the model that bears on the result

    @property
    def is_broken(self) -> bool:
        """Whether it is a fault that no other sample could excuse, such as an overflow."""
        return math.isinf(self.error) and not self.is_blind

    def __str__(self) -> str:
        return self.what if self.is_blind else f"as for the output {self.output!r}, {self.what}"


def largest_difference(
    actual: HostTensors, expected: HostTensors, rounding: Rounding = FP16
) -> Difference:
    return worst_of(output_errors(actual, expected, rounding), actual, expected, rounding)


def worst_of(
    errors: Mapping[str, Error], actual: HostTensors, expected: HostTensors, rounding: Rounding
) -> Difference:
    """The largest of these outputs' errors, unless passing would have proved nothing."""
    name = max(errors, key=lambda each: errors[each].size)
    if errors[name].size > rounding.tolerance:
        return Difference(name, *errors[name])
    why, is_faint = why_blind(expected), False
    layout = find_box_layout(expected) if rounding == FP16 else None
    if layout and layout.has_free_order and _can_read(layout, actual, expected):
        theirs = layout.read(expected)
        is_faint = not has_objects(theirs, rounding)
        if is_faint and not share_a_faint_box(layout.read(actual), theirs, rounding):
            why = "nothing was compared, since it finds no objects"
    if why:
        return Difference(name, math.inf, why, is_blind=True)
    return Difference(name, *errors[name], is_faint=is_faint)


def why_blind(expected: HostTensors) -> str:
    """Why agreeing with these outputs would prove nothing, if it would not."""
    for name, array in expected.items():
        if array.size and array.dtype.kind == "f" and np.isnan(array).all():
            return f"nothing was compared, since the output {name!r} is all NaN"
    # Ids of 0 or -1 are an answer, but beside floats they are only the padding of an empty list.
    floats = [array for array in expected.values() if array.dtype.kind == "f"]
    others = [array for array in expected.values() if array.dtype.kind != "f"]
    if any(map(_has_values, floats)) or any(map(_has_values if floats else np.size, others)):
        return ""
    return "nothing was compared, since every output is empty, 0, -1 or not finite"


def _has_values(array: NDArray[Any]) -> bool:
    return bool((np.isfinite(array) & ~np.isin(array, (0, -1))).any())


def output_errors(
    actual: HostTensors, expected: HostTensors, rounding: Rounding
) -> dict[str, Error]:
    """The error of each expected output. Those of a detector are judged by the objects found."""
    has_others = not all(map(are_scores, expected.values()))
    errors = {
        name: tensor_error(
            _weighted(actual[name], array, rounding), array, rounding, may_be_faint=has_others
        )
        if name in actual
        else Error(math.inf, "it is missing")
        for name, array in expected.items()
    }
    if any(error.size for error in errors.values()) and actual.keys() >= expected.keys():
        layout = find_box_layout(expected)
        if layout and _can_read(layout, actual, expected):
            _judge_by_boxes(errors, layout, actual, expected, rounding)
    return errors


def _weighted(actual: NDArray[Any], expected: NDArray[Any], rounding: Rounding) -> NDArray[Any]:
    """`actual`, brought nearer to `expected` in a detector's empty cells."""
    weight = rounding.empty_cell_weight
    if weight == 1 or (is_empty := empty_cells(actual, expected)) is None:
        return actual
    with np.errstate(invalid="ignore", over="ignore"):
        nearer = expected + weight * (actual - expected)
    return np.where(is_empty & np.isfinite(nearer), nearer, actual)


def _can_read(layout: BoxLayout, actual: HostTensors, expected: HostTensors) -> bool:
    """Whether the outputs are finite, and have the same shapes but for the length of a list."""
    lengths = set()
    for name in layout.names:
        ours, theirs = actual[name], expected[name]
        if ours.ndim != theirs.ndim or non_finite_fault(ours, theirs):
            return False
        axis = expected[layout.names[0]].ndim - 2
        if np.delete(ours.shape, axis).tolist() != np.delete(theirs.shape, axis).tolist():
            return False
        lengths.add((ours.shape[axis], theirs.shape[axis]))
    if len(lengths) > 1:
        return False
    ((length, wanted),) = lengths
    return length == wanted or (layout.has_free_order and not layout.is_turned)


def _judge_by_boxes(
    errors: dict[str, Error],
    layout: BoxLayout,
    actual: HostTensors,
    expected: HostTensors,
    rounding: Rounding,
) -> None:
    ours, theirs, first = layout.read(actual), layout.read(expected), layout.names[0]
    found = [box_error(ours, theirs, rounding, free_order=layout.has_free_order)]
    in_place = max(errors[name].size for name in layout.names)
    if layout.has_free_order and in_place > rounding.tolerance:
        # The rows may only have changed places.
        found.append(ranking_error(ours, theirs, rounding))
        errors.update(dict.fromkeys(layout.names, Error(0.0, "it goes with the boxes")))
        counts = [np.count_nonzero(side.scores.max(2), axis=1) for side in (ours, theirs)]
        for name in errors.keys() - layout.names:
            sides = actual[name].ravel(), expected[name].ravel()
            if all(map(np.array_equal, sides, counts)):
                errors[name] = Error(0.0, "it counts the boxes")
    errors[first] = max([errors[first], *found], key=lambda error: error.size)


def generated_inputs(
    specs: Sequence[TensorSpec], shapes: Mapping[str, Shape], *, scale: float = 1.0
) -> HostTensors:
    """Seeded values from 0 to `scale`. Integers are 0 or 1, which are valid indices and masks."""
    random = np.random.default_rng(0)
    inputs = {}
    for spec in specs:
        shape = shapes[spec.name]
        if spec.dtype == np.uint8:
            values = random.integers(0, 256, shape)
        elif spec.dtype.kind == "f":
            values = _patches(random, shape) * scale
        else:
            values = random.integers(0, 2, shape)
        inputs[spec.name] = np.asarray(values).astype(spec.dtype)
    return inputs


def _patches(random: np.random.Generator, shape: Shape) -> NDArray[Any]:
    """Noise at several scales, since a vision model sees white noise as plain grey."""
    total = np.zeros(shape, np.float32)
    for patch, weight in ((1, 0.1), (8, 0.3), (48, 0.6)):
        steps = [patch if axis and size > patch else 1 for axis, size in enumerate(shape)]
        cells = [np.arange(size) // step for size, step in zip(shape, steps, strict=True)]
        coarse = random.random([-(-size // step) for size, step in zip(shape, steps, strict=True)])
        total += weight * np.asarray(coarse)[np.ix_(*cells)]
    return total


def cycled(arrays: HostTensors, count: int) -> HostTensors:
    return {name: cycle_rows(array, count) for name, array in arrays.items()}


def cycle_rows(array: NDArray[Any], count: int) -> NDArray[Any]:
    """Repeat the items of a batch until there are `count`."""
    return array[np.arange(count) % len(array)]
