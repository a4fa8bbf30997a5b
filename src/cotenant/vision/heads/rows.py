"""What the values of a trial run show about a table with a row for each grid cell."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

BoxForm = Literal["offsets", "centres", "corners", "fractions"]

_LARGEST_OFFSET = 6  # from a cell, in strides; real ones are below 3
_BACKGROUND = 0.01  # what most cells score at most
_LEAST_CORRELATION = 0.7  # of a keypoint with its box, over the cells; real ones are above 0.95


def is_dense(rows: NDArray[Any]) -> bool:
    """Whether most cells have a box of their own, as in a trained model."""
    return len(np.unique(rows[:, :4], axis=0)) > len(rows) / 2 > 8


def box_form(rows: NDArray[Any]) -> BoxForm | None:
    """How the first four columns hold boxes. None if they hold nothing."""
    boxes = rows[rows[:, :4].any(axis=1), :4]
    if not len(boxes):
        return None
    if not is_dense(rows):  # a box may then lie far from its cell, so only its size tells
        return "offsets" if boxes[:, 2:].max() <= _LARGEST_OFFSET else "centres"
    if -0.25 < boxes.min() < 0.25 and 0.75 < boxes[:, :2].max() < 1.25:
        return "fractions"
    if not np.median(boxes[:, :2].max(axis=1)) > _LARGEST_OFFSET:
        return "offsets"
    are_ordered = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return "corners" if are_ordered.mean() > 0.9 else "centres"


def starts_with_boxes(rows: NDArray[Any]) -> bool:
    """In any form. A table of probabilities, such as a text reader's, is nearly all zeros."""
    return bool(np.median(abs(rows[:, :4])) > _BACKGROUND)


def are_scores(columns: NDArray[Any]) -> bool:
    """Keypoints, mask weights and logits leave the range."""
    return not ((columns < -0.01).any() or (columns > 1.01).any())


def are_finished(rows: NDArray[Any]) -> bool:
    """Whether the rows in use could all be two corners, a score and the number of a class."""
    used = rows[rows.any(axis=1)]
    is_whole = used.shape[1:] == (6,) and len(used) and not (used[:, 5] % 1).any()
    return bool(is_whole and (used[:, 2:4] > used[:, :2]).all())


def ends_in_angles(rows: NDArray[Any]) -> bool:
    """Unlike a class score, an angle is high on the background too, or else falls below zero."""
    *others, last = np.median(rows[:, 4:], axis=0)
    is_angle = (last > 0.05 or rows[:, -1].min() < -0.01) and abs(rows[:, -1]).max() < 2 * np.pi
    is_background = others and max(others) < _BACKGROUND and are_scores(rows[:, 4:-1])
    return bool(is_background and is_angle and is_dense(rows))


def follow_boxes(points: NDArray[Any], rows: NDArray[Any]) -> bool:
    """Whether these x and y, one pair for each row, rise and fall with the places of the boxes."""
    ours, theirs = points - points.mean(axis=0), rows[:, :2] - rows[:, :2].mean(axis=0)
    spreads = np.linalg.norm(ours, axis=0) * np.linalg.norm(theirs, axis=0)
    return bool(((ours * theirs).sum(axis=0) > _LEAST_CORRELATION * spreads).all())


def point_shape(rows: NDArray[Any]) -> tuple[int, int] | None:
    """The count of the keypoints that end each row, and whether each has 3 values or 2."""
    for width in (3, 2):
        start = rows.shape[1]
        while start - width > 4 and follow_boxes(rows[:, start - width :][:, :2], rows):
            start -= width
        if start < rows.shape[1]:
            return (rows.shape[1] - start) // width, width
    return None


def shows_objectness(rows: NDArray[Any]) -> bool:
    """Class scores that an objectness multiplies are high on the background too."""
    return bool(np.median(rows[:, 5:].max(axis=1)) > _BACKGROUND)
