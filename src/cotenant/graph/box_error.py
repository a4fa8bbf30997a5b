"""How far the objects that a detector found are from those that it should have found."""

import numpy as np

from cotenant.graph.box_layout import PIXELS_FROM, Boxes
from cotenant.graph.tensor_error import Error, Rounding, Values

_MOST_OBJECTS = 300  # of the best in one picture; the others count by their scores alone
_USUAL_THRESHOLD = 0.25  # in fp16, the boxes that score less come and go


def box_error(actual: Boxes, expected: Boxes, rounding: Rounding, *, free_order: bool) -> Error:
    """The worst of the objects that either side found, against the other side's nearest."""
    worst, weight = Error(0.0, "it has the same objects"), _box_weight(rounding)
    for item in range(len(expected.corners)):
        ours, theirs = _Objects(actual, item), _Objects(expected, item)
        best = max(ours.best.max(initial=0), theirs.best.max(initial=0))
        scale = max(best, 2 * rounding.faint_score)
        cutoff = _cutoff(ours.best, theirs.best, rounding) if free_order else 0.0
        cutoff = _USUAL_THRESHOLD if rounding.is_coarse else cutoff
        for seeker, other, verb in (theirs, ours, "lacks or misplaces"), (ours, theirs, "adds"):
            for row in np.argsort(-seeker.best)[:_MOST_OBJECTS]:
                at_stake = seeker.best[row] - cutoff - rounding.score_noise
                if weight * at_stake / scale <= worst.size:
                    break
                rows = slice(None) if free_order else slice(row, row + 1)
                cost = min(at_stake, seeker.costs(row, other, rows, rounding).min(initial=1))
                if (size := weight * cost / scale) > worst.size:
                    box = ", ".join(f"{side:.4g}" for side in seeker.corners[row])
                    found = f"the box ({box}) of item {item}, which scores {seeker.best[row]:.2g}"
                    worst = Error(float(size), f"it {verb} {found}")
    return worst


def has_objects(boxes: Boxes, rounding: Rounding) -> bool:
    """Whether any box scores so much that losing it would fail a coarse check."""
    return bool(boxes.scores.max() > _USUAL_THRESHOLD + _allowed_cost(rounding))


def share_a_faint_box(actual: Boxes, expected: Boxes, rounding: Rounding) -> bool:
    """Whether one of the best few that stand out from the noise is there, at its own scale."""
    item = int(expected.scores.max((1, 2)).argmax())
    ours, theirs = _Objects(actual, item), _Objects(expected, item)
    return any(
        theirs.costs(row, ours, slice(None), rounding).min(initial=1)
        <= _allowed_cost(rounding) * theirs.best[row]
        for row in np.argsort(-theirs.best)[:3]
        if theirs.best[row] > 5 * rounding.score_noise
    )


def _allowed_cost(rounding: Rounding) -> float:
    return rounding.tolerance / _box_weight(rounding)


def _box_weight(rounding: Rounding) -> float:
    """As for any part of an output, the worst box counts for less than the whole."""
    return 2 * rounding.part_weight


def ranking_error(actual: Boxes, expected: Boxes, rounding: Rounding) -> Error:
    """Compares the scores from the best down, which shows a box that is there twice."""
    ours, theirs = (-np.sort(-side.scores.max(2).astype(np.float64)) for side in (actual, expected))
    length = max(ours.shape[1], theirs.shape[1])
    ours, theirs = (np.pad(s, ((0, 0), (0, length - s.shape[1]))) for s in (ours, theirs))
    cutoffs = np.array([[_cutoff(*pair, rounding)] for pair in zip(ours, theirs, strict=True)])
    gaps = np.abs(np.maximum(ours, cutoffs) - np.maximum(theirs, cutoffs)) - rounding.score_noise
    scale = max(float(np.linalg.norm(theirs)), rounding.faint_score)
    size = float(np.linalg.norm(np.maximum(gaps, 0))) / scale
    return Error(rounding.part_weight * size, f"the scores of its boxes differ by {size:.2%}")


def _cutoff(ours: Values, theirs: Values, rounding: Rounding) -> float:
    """The score at which a list ends. Rounding decides which boxes get in there."""
    listed = np.concatenate([ours[ours > 0], theirs[theirs > 0]])
    if not (ours.any() and theirs.any()):
        return 0.0
    if rounding.is_coarse:
        return min(float(listed.min()), _USUAL_THRESHOLD)
    is_top_k = len(ours) == len(theirs) >= 10
    return float(listed.min()) if is_top_k else 0.0


class _Objects:
    """The rows of one picture."""

    def __init__(self, boxes: Boxes, item: int) -> None:
        self.corners, self.scores = boxes.corners[item], boxes.scores[item]
        self.labels, self.extras = boxes.labels[item], boxes.extras[item]
        self.best = self.scores.max(1)
        self._reach = np.abs(self.corners).max(initial=0)
        self._extra_reach = np.maximum(np.abs(self.extras).max(0, initial=0), 1)
        # Keypoints are measured against the size of their box, and not that of the picture.
        self._are_places = np.minimum(self._extra_reach, self._reach) >= PIXELS_FROM

    def costs(self, row: int, other: "_Objects", rows: slice, rounding: Rounding) -> Values:
        """How unlike `row` each of the other's `rows` is, in units of score."""
        box = self.corners[row]
        slack = self._reach * rounding.score_noise  # what the coordinates can resolve
        sides = np.tile(np.abs(box[2:] - box[:2]), 2) + 10 * slack + 1e-12
        shift = ((np.abs(other.corners[rows] - box) - slack) / sides).max(1)
        scales = np.where(self._are_places, sides.max(), 2 * self._extra_reach)
        gaps = np.abs(other.extras[rows] - self.extras[row]) - slack * self._are_places
        unlike = (gaps / scales).max(1, initial=0)
        costs = np.maximum(
            np.abs(other.scores[rows] - self.scores[row]).max(1) - rounding.score_noise,
            np.maximum(shift, unlike) * self.best[row],
        )
        return np.where((other.labels[rows] == self.labels[row]).all(1), costs, np.inf)
