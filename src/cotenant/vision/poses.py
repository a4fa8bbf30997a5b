"""The crops that a top-down pose model takes, and the keypoints in what it gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.jit import compiled
from cotenant.vision.preprocessing import TRANSFORM, WINDOW, Regions, Size, box_regions
from cotenant.vision.turned_boxes import set_upright


def pose_regions(
    picture_indices: NDArray[Any],
    boxes: NDArray[np.float32],
    corners: NDArray[np.float32] | None,
    picture_sizes: NDArray[Any],
    size: Size,
    *,
    crop_scale: float,
    keeps_shape: bool,
) -> Regions:
    """Each shows a box with its surroundings, as such models are trained. All have a row each."""
    regions = box_regions(picture_indices, boxes, size)
    if corners is not None:
        set_upright(regions, corners, size, "stretch")
    _widen(regions, picture_sizes, *size, crop_scale, keeps_shape)
    return regions


# These are compiled so as to keep the GIL, which NumPy would give up and queue for at every step.
@compiled()
def _widen(
    regions: Any, picture_sizes: Any, height: int, width: int, crop_scale: float, keeps_shape: bool
) -> None:
    sides = width, height
    for row in range(len(regions)):
        matrix, window = regions[row][TRANSFORM].reshape(2, 3), regions[row][WINDOW]
        steps = np.hypot(matrix[0, 0], matrix[1, 0]), np.hypot(matrix[0, 1], matrix[1, 1])
        for axis in range(2):
            growth = crop_scale * (max(steps) / max(steps[axis], 1e-9) if keeps_shape else 1)
            for place in range(2):  # about the middle of the input
                matrix[place, 2] -= matrix[place, axis] * (growth - 1) * sides[axis] / 2
                matrix[place, axis] *= growth
        if matrix[0, 1] == matrix[1, 0] == 0:  # what lies beyond the picture is then padding
            for axis in range(2):
                window[axis] = -matrix[axis, 2] / matrix[axis, axis]
                window[axis + 2] = window[axis] + picture_sizes[row, axis] / matrix[axis, axis]


@compiled()
def keypoints_at_peaks(
    across: Any, down: Any, regions: Any, height: int, width: int
) -> NDArray[np.float32]:
    """[N, points, 3] in the pictures' pixels, from scores [N, points, places] along each axis.

    The third value is the height of the lower of the two peaks.
    """
    keypoints = np.empty((len(across), across.shape[1], 3), np.float32)
    for row, point in np.ndindex(keypoints.shape[:2]):
        (x, x_peak), (y, y_peak) = _peak(across[row, point]), _peak(down[row, point])
        matrix = regions[row][TRANSFORM].reshape(2, 3)
        for axis in range(2):
            place = matrix[axis, 0] * x * width + matrix[axis, 1] * y * height
            keypoints[row, point, axis] = place + matrix[axis, 2]
        keypoints[row, point, 2] = np.minimum(x_peak, y_peak)
    return keypoints


@compiled()
def _peak(scores: Any) -> tuple[float, float]:
    """Its place from 0 to 1, and its height. It is the top of a bell curve through three scores."""
    first = last = np.argmax(scores)
    peak = scores[first]
    while last + 1 < len(scores) and scores[last + 1] == peak:
        last += 1
    place = (first + last) / 2
    if 0 < first == last < len(scores) - 1:
        fall_before, fall_after = peak - scores[first - 1], peak - scores[first + 1]
        if min(scores[first - 1], scores[first + 1]) > 0:  # or else they are logarithms already
            fall_before = np.log1p(fall_before / scores[first - 1])
            fall_after = np.log1p(fall_after / scores[first + 1])
        place += (fall_before - fall_after) / (fall_before + fall_after) / 2
    return (place + 0.5) / len(scores), peak
