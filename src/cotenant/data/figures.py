"""What an object has in the picture beside its box: landmarks, keypoints, corners and polygons."""

import numpy as np
from numpy.typing import NDArray

from cotenant.data.objects import Column, Objects
from cotenant.vision.polygons import moved_polygons

_POINT_COLUMNS = ("landmarks", "keypoints", "corners")


def move_figures(
    objects: Objects, rows: NDArray[np.intp], shifts: Column, scales: Column | None = None
) -> None:
    """Scale the figures of these rows about the origin, then shift them. Both are [rows, 2]."""
    scales = np.ones_like(shifts) if scales is None else scales
    for name in _POINT_COLUMNS:
        if (points := objects.get(name)) is not None:
            points[rows, :, :2] = points[rows, :, :2] * scales[:, None] + shifts[:, None]
    if (polygons := objects.get("polygons")) is not None:
        for row, shift, scale in zip(rows, shifts, scales, strict=True):
            if polygons[row] is not None:
                polygons[row] = moved_polygons(polygons[row], shift, scale)


def carry_figures(objects: Objects, rows: NDArray[np.intp], boxes: Column) -> None:
    """Give these rows new boxes, as for a frame where they were not seen, and bring the rest."""
    shifts = (boxes - objects["box"][rows]).reshape(-1, 2, 2).mean(axis=1)
    move_figures(objects, rows, shifts)
    objects["box"][rows] = boxes


def box_the_corners(objects: Objects) -> None:
    """Make the box of each turned object the upright one round its corners."""
    if (corners := objects.get("corners")) is not None:
        around = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        np.copyto(objects["box"], around, where=np.isfinite(around))
