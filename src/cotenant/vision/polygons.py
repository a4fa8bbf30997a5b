"""A mask is kept as polygons, which are small and do not depend on the size of the picture.

The mask is their union. A pixel belongs to it if its centre, at a half, lies inside one of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cotenant.jit import compiled

Polygons = Sequence[ArrayLike]  # each is [points, 2]


def fill_polygons(
    mask: NDArray[np.bool_], polygons: Polygons, origin: tuple[int, int] = (0, 0)
) -> None:
    """Set the pixels that the polygons cover. `origin` is the x and y at which `mask` begins."""
    for polygon in polygons:
        points = np.asarray(polygon, np.float64).reshape(-1, 2) - origin
        if len(points) >= 3 and np.isfinite(points).all():
            _fill(mask, points)


def moved_polygons(polygons: Polygons, shift: ArrayLike, scale: ArrayLike = 1) -> Polygons:
    """New polygons, scaled about the origin and then shifted."""
    moved = (np.multiply(polygon, scale) + shift for polygon in polygons)
    return [points.round(2).astype(np.float32) for points in moved]


@compiled(nogil=True)
def _fill(mask: Any, points: Any) -> None:
    """Each edge marks where it crosses the rows. A pixel after an odd count of marks is inside."""
    height, width = mask.shape
    left, right = _pixel(points[:, 0].min(), width), _pixel(points[:, 0].max(), width)
    top, bottom = _pixel(points[:, 1].min(), height), _pixel(points[:, 1].max(), height)
    crossings = np.zeros((bottom - top, right - left + 1), np.bool_)
    for index in range(len(points)):
        upper, lower = points[index - 1], points[index]
        if upper[1] > lower[1]:
            upper, lower = lower, upper
        for row in range(_pixel(upper[1], height), _pixel(lower[1], height)):
            x = upper[0] + (lower[0] - upper[0]) * (row + 0.5 - upper[1]) / (lower[1] - upper[1])
            crossings[row - top, min(max(_pixel(x, width), left), right) - left] ^= True
    for row in range(top, bottom):
        is_inside = False
        for column in range(left, right):
            is_inside ^= crossings[row - top, column - left]
            mask[row, column] |= is_inside


@compiled()
def _pixel(place: float, count: int) -> int:
    """The first of `count` pixels whose centre is not before `place`, or else `count`."""
    return int(np.ceil(min(max(place - 0.5, 0), count)))
