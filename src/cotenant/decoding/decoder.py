"""The contract of a video decoder, and the software one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from cotenant.decoding.appearance import (
    UPRIGHT,
    Appearance,
    Orientation,
    orientation_of,
    yuv_layout,
)
from cotenant.device.stream import Stream
from cotenant.vision.picture import MAX_FRAME_PIXELS, Layout, Picture, Plane

# Before version 19, PyAV refuses a file whose title is not UTF-8, unless it is told not to.
LENIENT_METADATA: Any = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}

CODEC_OPTIONS = {
    "max_pixels": str(MAX_FRAME_PIXELS),  # the size may change long after it was checked
    "flags": "+unaligned",  # or FFmpeg crops less on the left than the stream says
}
_CHROMA_SHIFTS = {"420p": (1, 1), "422p": (1, 0), "444p": (0, 0)}


class ZeroedPacket(Exception):
    """A packet was overwritten, as by a failed disk or download."""


class Decoder(ABC):
    """Its frames are its own objects, valid until the next `decode`."""

    name: str
    sees_damage = False  # it fails on a ruined packet, and `is_flawed` tells of lesser damage
    has_held_a_turn = False  # for a frame that lacks the tag, so one pass must read them all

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
        self._turn: Orientation = UPRIGHT
        self._turned_key_frames = 0
        self._held_turns: dict[int, Orientation] = {}  # by the ids of the latest frames
        self._codec.options = self._codec.options | CODEC_OPTIONS

    @staticmethod
    def of(video: av.VideoStream, stream: Stream) -> "SoftwareDecoder":
        return SoftwareDecoder(video.codec_context, stream, lambda look: look.within(video))

    def decode(self, packet: Any) -> Sequence[Any]:
        frames = self._codec.decode(packet)
        if self._codec.name in ("h264", "hevc"):
            self._hold_turns(frames)
        return frames

    def timestamp(self, frame: Any) -> int | None:
        return frame.pts

    def picture(self, frame: Any) -> Picture:
        look = self._look_of(frame)
        if not look.pixel_format.startswith(("yuv", "nv", "p0")):
            pixels = np.array(frame.to_ndarray(format="rgb24"))
            layout = look.shown(Layout.packed_rgb(look.width, look.height))
            return self._sent(pixels.ravel(), layout)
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
        return self._sent(np.concatenate(buffers), layout)

    def _sent(self, data: NDArray[np.uint8], layout: Layout) -> Picture:
        with self._stream as stream:  # the thread may serve other sources too
            return Picture(stream.send(data), layout)

    def _hold_turns(self, frames: Sequence[Any]) -> None:
        """FFmpeg tags only the frame that carries a turn, and tells nothing of the turn's end."""
        self._held_turns.clear()
        for frame in frames:
            if turn := orientation_of(frame):
                self._turn = turn
                self._turned_key_frames += frame.key_frame
            elif frame.key_frame and self._turned_key_frames > 1:  # each would have repeated it
                self._turn, self._turned_key_frames = UPRIGHT, 0
            elif self._turn != UPRIGHT:
                self._held_turns[id(frame)], self.has_held_a_turn = self._turn, True

    def _look_of(self, frame: Any) -> Appearance:
        """Some tags are slow to read, so that is done only when a quick one changes."""
        colours = frame.format.name, frame.colorspace, frame.color_range
        turns, is_mirrored = self._held_turns.get(id(frame)) or orientation_of(frame) or UPRIGHT
        key = frame.width, frame.height, turns, is_mirrored, colours
        if self._last is None or self._last[0] != key:
            look = replace(Appearance.of(frame), quarter_turns=turns, is_mirrored=is_mirrored)
            self._last = key, self._with_tags(look)
        return self._last[1]
