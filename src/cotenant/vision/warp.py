"""Cuts regions out of pictures, straight into a model's input, on the CPU or the GPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.kernels import launch
from cotenant.device.stream import Array, Stream
from cotenant.jit import compiled
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import GREY_WEIGHTS, PICTURE, Preprocessing, Regions, box_regions
from cotenant.vision.tone_map import tone_map

CUDA_TYPES = {"float32": "float", "float16": "Half", "uint8": "unsigned char"}

_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 256
_RGB, _BGR, _GREY = range(3)  # orders of channels, as in warp.cu
AS_IT_IS = Preprocessing(pixel_range=255)


def warp(
    stream: Stream,
    pictures: Sequence[Picture],
    regions: Regions,
    preprocessing: Preprocessing,
    out: Array,
    *,
    channels_last: bool,
) -> None:
    """Fill the first items of `out`, a contiguous batch, by bilinear sampling.

    A batch of one channel gets the pictures in grey.
    """
    if not len(regions):
        return
    height, width = out.shape[1:3] if channels_last else out.shape[2:]
    channels = out.shape[3 if channels_last else 1]
    channel_step, pixel_step = (1, channels) if channels_last else (height * width, 1)
    order = _GREY if channels == 1 else _BGR if preprocessing.color == "bgr" else _RGB
    form = (
        np.float32(preprocessing.padding),
        *map(np.int32, (order, height, width, channel_step, pixel_step)),
    )
    run = _warp_on_gpu if isinstance(stream, CudaStream) else _warp_on_cpu
    run(stream, pictures, regions, preprocessing.scale_and_bias, form, out)


def to_rgb(stream: Stream, picture: Picture) -> Array:
    """The whole picture as [height, width, 3] uint8, on the stream's device."""
    height, width = picture.layout.height, picture.layout.width
    out = stream.empty((1, height, width, 3), np.uint8)
    whole = box_regions(np.zeros(1), np.array([[0, 0, width, height]]), (height, width))
    warp(stream, [picture], whole, AS_IT_IS, out, channels_last=True)
    return out[0]


def _warp_on_gpu(
    stream: Any,
    pictures: Sequence[Picture],
    regions: Regions,
    scale_and_bias: NDArray[np.float32],
    form: tuple[Any, ...],
    out: Array,
) -> None:
    table = b"".join(data.data.ptr.to_bytes(8, "little") + each.packed for data, each in pictures)
    # One upload, since each costs the host more than the kernel does.
    parts = table + regions.tobytes() + scale_and_bias.tobytes()
    uploaded = stream.upload(np.frombuffer(parts, np.uint8))
    tables = uploaded, uploaded[len(table) :], uploaded[len(table) + regions.nbytes :]
    height, width = form[2:4]
    blocks = -(-int(height) * int(width) // _THREADS)
    name = f"warp<{CUDA_TYPES[out.dtype.name]}>"
    launch(stream, _SOURCE, name, (len(regions), blocks), (_THREADS,), (*tables, *form, out))


def _warp_on_cpu(
    stream: Any,
    pictures: Sequence[Picture],
    regions: Regions,
    scale_and_bias: NDArray[np.float32],
    form: tuple[Any, ...],
    out: Array,
) -> None:
    # Numba has no fp16.
    target = np.empty_like(out[: len(regions)], np.float32) if out.dtype == np.float16 else out
    if out.dtype == np.uint8:
        scale_and_bias = scale_and_bias + np.array([0, 0, 0, 0.5, 0.5, 0.5], np.float32)  # rounds
    for region, item in zip(regions, target, strict=False):
        data, layout = pictures[int(region[PICTURE])]
        # Numba compiles each case apart, so an ordinary picture pays nothing for what is None.
        to_stored = layout.to_stored if layout.stored_size else None
        how = layout.geometry, layout.to_rgb, to_stored, layout.gamut if layout.hdr else None
        _warp_region(data, *how, region, scale_and_bias, *form, item.ravel())
    if target is not out:
        out[: len(regions)] = target


@numba.njit(inline="always", fastmath=True)
def _sample(
    data: Any, plane: Any, x0: int, x1: int, y0: int, y1: int, across: float, down: float, byte: int
) -> Any:
    upper, lower = plane[0] + byte + y0 * plane[1], plane[0] + byte + y1 * plane[1]
    left, right = x0 * plane[2], x1 * plane[2]
    # Unsigned indices spare Numba's test for negative ones.
    a, b = np.float32(data[np.uint64(upper + left)]), np.float32(data[np.uint64(upper + right)])
    c, d = np.float32(data[np.uint64(lower + left)]), np.float32(data[np.uint64(lower + right)])
    top = a + (b - a) * across
    return top + (c + (d - c) * across - top) * down


@numba.njit(inline="always", fastmath=True)
def _mix(to_rgb: Any, channel: int, p: float, q: float, r: float) -> Any:
    return (
        to_rgb[channel, 0] * p
        + to_rgb[channel, 1] * q
        + to_rgb[channel, 2] * r
        + to_rgb[channel, 3]
    )


@compiled(nogil=True, fastmath=True)
def _warp_region(
    data: Any,
    geometry: Any,
    to_rgb: Any,
    to_stored: Any,
    gamut: Any,
    region: Any,
    scale_and_bias: Any,
    padding: Any,
    order: int,
    height: int,
    width: int,
    channel_step: int,
    pixel_step: int,
    out: Any,
) -> None:
    last_x, last_y, shift_x, shift_y = geometry[0] - 1, geometry[1] - 1, geometry[2], geometry[3]
    first = geometry[4], geometry[5], geometry[6]
    second = geometry[7], geometry[8], geometry[9]
    third = geometry[10], geometry[11], geometry[12]
    _, m00, m01, m02, m10, m11, m12, left, top, right, bottom = region
    if to_stored is not None:
        m00, m01, m02 = m00 * to_stored[0], m01 * to_stored[0], m02 * to_stored[0]
        m10, m11, m12 = m10 * to_stored[1], m11 * to_stored[1], m12 * to_stored[1]
    transfer, has_low_bytes = geometry[13], geometry[14]
    zero, half, white = np.float32(0), np.float32(0.5), np.float32(255)
    for row in range(height):
        for column in range(width):
            x, y = np.float32(column) + half, np.float32(row) + half
            is_inside = left < x < right and top < y < bottom
            p = q = r = zero
            if is_inside:
                at_x = min(max(m00 * x + m01 * y + m02 - half, zero), np.float32(last_x))
                at_y = min(max(m10 * x + m11 * y + m12 - half, zero), np.float32(last_y))
                x0, y0 = int(at_x), int(at_y)
                x1, y1 = min(x0 + 1, last_x), min(y0 + 1, last_y)
                across, down = at_x - np.float32(x0), at_y - np.float32(y0)
                p = _sample(data, first, x0, x1, y0, y1, across, down, 0)
                u0, u1, v0, v1 = x0 >> shift_x, x1 >> shift_x, y0 >> shift_y, y1 >> shift_y
                q = _sample(data, second, u0, u1, v0, v1, across, down, 0)
                r = _sample(data, third, u0, u1, v0, v1, across, down, 0)
                if gamut is not None and has_low_bytes:
                    p += _sample(data, first, x0, x1, y0, y1, across, down, -1) / 256
                    q += _sample(data, second, u0, u1, v0, v1, across, down, -1) / 256
                    r += _sample(data, third, u0, u1, v0, v1, across, down, -1) / 256
            if gamut is not None:
                signal = (
                    _mix(to_rgb, 0, p, q, r),
                    _mix(to_rgb, 1, p, q, r),
                    _mix(to_rgb, 2, p, q, r),
                )
                mapped = tone_map(*signal, transfer, gamut)
            first_at, grey = (row * width + column) * pixel_step, zero
            for channel in range(3):
                value = padding
                if is_inside:
                    c = 2 - channel if order == _BGR else channel
                    mixed = _mix(to_rgb, c, p, q, r) if gamut is None else mapped[c]
                    value = min(max(mixed, zero), white)
                if order == _GREY:
                    grey += value * np.float32(GREY_WEIGHTS[channel])
                else:
                    at = np.uint64(first_at + channel * channel_step)
                    out[at] = value * scale_and_bias[channel] + scale_and_bias[3 + channel]
            if order == _GREY:
                out[np.uint64(first_at)] = grey * scale_and_bias[0] + scale_and_bias[3]
