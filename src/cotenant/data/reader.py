"""The contract for reading frames, which every kind of source meets."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from cotenant.data.frame import Frame
from cotenant.data.rate_limit import RateLimit
from cotenant.data.source import Source
from cotenant.device.stream import CPU, Stream
from cotenant.errors import SourceError, UsageError
from cotenant.tracking.mot import MotDetections, read_detections
from cotenant.vision.picture import MAX_FRAME_PIXELS, Picture

EVERY_FRAME = range(2**62)
DEFAULT_FRAME_RATE = 30.0

# Why a live frame gave no result: the stages were behind, decoding was, or the user asked.
ShedCause = Literal["pipeline", "decoder", "max_fps"]


class Outlet(Protocol):
    """Where a paced reader puts its frames. Any one thread at a time may call these."""

    def put(self, frame: Frame) -> bool:
        """Wait for room or, if the source is live, push out its oldest frame. False says stop."""

    def has_room(self) -> bool:
        """Whether the pipeline is ready for another frame of this live source."""

    def add(self, frame: Frame) -> None:
        """For a live reader that heeds `has_room`. It neither waits nor pushes a frame out."""

    def note_shed(self, cause: ShedCause, count: int = 1) -> None: ...


@dataclass(frozen=True)
class Start:
    """Where a source takes up, if another reader has given its earlier results."""

    frame_index: int = 0
    time_seconds: float = 0.0  # for a live source; a file has times of its own
    track_id: int = 1
    keeps_name: bool = False  # though an earlier source of the run had it


class Reader(ABC):
    """Reads one source, for one run."""

    is_live = False  # it does not wait for the pipeline, so frames may have to be dropped
    is_paced = False  # `read` waits for each frame to come, so it needs a thread to itself
    has_pictures = True
    may_skip_empty_frames = False  # set by a run in which nothing would show them
    keeps_packets = False  # set by a sink that wants each frame's `origin`, where there is one
    is_edited = False  # a stage says in its `writes` that it changes the pictures

    def __init__(self, name: str, short_name: str) -> None:
        self.name = name  # as the user gave it, less any password
        self.short_name = short_name  # safe within a file name
        self.settings = Source(name)
        self.frame_rate = DEFAULT_FRAME_RATE
        self.frame_count: int | None = None
        self.frame_size: tuple[int, int] | None = None  # width and height, of the first frame
        self.decoder = "software"  # for the summary
        self.location: str | None = None  # by which another process can open it; may be secret
        self.start = Start()
        self.reconnects = 0
        self.problem: str | None = None  # why a live source gives no frames at present
        self.taker: threading.Thread | None = None  # the last to ask the run for results

    @classmethod
    def of(cls, source: Source) -> Reader | None:
        """A reader for `source` if it is of this kind. Nothing is opened yet."""
        return None

    @abstractmethod
    def probe(self) -> None:
        """Fill in the attributes, or raise `SourceError` if there is nothing to read."""

    def assume_frame_rate(self, frame_rate: float) -> None:
        """For a source that turns out to have none of its own."""
        self.frame_rate = frame_rate

    def measure(self) -> None:
        """Probe, and learn the size and the rate even if that takes time."""
        self.probe()

    @abstractmethod
    def read(self, stream: Stream, wanted: range = EVERY_FRAME) -> Generator[Frame, None, None]:
        """Frames on the stream's device, ready for any stream to read.

        Advance and close this only inside `with stream:`.
        """

    def deliver(self, stream: Stream, wanted: range, outlet: Outlet) -> None:
        """A run calls this in place of `read` if the reader is paced, inside `with stream:`."""
        limit, expected = RateLimit(self.settings.max_fps), wanted.start
        with contextlib.closing(self.read(stream, wanted)) as frames:
            for frame in frames:
                if self.is_live and frame.index > expected:
                    outlet.note_shed("pipeline", (frame.index - expected) // wanted.step)
                expected = frame.index + wanted.step
                if limit.takes(frame.time_seconds, self.frame_rate):
                    if not outlet.put(frame):
                        return
                elif self.is_live:
                    outlet.note_shed("max_fps")

    def interrupt(self) -> None:  # noqa: B027
        """From any thread, make a `read` that is waiting for a frame end."""

    def files(self) -> Iterable[Path]:
        """Those that it reads, and that no output may replace."""
        return ()

    def frame_files(self) -> Sequence[Path]:
        """The file of each frame, if every frame is a file of its own."""
        return ()

    def sample(self) -> Picture | None:
        """A picture in host memory to check models with, if one can be had before the run."""
        if self.is_paced:
            return None
        with contextlib.closing(self.read(CPU.stream())) as frames:
            return next((frame.picture for frame in frames), None)

    def read_again(self, frame_index: int, time_seconds: float) -> Picture:
        """In host memory, a picture that has been let go."""
        if self.is_paced:
            raise SourceError(
                f"The picture of frame {frame_index} of {self.name} is gone, since that source "
                "cannot be read twice. Read `image` as each result arrives."
            )
        for frame in self.read(CPU.stream(), range(frame_index, frame_index + 1)):
            if frame.picture:
                return frame.picture
        raise SourceError(f"{self.name} has no picture for frame {frame_index}.")

    @functools.cached_property
    def detections(self) -> MotDetections | None:
        path = self.settings.detections
        return None if path is None else read_detections(Path(path).expanduser())

    def check_size(self, width: int, height: int) -> None:
        if width * height > MAX_FRAME_PIXELS:
            raise SourceError(
                f"{self.name} has frames of {width} by {height}, past the limit of "
                f"{MAX_FRAME_PIXELS:,} pixels. Scale it down."
            )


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
