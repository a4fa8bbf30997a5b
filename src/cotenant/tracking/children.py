"""Objects that are found inside others: whose each one is, and which it was a frame ago."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.jit import compiled
from cotenant.tracking.greedy import greedy_matches

# Two boxes show one object if they share this much of the larger, or in two crops, of the smaller.
_SAME_IN_ONE_CROP, _SAME_IN_TWO = 0.7, 0.6
_EDGE = 0.01  # of a parent's side; a child this near to it may have been cut off
_FARTHEST_MOVE = 0.35  # of a parent's size, between two sightings of one child
_ABSENCE = 0.1  # added to the distance of a child that was not among the last ones seen

Place = tuple[float, float]  # of a child's centre, from 0 to 1 across and down its parent's box


@compiled()
def without_repeats(
    frames: Any, class_ids: Any, boxes: Any, parents: Any, parent_boxes: Any, are_turned: bool
) -> NDArray[np.intp]:
    """The rows to keep, so that an object that was found several times is one child of one parent.

    Rows are in order of frame, then of parent, then of score. A plate or a face is usually near
    the middle of its owner, from side to side, and is not cut off by its owner's box.
    """
    misfits = np.empty(len(boxes))
    for row in range(len(boxes)):
        box, outer = boxes[row], parent_boxes[row]
        width, height = outer[2] - outer[0], outer[3] - outer[1]
        margin = min(
            min(box[0] - outer[0], outer[2] - box[2]) / width,
            min(box[1] - outer[1], outer[3] - box[3]) / height,
        )
        misfits[row] = abs(box[0] + box[2] - outer[0] - outer[2]) / (2 * width) + (margin < _EDGE)
    # A detector without suppression may give one object twice, which would split its identity.
    # But the upright boxes round turned neighbours overlap just as much.
    is_kept = np.ones(len(boxes), np.bool_)
    for row in range(0 if are_turned else len(boxes)):
        for other in range(np.searchsorted(parents, parents[row]), row):
            is_rival = is_kept[other] and class_ids[other] == class_ids[row]
            if is_rival and min(_shares(boxes[row], boxes[other])) > _SAME_IN_ONE_CROP:
                is_kept[row] = False
    for row in np.argsort(misfits, kind="mergesort"):
        first, last = np.searchsorted(frames, frames[row]), np.searchsorted(frames, frames[row] + 1)
        for other in range(first, last):
            is_rival = parents[other] != parents[row] and class_ids[other] == class_ids[row]
            if is_kept[row] and is_rival and max(_shares(boxes[row], boxes[other])) > _SAME_IN_TWO:
                is_kept[other] = False
    return np.flatnonzero(is_kept)


@compiled()
def _shares(a: Any, b: Any) -> tuple[float, float]:
    """How much of each box lies in the other."""
    width = max(min(a[2], b[2]) - max(a[0], b[0]), 0)
    both = width * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return both / ((a[2] - a[0]) * (a[3] - a[1])), both / ((b[2] - b[0]) * (b[3] - b[1]))


def places_in(parent_boxes: NDArray[Any], boxes: NDArray[Any]) -> NDArray[Any]:
    """The `Place` of each box."""
    corners = parent_boxes[:, :2]
    return ((boxes[:, :2] + boxes[:, 2:]) / 2 - corners) / (parent_boxes[:, 2:] - corners)


@dataclass(slots=True)
class Child:
    id: int
    label: str
    place: Place
    was_seen: bool = True


class Family:
    """The children that one track has had.

    A child is known by its place in its parent, which changes little however fast they move.
    """

    def __init__(self) -> None:
        self.children: list[Child] = []

    def identify(self, seen: Sequence[tuple[str, Place]], new_ids: Iterator[int]) -> list[int]:
        """An id for each label and place of one frame. The nearest pairs are matched first."""
        pairs = sorted(
            (distance + _ABSENCE * (not child.was_seen), position, known)
            for position, (label, place) in enumerate(seen)
            for known, child in enumerate(self.children)
            if child.label == label and (distance := math.dist(child.place, place)) < _FARTHEST_MOVE
        )
        matches = greedy_matches((position, known) for _, position, known in pairs)
        taken = set(matches.values())
        for known, child in enumerate(self.children):
            child.was_seen = known in taken
        for position, (label, place) in enumerate(seen):
            if position in matches:
                self.children[matches[position]].place = place
            else:
                matches[position] = len(self.children)
                self.children.append(Child(next(new_ids), label, place))
        return [self.children[matches[position]].id for position in range(len(seen))]
