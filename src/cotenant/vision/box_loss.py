"""How far two lists of kept boxes are from showing the same objects."""

import numpy as np
from numpy.typing import NDArray

from cotenant.vision.nms import BOX, CLASS_ID, SCORE

_CLEAR_SCORE = 0.3  # fainter boxes come and go with any rounding
_MOST_BOXES = 300


def box_loss(actual: NDArray[np.float32], expected: NDArray[np.float32]) -> tuple[float, float]:
    """The score that is lost, and the score of all the clear boxes of both lists.

    A box keeps the lower of its own score and its match's, times their IoU. So one that is
    missing, added or of another class loses all, and one that has moved or faded loses a part.
    """
    kept = total = 0.0
    for ours, theirs in (actual, expected), (expected, actual):
        clear = ours[ours[:, SCORE] >= _CLEAR_SCORE][:_MOST_BOXES, None]
        scores = np.minimum(clear[..., SCORE], theirs[:, SCORE])
        scores *= clear[..., CLASS_ID] == theirs[:, CLASS_ID]
        kept += float((scores * _iou(clear[..., BOX], theirs[:, BOX])).max(1, initial=0).sum())
        total += float(clear[..., SCORE].sum())
    return total - kept, total


def _iou(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    starts = np.maximum(first[..., :2], second[..., :2])
    ends = np.minimum(first[..., 2:], second[..., 2:])
    shared = np.maximum(ends - starts, 0).prod(-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second))
    return shared / np.maximum(areas - shared, 1e-9)
