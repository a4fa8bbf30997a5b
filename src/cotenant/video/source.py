"""What the pipeline knows of a source."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass

from cotenant.device.stream import Stream
from cotenant.errors import SourceError, UsageError
from cotenant.vision.picture import Picture

EVERY_FRAME = range(2**62)
DEFAULT_FRAME_RATE = 30.0
MAX_FRAME_PIXELS = 8192 * 8192


@dataclass
class Frame:
    source: Source
    index: int
    time_seconds: float
    picture: Picture | None  # None when only recorded detections are tracked
    arrived_at: float = 0.0  # on `time.monotonic`, for live sources
    keeps_picture: bool = False  # for an output that reads it later, on another thread


@dataclass(frozen=True)
class Start:
    """Where a source takes up, if another process has given its earlier results."""

    frame_index: int = 0
    time_seconds: float = 0.0  # for a live source; a file has times of its own
    track_id: int = 1


class Source(ABC):
    is_live = False

    def __init__(self, name: str, short_name: str) -> None:
        self.name = name  # as the user gave it, less any password
        self.short_name = short_name  # safe within a file name
        self.frame_rate = DEFAULT_FRAME_RATE
        self.frame_count: int | None = None
        self.frame_size: tuple[int, int] | None = None  # width and height, of the first frame
        self.decoder = "software"  # for the summary
        self.location: str | None = None  # by which another process can open it; may be secret
        self.start = Start()
        self.reconnects = 0
        self.problem: str | None = None  # why a live source gives no frames at present

    @abstractmethod
    def probe(self) -> None:
        """Fill in the attributes, or raise `SourceError` if there is nothing to read."""

    @abstractmethod
    def read(self, stream: Stream, wanted: range = EVERY_FRAME) -> Generator[Frame, None, None]:
        """Frames on the stream's device, ready for any stream to read.

        Advance and close this only inside `with stream:`.
        """

    def interrupt(self) -> None:  # noqa: B027
        """From any thread, make a `read` that is waiting for a live frame end."""

    def read_again(self, frame_index: int, time_seconds: float, stream: Stream) -> Picture:
        """A picture that has been let go."""
        if self.is_live:
            raise SourceError(
                f"The picture of frame {frame_index} of {self.name} is gone, since that source is "
                "live. Read `image` as each result arrives."
            )
        for frame in self.read(stream, range(frame_index, frame_index + 1)):
            if frame.picture:
                return frame.picture
        raise SourceError(f"{self.name} has no picture for frame {frame_index}.")

    def check_size(self, width: int, height: int) -> None:
        if width * height > MAX_FRAME_PIXELS:
            raise SourceError(
                f"{self.name} has frames of {width} by {height}, past the limit of "
                f"{MAX_FRAME_PIXELS:,} pixels. Scale it down."
            )


class BlankSource(Source):
    """Frames with no pictures, for detections that were made elsewhere."""

    def probe(self) -> None:
        self.decoder = "none"

    def read(self, stream: Stream, wanted: range = EVERY_FRAME) -> Generator[Frame, None, None]:
        for index in range(self.frame_count or 0)[wanted.start : wanted.stop : wanted.step]:
            yield Frame(self, index, index / self.frame_rate, None)


def check_frame_rate(frame_rate: float) -> None:
    if not 0 < frame_rate < math.inf:
        raise UsageError(f"The frame rate must be above 0, not {frame_rate}.")


def frame_range(frames: range | slice | None) -> range:
    if frames is None:
        return EVERY_FRAME
    bounds = frames.start or 0, EVERY_FRAME.stop if frames.stop is None else frames.stop
    step = 1 if frames.step is None else frames.step
    if not (0 <= bounds[0] < bounds[1] and step > 0):
        raise UsageError(f"{frames} has no frames. Count from 0, and go upwards.")
    return range(*bounds, step)
