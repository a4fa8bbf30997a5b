"""Copies of a picture with marks painted on them, made on its device: RGB, or YUV to encode."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.kernels import launch
from cotenant.device.stream import Array, Stream
from cotenant.jit import compiled
from cotenant.vision.marks import Mark
from cotenant.vision.painting import BLOCK, KERNELS, paint, place, steps_of
from cotenant.vision.picture import BT709, Layout, Picture, Plane
from cotenant.vision.warp import to_rgb


def painted_rgb(stream: Stream, picture: Picture, marks: Sequence[Mark]) -> Array:
    """[height, width, 3] of uint8."""
    pixels = to_rgb(stream, picture)
    paint(stream, rgb_picture(pixels), marks)
    return pixels


def painted_yuv(stream: Stream, picture: Picture, marks: Sequence[Mark]) -> Array:
    """Planar 4:2:0 in BT.709's limited range, as [height * 3 / 2, width] of uint8.

    An odd width or height is made even by repeating the last column or row.
    """
    if picture.layout.hdr or picture.layout.stored_size:  # a matrix alone cannot convert these
        picture = rgb_picture(to_rgb(stream, picture))
    data, source = picture
    layout, to_yuv = _yuv_form(source)
    width, height = np.int32(layout.width), np.int32(layout.height)
    out = stream.empty((layout.width * layout.height * 3 // 2,), np.uint8)
    if isinstance(stream, CudaStream):
        tables = stream.upload(np.concatenate([source.geometry, to_yuv.view(np.int32).ravel()]))
        grid = math.ceil(width / 2 / BLOCK[0]), math.ceil(height / 2 / BLOCK[1])
        arguments = data, tables, tables[len(source.geometry) :], width, height, out
        launch(stream, KERNELS, "convert", grid, BLOCK, arguments)
    else:
        _convert(data, source.geometry, to_yuv, width, height, out)
    paint(stream, Picture(out, layout), marks)
    return out.reshape(-1, layout.width)


def rgb_picture(pixels: Array) -> Picture:
    """It shares memory with `pixels`, a contiguous [height, width, 3]."""
    return Picture(pixels.reshape(-1), Layout.packed_rgb(pixels.shape[1], len(pixels)))


@functools.lru_cache(maxsize=64)
def _yuv_form(source: Layout) -> tuple[Layout, NDArray[np.float32]]:
    """The copy's layout, and the 3 by 4 matrix that takes (the source's samples, 1) to its own."""
    width, height = source.width + source.width % 2, source.height + source.height % 2
    area = width * height
    planes = Plane(0, width, 1), Plane(area, width // 2, 1), Plane(area * 5 // 4, width // 2, 1)
    layout = Layout(width, height, planes, (1, 1), BT709, is_full_range=False)
    return layout, (layout.from_rgb @ np.vstack([source.to_rgb, (0, 0, 0, 1)])).astype(np.float32)


@numba.njit(inline="always", fastmath=True)
def _mixed(mix: Any, p: float, q: float, r: float) -> Any:
    value = mix[0] * p + mix[1] * q + mix[2] * r + mix[3]
    return min(max(np.int32(value + np.float32(0.5)), 0), 255)


@compiled(nogil=True, fastmath=True)
def _convert(data: Any, geometry: Any, to_yuv: Any, width: int, height: int, out: Any) -> None:
    """Each square of four pixels gives four samples of luma, and their mean gives its chroma."""
    first, second, third = steps_of(geometry, 0), steps_of(geometry, 1), steps_of(geometry, 2)
    last_x, last_y, area = geometry[0] - 1, geometry[1] - 1, width * height
    # As tuples they stay in registers, though `out` is written to.
    to_y, to_u, to_v = [(mix[0], mix[1], mix[2], mix[3]) for mix in to_yuv]
    quarter = np.float32(0.25)
    for row in range(height // 2):
        for column in range(width // 2):
            mean_p = mean_q = mean_r = np.float32(0)
            for corner in range(4):
                x, y = 2 * column + corner % 2, 2 * row + corner // 2
                from_x, from_y = min(x, last_x), min(y, last_y)
                p = np.float32(data[place(first, from_x, from_y)])
                q = np.float32(data[place(second, from_x, from_y)])
                r = np.float32(data[place(third, from_x, from_y)])
                out[np.uint64(y * width + x)] = _mixed(to_y, p, q, r)
                mean_p += p * quarter
                mean_q += q * quarter
                mean_r += r * quarter
            at = area + row * (width // 2) + column
            out[np.uint64(at)] = _mixed(to_u, mean_p, mean_q, mean_r)
            out[np.uint64(at + area // 4)] = _mixed(to_v, mean_p, mean_q, mean_r)
