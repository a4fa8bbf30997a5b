"""The contract of a video decoder, and the software one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import av
import numpy as np

from cotenant.decoding.appearance import Appearance, yuv_layout
from cotenant.device.stream import Stream
from cotenant.vision.picture import MAX_FRAME_PIXELS, Layout, Picture, Plane

# Before version 19, PyAV refuses a file whose title is not UTF-8, unless it is told not to.
LENIENT_METADATA: Any = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}

_CHROMA_SHIFTS = {"420p": (1, 1), "422p": (1, 0), "444p": (0, 0)}


class ZeroedPacket(Exception):
    """A packet was overwritten, as by a failed disk or download."""


class Decoder(ABC):
    """Its frames are its own objects, valid until the next `decode`."""

    name: str
    sees_damage = False  # it fails on a ruined packet, and `is_flawed` tells of lesser damage

    @abstractmethod
    def decode(self, packet: Any) -> Sequence[Any]:
        """The frames that `packet` completes, in display order. An empty packet flushes."""

    @abstractmethod
    def timestamp(self, frame: Any) -> int | None: ...

    @abstractmethod
    def picture(self, frame: Any) -> Picture:
        """A copy of the frame on the stream's device. Each frame gives one only."""

    def is_flawed(self, frame: Any) -> bool:
        return False

    def close(self) -> None:  # noqa: B027
        pass


class SoftwareDecoder(Decoder):
    name = "software"

    def __init__(
        self, codec: Any, stream: Stream, with_tags: Callable[[Appearance], Appearance]
    ) -> None:
        """`with_tags` adds to a frame's appearance what only its container tells."""
        self._codec, self._stream, self._with_tags = codec, stream, with_tags
        self._last: tuple[object, Appearance] | None = None
        # A stream may change its size at any frame, long after it was checked.
        self._codec.options = {**self._codec.options, "max_pixels": str(MAX_FRAME_PIXELS)}

    @staticmethod
    def of(video: av.VideoStream, stream: Stream) -> "SoftwareDecoder":
        return SoftwareDecoder(video.codec_context, stream, lambda look: look.within(video))

    def decode(self, packet: Any) -> Sequence[Any]:
        return self._codec.decode(packet)

    def timestamp(self, frame: Any) -> int | None:
        return frame.pts

    def picture(self, frame: Any) -> Picture:
        look = self._look_of(frame)
        if not look.pixel_format.startswith(("yuv", "nv", "p0")):
            pixels = np.array(frame.to_ndarray(format="rgb24"))
            layout = look.shown(Layout.packed_rgb(look.width, look.height))
            return Picture(self._stream.send(pixels.ravel()), layout)
        chroma_shift = _CHROMA_SHIFTS.get(look.pixel_format.removeprefix("yuv").removeprefix("j"))
        size = 1
        if chroma_shift is None:
            size = 2 if look.hdr else 1  # tone mapping would show the steps of 8 bits
            frame = frame.reformat(format="yuv420p16le" if look.hdr else "yuv420p")
        buffers = [np.frombuffer(plane, np.uint8) for plane in frame.planes]
        offsets = 0, buffers[0].size, buffers[0].size + buffers[1].size
        planes = tuple(
            Plane(at + size - 1, plane.line_size, size)
            for at, plane in zip(offsets, frame.planes, strict=True)
        )
        layout = yuv_layout(look, planes, chroma_shift or (1, 1), has_low_bytes=size == 2)
        return Picture(self._stream.send(np.concatenate(buffers)), layout)

    def _look_of(self, frame: Any) -> Appearance:
        """The tags are slow to read, so that is done only when one of the quick ones changes."""
        colours = frame.format.name, frame.colorspace, frame.color_range
        key = frame.width, frame.height, frame.rotation, colours
        if self._last is None or self._last[0] != key:
            self._last = key, self._with_tags(Appearance.of(frame))
        return self._last[1]
