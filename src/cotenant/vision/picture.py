"""A picture as its decoder left it: bytes on a device, and a description of how to read them."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotenant.device.gpu import gpu
from cotenant.device.stream import CPU, Array, Device, Stream
from cotenant.vision.hdr import FROM_BT709, Hdr

MAX_FRAME_PIXELS = 8192 * 8192

# The shares of red and blue in luma.
BT601 = (0.299, 0.114)
BT709 = (0.2126, 0.0722)
BT2020 = (0.2627, 0.0593)


class Plane(NamedTuple):
    """The 8-bit sample at (x, y) is at `offset + y * row_step + x * column_step`."""

    offset: int
    row_step: int
    column_step: int


@dataclass(frozen=True)
class Layout:
    """Covers planar and interleaved YUV, packed RGB, 16 bits, HDR, turns and stretched pixels."""

    width: int  # as shown
    height: int
    planes: tuple[Plane, ...]  # Y, U, V or R, G, B
    chroma_shift: tuple[int, int] = (0, 0)  # halvings of the last two planes, across and down
    luma_shares: tuple[float, float] | None = None  # None for RGB
    is_full_range: bool = True
    has_low_bytes: bool = False  # each just before its sample; only HDR needs them
    hdr: Hdr | None = None
    stored_size: tuple[int, int] | None = None  # width and height, if not as shown

    @classmethod
    @functools.lru_cache(maxsize=64)
    def packed_rgb(cls, width: int, height: int) -> Layout:
        return cls(width, height, tuple(Plane(channel, 3 * width, 3) for channel in range(3)))

    def widened(self, factor: float) -> Layout:
        """The same bytes, read as a picture whose pixels are `factor` times as wide."""
        return self.stretched(max(round(self.width * factor), 1), self.height)

    def stretched(self, width: int, height: int) -> Layout:
        """The same bytes, read as a picture of this size."""
        if (width, height) == (self.width, self.height):
            return self
        return replace(self, width=width, height=height, stored_size=self._stored)

    def mirrored(self) -> Layout:
        """The same bytes, read from right to left."""
        planes = []
        for index, (offset, row_step, column_step) in enumerate(self.planes):
            last_column = (self._stored[0] - 1) >> (self.chroma_shift[0] if index else 0)
            planes.append(Plane(offset + last_column * column_step, row_step, -column_step))
        return replace(self, planes=tuple(planes))

    def turned(self, quarter_turns: int) -> Layout:
        """The same bytes, read as a picture that is turned anticlockwise."""
        if quarter_turns % 4 == 0:
            return self
        once = replace(
            self,
            width=self.height,
            height=self.width,
            planes=tuple(Plane(at, across, down) for at, down, across in self.mirrored().planes),
            chroma_shift=self.chroma_shift[::-1],
            stored_size=self.stored_size and self.stored_size[::-1],
        )
        return once.turned(quarter_turns - 1)

    @property
    def _stored(self) -> tuple[int, int]:
        return self.stored_size or (self.width, self.height)

    @functools.cached_property
    def geometry(self) -> NDArray[np.int32]:
        """In the order of `struct Picture` in warp.cu."""
        planes = [value for plane in self.planes for value in plane]
        depth = self.hdr.transfer if self.hdr else 0, self.has_low_bytes
        return np.array([*self._stored, *self.chroma_shift, *planes, *depth], np.int32)

    @functools.cached_property
    def to_stored(self) -> NDArray[np.float32]:
        """The stored pixels to each one that is shown, across and down."""
        return np.divide(self._stored, (self.width, self.height)).astype(np.float32)

    @functools.cached_property
    def gamut(self) -> NDArray[np.float32]:
        return np.array(self.hdr.gamut if self.hdr else FROM_BT709, np.float32)

    @functools.cached_property
    def to_rgb(self) -> NDArray[np.float32]:
        """The 3 by 4 matrix that takes (three samples, 1) to RGB from 0 to 255."""
        if self.luma_shares is None:
            return np.eye(3, 4, dtype=np.float32)
        red, blue = self.luma_shares
        green = 1 - red - blue
        from_v, from_u = 2 * (1 - red), 2 * (1 - blue)
        mix = np.array(
            [[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]]
        )
        black = 0 if self.is_full_range else 16
        if not self.is_full_range:
            mix *= (255 / 219, 255 / 224, 255 / 224)
        return np.column_stack([mix, -mix @ (black, 128, 128)]).astype(np.float32)

    @functools.cached_property
    def from_rgb(self) -> NDArray[np.float64]:
        """Its inverse, which takes (red, green, blue, 1) to three samples."""
        return np.linalg.inv(np.vstack([self.to_rgb, (0.0, 0.0, 0.0, 1.0)]))[:3]

    @functools.cached_property
    def packed(self) -> bytes:
        parts = self.geometry, self.to_rgb, self.to_stored, self.gamut
        return b"".join(part.tobytes() for part in parts)


class Picture(NamedTuple):
    data: Array  # one-dimensional uint8
    layout: Layout

    @classmethod
    def of_rgb(cls, pixels: NDArray[np.uint8], stream: Stream) -> Picture:
        """On the stream's device. On the CPU it shares memory with `pixels`, [height, width, 3]."""
        return cls(stream.send(pixels.ravel()), Layout.packed_rgb(pixels.shape[1], len(pixels)))

    @property
    def device(self) -> Device:
        return CPU if isinstance(self.data, np.ndarray) else gpu(self.data.data.device_id)

    def on(self, device: Device) -> Picture:
        """The picture itself if it lies there, or else a copy."""
        home, data = self.device, self.data
        if home is device:
            return self
        if home is not CPU:
            with home.borrowed_stream() as stream, stream:
                data = stream.fetch(data)
        return Picture(device.constant(np.asarray(data)), self.layout)
