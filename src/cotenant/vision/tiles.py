"""Lays overlapping tiles over a picture."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from cotenant.errors import UsageError
from cotenant.vision.preprocessing import Size

MOST_TILES = 1024
_SMALLEST_SIDE, _MOST_OVERLAP = 32, 0.75


def check_tiles(side: int | None, overlap: float) -> None:
    if side is not None and not (isinstance(side, int) and side >= _SMALLEST_SIDE):
        raise UsageError(
            f"tile_size must be a whole number of pixels from {_SMALLEST_SIDE} up, such as 1280, "
            f"not {side!r}."
        )
    if not 0 <= overlap <= _MOST_OVERLAP:
        raise UsageError(f"tile_overlap must be a share from 0 to {_MOST_OVERLAP}, not {overlap}.")


@functools.lru_cache(maxsize=256)
def tile_boxes(frame_size: tuple[int, int], tile: Size, overlap: float) -> NDArray[np.float32]:
    """The whole frame and then its tiles, as x1, y1, x2, y2. A frame that fits in one has none."""
    (width, height), (tile_height, tile_width) = frame_size, tile
    columns, rows = _spans(width, tile_width, overlap), _spans(height, tile_height, overlap)
    if (count := len(columns) * len(rows)) > MOST_TILES:
        raise UsageError(
            f"A picture of {width}x{height} would have {count:,} tiles, and the limit is "
            f"{MOST_TILES:,}. Raise the detector's tile_size, or lower its tile_overlap."
        )
    tiles = [(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns] if count > 1 else []
    return np.array([(0, 0, width, height), *tiles], np.float32)


def _spans(length: int, side: int, overlap: float) -> list[tuple[int, int]]:
    """The fewest that cover `length` and overlap by at least that share, evenly spread."""
    side = min(side, length)
    count = 1 + math.ceil((length - side) / (side * (1 - overlap)))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    return [(start, start + side) for start in starts]
