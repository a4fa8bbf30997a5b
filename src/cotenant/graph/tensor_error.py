"""How far one tensor is from what it should be, with each part of it seen at its own scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotenant.tensors import format_shape

Values = NDArray[Any]


@dataclass(frozen=True)
class Rounding:
    """What a sound rewrite may do to the outputs."""

    tolerance: float
    is_coarse: bool
    score_noise: float  # a sigmoid near 0 is often computed as a difference of numbers near 1
    faint_score: float  # scores that amount to less are measured against this
    least_share: float  # of its neighbours' scale, against which a smaller part is measured
    # The worst of many parts is always further off than the whole, so its error counts for less.
    # It is more than the tolerance, or else a part that was lost altogether would pass.
    part_weight: float = 0.1
    # Training leaves a detector's empty cells free to hold anything, so rounding moves them most.
    empty_cell_weight: float = 1.0


EXACT = Rounding(1e-3, False, 1e-6, 1e-4, 0.01)  # the same arithmetic, perhaps in another order
FP16 = Rounding(2e-2, True, 1e-3, 0.5, 1.0, empty_cell_weight=0.25)
INT8 = Rounding(1e-1, True, 1e-2, 0.5, 1.0, part_weight=0.15)

_MOST_PARTS = 256  # along one axis; a longer one is cut into blocks
_FEW = 16
_MAP_SIZE = 4096  # from here on, integers are a map of labels or a picture, and not a list of ids
_MASK_FROM = 6e4  # about the end of fp16's range
_OUTLIER_FROM, _OUTLIER_GAP = 1e3, 100


class Error(NamedTuple):
    size: float  # to set against the tolerance; infinite for a fault that has no size
    what: str  # a clause about the tensor, such as "it differs by 3.00%"


def relative_error(actual: Values, expected: Values) -> float:
    """The norm of the difference over the norm of `expected`, leaving out masked values."""
    return whole_error(actual, expected).size


def whole_error(actual: Values, expected: Values) -> Error:
    if actual.shape != expected.shape:
        shapes = format_shape(actual.shape), format_shape(expected.shape)
        return Error(math.inf, "its shape is {}, not {}".format(*shapes))
    actual, expected = without_masks(actual, expected)
    if fault := non_finite_fault(actual, expected):
        return Error(math.inf, fault)
    size = _ratio(_norm(actual - expected), _norm(expected))
    return Error(size, f"it differs by {size:.2%}")


def tensor_error(
    actual: Values, expected: Values, rounding: Rounding, *, may_be_faint: bool = False
) -> Error:
    """`may_be_faint` says that scores near 0 are an answer, as beside a detector's boxes."""
    if actual.shape == expected.shape and _are_integers(actual, expected, rounding):
        return _integer_error(actual, expected, rounding)
    plain = whole_error(actual, expected)
    if plain.size in (0, math.inf):
        return plain
    actual, expected = without_masks(actual, expected)
    gaps, whole = np.abs(actual - expected), plain.size
    is_clear = expected.max() > 10 * rounding.score_noise
    all_scores = bool(may_be_faint or is_clear) and are_scores(expected) and are_scores(actual)
    if all_scores and whole > rounding.tolerance:
        scale = max(_norm(expected), rounding.faint_score * may_be_faint)
        whole = _ratio(_norm(np.maximum(gaps - rounding.score_noise, 0)), scale)
    errors = [Error(whole, f"it differs by {whole:.2%}")]
    if (ordinary := _below_outliers(expected)) is not None:
        gaps, expected = gaps * ordinary, expected * ordinary
        size = _ratio(_norm(gaps), _norm(expected))
        errors.append(Error(size, f"apart from its outliers, it differs by {size:.2%}"))
    errors += _part_errors(gaps, expected, rounding, all_scores=all_scores)
    return max(errors, key=lambda error: error.size)


def without_masks(actual: Values, expected: Values) -> tuple[Values, Values]:
    """Copies in float64, with 0 where both are masked or have the same value that is not finite.

    A mask is a negative number far beyond all others, for which minus infinity does as well.
    """
    actual, expected = np.array(actual, np.float64), np.array(expected, np.float64)
    agreed = np.asarray(~np.isfinite(expected))
    if agreed.any():
        agreed &= (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if (is_low := expected <= -_MASK_FROM).any():
        others, nearest = expected[~is_low & ~agreed], expected[is_low].max()
        is_one_value = nearest == expected[is_low].min()
        if -nearest >= _OUTLIER_GAP * np.abs(others).max() if others.size else is_one_value:
            agreed = agreed | (is_low & (actual <= -_MASK_FROM))
    actual[agreed] = expected[agreed] = 0
    return actual, expected


def non_finite_fault(actual: Values, expected: Values) -> str:
    finite = np.isfinite(expected)
    if count := np.count_nonzero(~np.isfinite(actual)):
        return (
            f"{count} of its {actual.size} values are infinite or NaN, where the reference "
            f"reaches {np.abs(expected[finite]).max(initial=0):.6g}"
        )
    return "" if finite.all() else "the reference has infinite or NaN values that it lacks"


def are_scores(values: Values) -> bool:
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) <= 1)


def are_whole(values: Values) -> bool:
    return bool(np.array_equal(values, np.rint(values)))


def _are_integers(actual: Values, expected: Values, rounding: Rounding) -> bool:
    if expected.dtype.kind != "f":
        # Rounding moves a picture's values by one, and it is none the worse for that.
        may_be_picture = rounding.is_coarse and expected.dtype == np.uint8
        return not (may_be_picture and expected.size >= _MAP_SIZE and np.ptp(expected) > 200)
    # Ids may be stored as floats. But every large float is whole, as is any in fp16 from 1024.
    is_exact = expected.dtype != np.float16 and np.abs(expected).max(initial=0) < 2**24
    return bool(is_exact) and are_whole(expected) and are_whole(actual)


def _integer_error(actual: Values, expected: Values, rounding: Rounding) -> Error:
    """They must be equal, except that fp16 may tip the close calls in a map of labels."""
    count = int(np.count_nonzero(actual != expected))
    what = f"{count} of its {expected.size} integers differ"
    if count and rounding.is_coarse and expected.size >= _MAP_SIZE:
        usual = np.median(expected)
        marked = np.count_nonzero((expected != usual) | (actual != usual))
        return Error(max(count / expected.size, rounding.part_weight * count / marked), what)
    return Error(math.inf if count else 0.0, what)


def _below_outliers(expected: Values) -> Values | None:
    """Which values are ordinary, if the others are so large that they would hide them."""
    sizes = np.abs(expected)
    is_large = sizes >= _OUTLIER_FROM
    if is_large.all() or not is_large.any():
        return None
    ladder = np.append(sizes[~is_large].max(), np.unique(sizes[is_large]))
    below_gaps = ladder[:-1][ladder[1:] >= _OUTLIER_GAP * ladder[:-1]]
    below_gaps = below_gaps[below_gaps > 0]
    return sizes <= below_gaps[0] if below_gaps.size else None


def _part_errors(
    gaps: Values, expected: Values, rounding: Rounding, *, all_scores: bool
) -> Iterator[Error]:
    """The worst slice along each axis: a column of scores, a channel, an item of the batch."""
    terms = gaps**2, np.maximum(gaps - rounding.score_noise, 0) ** 2, expected**2
    flags = expected == 0, (expected < 0) | (expected > 1)
    for axis, length in enumerate(expected.shape):
        if length == 1:
            continue
        step = -(-length // _MOST_PARTS)
        starts = np.arange(0, length, step)
        others = tuple(each for each in range(expected.ndim) if each != axis)
        gap, score_gap, energy, zeros, non_scores = (
            np.add.reduceat(each.sum(others), starts) for each in (*terms, *flags)
        )
        counts = np.diff(starts, append=length) * (expected.size // length)
        # A slice of few values, or of mostly zeros, is small by chance and has no scale of its own.
        has_scale = (2 * zeros < counts) & (counts[0] >= _FEW)
        power = energy / counts
        if has_scale.any():
            neighbours = np.quantile(power[has_scale], 0.1, method="lower")
            floor = np.where(has_scale, neighbours, np.median(power[has_scale]))
        else:
            floor = np.full_like(power, energy.sum() / expected.size)
        errors = gap / np.maximum(
            counts * np.maximum(power, floor * rounding.least_share**2), 1e-24
        )
        is_score = (non_scores == 0) & (all_scores | has_scale | ((length <= _FEW) & (energy > 0)))
        errors[is_score] = (score_gap / np.maximum(energy, rounding.faint_score**2))[is_score]
        worst = int(errors.argmax())
        index = str(worst) if step == 1 else f"{worst * step}:{min((worst + 1) * step, length)}"
        part = ", ".join(index if each == axis else ":" for each in range(expected.ndim))
        size = math.sqrt(errors[worst])
        yield Error(rounding.part_weight * size, f"its part [{part}] differs by {size:.2%}")


def _norm(values: Values) -> float:
    return math.sqrt(np.square(values).sum())


def _ratio(distance: float, scale: float) -> float:
    return distance / max(scale, 1e-12)
