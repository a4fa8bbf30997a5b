"""Brings the landmarks, keypoints, corners and masks of a detector's kept boxes to the table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotenant.data.figures import box_the_corners
from cotenant.data.objects import Objects
from cotenant.device.stream import Array, Stream
from cotenant.jit import compiled
from cotenant.vision import masks, nms
from cotenant.vision.outlines import trace_outlines
from cotenant.vision.preprocessing import Size
from cotenant.vision.turned_boxes import corners_of

_POINT_COLUMNS = ("landmarks", "keypoints")
_LEAST_MASK_SAMPLES = 1 << 16  # for each picture, which is enough for about fifty people


class Kept(NamedTuple):
    """The kept boxes of some pictures, and which of them have become objects."""

    rows: NDArray[np.float32]  # [pictures, limit, columns of `nms`]
    transforms: NDArray[np.float32]  # [pictures, 6], from the model's input to the picture
    input_sizes: Sequence[Size]
    pictures: NDArray[np.intp]  # of each object
    ranks: NDArray[np.intp]


class KeptFigures:
    """For one call of a detector. `queue` works on the device, and `add_to` on what it gave."""

    def __init__(self, columns: Sequence[str], mask_samples: int) -> None:
        """`mask_samples` is what the fullest picture of the last call needed."""
        self._columns = columns
        self._capacity = max(_LEAST_MASK_SAMPLES, 3 * mask_samples // 2)

    def queue(self, stream: Stream, found: nms.Candidates, kept: Array, size: Size) -> list[Array]:
        points = (each for each in (found.landmarks, found.keypoints) if each is not None)
        arrays = [nms.gather(stream, each, kept) for each in points]
        if found.mask_weights is not None and found.prototypes is not None:
            weights = nms.gather(stream, found.mask_weights, kept)
            arrays += masks.sample_masks(
                stream, kept, weights, found.prototypes, size, self._capacity
            )
        return arrays

    def mask_samples(self, arrays: Sequence[NDArray[Any]]) -> int:
        """How many the fullest picture needs."""
        return _last_end(arrays[-2]) if "polygons" in self._columns else 0

    def has_room_for(self, mask_samples: int) -> bool:
        return mask_samples <= self._capacity

    def add_to(self, objects: Objects, arrays: Sequence[NDArray[Any]], kept: Kept) -> None:
        pictures, ranks, transforms = kept.pictures, kept.ranks, kept.transforms
        names = [name for name in _POINT_COLUMNS if name in self._columns]
        for name, points in zip(names, arrays, strict=False):
            width = 3 if name == "keypoints" else 2
            objects[name] = _place_points(points[pictures, ranks], width, pictures, transforms)
        if "polygons" in self._columns:
            grids, samples = arrays[-2:]
            sizes = np.array(kept.input_sizes)
            grids, spans = _place_grids(grids, kept.rows, sizes, pictures, ranks, transforms)
            objects["polygons"] = trace_outlines(samples, pictures, grids, spans, objects["box"])
        if "corners" in self._columns:
            rows = kept.rows[pictures, ranks]
            corners = corners_of(rows[:, nms.BOX], rows[:, nms.ANGLE])
            objects["corners"] = _place_points(corners, 2, pictures, transforms)
            box_the_corners(objects)


# These are compiled so as to keep the GIL, which NumPy would give up and queue for at every step.
@compiled()
def _last_end(grids: Any) -> int:
    return grids[:, :, masks.END].max()


@compiled()
def _place_points(points: Any, width: int, pictures: Any, transforms: Any) -> NDArray[np.float32]:
    """[objects, points, width] in the pictures' pixels. A point that has no score gets 1."""
    placed = np.ones((len(points), points.shape[1], width), np.float32)
    for (row, point, axis), value in np.ndenumerate(points):
        placed[row, point, axis] = (
            _in_picture(value, axis, transforms[pictures[row]]) if axis < 2 else value
        )
    return placed


@compiled()
def _place_grids(
    grids: Any, kept: Any, input_sizes: Any, pictures: Any, ranks: Any, transforms: Any
) -> tuple[Any, Any]:
    """The grid of each object's mask, and the box in its picture that the grid spans."""
    own, spans = np.empty((len(ranks), 4), np.int32), np.empty((len(ranks), 4), np.float32)
    for row, (picture, rank) in enumerate(zip(pictures, ranks)):  # noqa: B905 (Numba lacks strict)
        for column in range(4):
            axis = column % 2
            place = min(max(kept[picture, rank, column], 0), input_sizes[picture, 1 - axis])
            spans[row, column] = _in_picture(place, axis, transforms[picture])
            own[row, column] = grids[picture, rank, column]
    return own, spans


@compiled()
def _in_picture(place: float, axis: int, transform: Any) -> float:
    return transform[4 * axis] * place + transform[2 + 3 * axis]
