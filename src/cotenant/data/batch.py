"""`cotenant.Batch`: what moves between stages, into sinks, and across a cluster."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.data import pixels
from cotenant.data.event import Event
from cotenant.data.frame import Frame
from cotenant.data.json_lines import frame_line, object_records
from cotenant.data.objects import KNOWN_COLUMNS, NO_ROW, Column, Objects
from cotenant.data.result import FrameResult
from cotenant.device.stream import CPU, Device
from cotenant.errors import UsageError
from cotenant.jit import compiled
from cotenant.vision.preprocessing import Size


class Batch:
    """Frames from any sources, each source's in order, with their objects and events.

    Iterating over it gives a `FrameResult` for each frame. It may have no frame, and carry only
    events or the news that a source has ended.
    """

    def __init__(self, frames: Sequence[Frame] = (), objects: Objects | None = None) -> None:
        self.frames = list(frames)
        self.objects = Objects() if objects is None else objects
        self.events: list[Event] = []
        self.ended_tracks: list[Event] = []  # those that the tracker has given up
        self.ended_sources: dict[str, str | None] = {}  # by name, with the error if it failed
        self.camera_motions: NDArray[np.float64] | None = None  # [frames, 2, 3], for the tracker
        # What the stage that has the batch keeps for each source, by its name, until it ends.
        self.state: dict[str, Any] = {}

    @property
    def objects(self) -> Objects:
        """In the order of their frames. Assign a selection of its rows to drop the others."""
        return self._objects

    @objects.setter
    def objects(self, objects: Objects) -> None:
        offsets = _offsets(objects["frame"], len(self.frames))
        if offsets[-1] != len(objects):
            objects = objects[np.argsort(objects["frame"], kind="stable")]
            offsets = _offsets(objects["frame"], len(self.frames))
        if offsets[-1] != len(objects):
            raise UsageError(f"An object's frame must be from 0 to {len(self.frames) - 1} here.")
        self._objects = objects
        self.offsets = offsets  # frame f has the rows from offsets[f] to offsets[f + 1]

    @property
    def device(self) -> Device:
        """Where the pictures are."""
        return next((frame.picture.device for frame in self.frames if frame.picture), CPU)

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[FrameResult]:
        for frame, rows, events in self._by_frame():
            yield FrameResult(frame, self._objects, rows, events)

    def __repr__(self) -> str:
        return (
            f"<Batch of {len(self)} frames, {len(self.objects)} objects, {len(self.events)} events>"
        )

    def add_objects(
        self, *, box: Any, frame: Any = None, parent: Any = None, **columns: Any
    ) -> None:
        """Add a row for each box: in the `frame` at that position, or inside that `parent` row."""
        if frame is None and parent is None:
            raise UsageError("Give the frame of each new object, or its parent.")
        old, count = self._objects, len(box)
        parents = np.broadcast_to(np.asarray(NO_ROW if parent is None else parent, np.intp), count)
        frames = old["frame"][parents] if frame is None else np.broadcast_to(frame, count)
        whole = Objects.joined([old, Objects(frame=frames, box=box, **columns)])
        whole["parent"] = np.concatenate([old["parent"], parents])
        # A table with no rows has its columns too, and later stages rely on them.
        whole.add_blanks(old, [name for name in old if name in KNOWN_COLUMNS])
        self.objects = whole

    def images(self, library: pixels.ArrayLibrary = "auto") -> list[Any]:
        """Each frame as RGB, [height, width, 3] of uint8, on the device that decoded it."""
        return [pixels.image_of(frame, library) for frame in self.frames]

    def crops(self, size: Size, rows: Any = None, library: pixels.ArrayLibrary = "auto") -> Any:
        """The boxes of these rows, or of all, stretched to [rows, height, width, 3] of uint8."""
        chosen = slice(None) if rows is None else rows
        frames = [self.frames[position] for position in self._objects["frame"][chosen].tolist()]
        return pixels.crops_of(frames, self._objects["box"][chosen], size, self.device, library)

    def json_lines(self) -> list[bytes]:
        records = object_records(self._objects, slice(None))
        return [
            frame_line(frame, records[rows], events) for frame, rows, events in self._by_frame()
        ]

    def by_source(self) -> dict[str, Batch]:
        """The part of this batch that belongs to each source, by its name."""
        positions = collections.defaultdict(list)
        for position, frame in enumerate(self.frames):
            positions[frame.source].append(position)
        parts = collections.defaultdict(Batch, {n: self._part(at) for n, at in positions.items()})
        for event in self.events:
            parts[event.source].events.append(event)
        for end in self.ended_tracks:
            parts[end.source].ended_tracks.append(end)
        for source, error in self.ended_sources.items():
            parts[source].ended_sources[source] = error
        return dict(parts)

    def in_pieces(self, most_frames: int) -> list[Batch]:
        """Shorter batches, in order. An event goes with its frame, or else with the last piece."""
        everything = range(len(self))
        starts = range(0, max(len(self), 1), most_frames)
        pieces = [self._part(everything[start : start + most_frames]) for start in starts]
        homes = {(frame.source, frame.index): piece for piece in pieces for frame in piece.frames}
        for event in self.events:
            homes.get((event.source, event.frame), pieces[-1]).events.append(event)
        for end in self.ended_tracks:
            homes.get((end.source, end.frame), pieces[-1]).ended_tracks.append(end)
        pieces[-1].ended_sources = self.ended_sources
        return pieces

    def parted(self, positions: Sequence[int]) -> tuple[Batch, Batch]:
        """These frames in this order, and the rest. What belongs to no frame goes first."""
        first = self._part(positions)
        rest = self._part(sorted(set(range(len(self))).difference(positions)))
        homes = {(frame.source, frame.index): rest for frame in rest.frames}
        for event in self.events:
            homes.get((event.source, event.frame), first).events.append(event)
        for end in self.ended_tracks:
            homes.get((end.source, end.frame), first).ended_tracks.append(end)
        unfinished = {source for source, _ in homes}
        for source, error in self.ended_sources.items():
            (rest if source in unfinished else first).ended_sources[source] = error
        return first, rest

    @classmethod
    def ending(cls, source: str, error: str | None = None) -> Batch:
        """The news that a source has ended, with no frame."""
        batch = cls()
        batch.ended_sources[source] = error
        return batch

    @classmethod
    def joined(cls, batches: Sequence[Batch]) -> Batch:
        firsts = itertools.accumulate(map(len, batches), initial=0)
        tables = [b.objects.with_frames(b.objects["frame"] + next(firsts)) for b in batches]
        whole = cls([frame for each in batches for frame in each.frames], Objects.joined(tables))
        for each in batches:
            whole.events += each.events
            whole.ended_tracks += each.ended_tracks
            whole.ended_sources |= each.ended_sources
        return whole

    def _part(self, positions: Sequence[int]) -> Batch:
        """These frames and their objects."""
        spans = [range(*self.offsets[at : at + 2].tolist()) for at in positions]
        objects = self._objects[np.array([row for span in spans for row in span], np.intp)]
        frames = np.array([index for index, span in enumerate(spans) for _ in span], np.intp)
        return Batch([self.frames[at] for at in positions], objects.with_frames(frames))

    def _by_frame(self) -> Iterator[tuple[Frame, slice, Sequence[Event]]]:
        events = collections.defaultdict(list)
        for event in self.events:
            events[event.source, event.frame].append(event)
        spans = itertools.starmap(slice, itertools.pairwise(self.offsets.tolist()))
        for frame, rows in zip(self.frames, spans, strict=True):
            yield frame, rows, events.get((frame.source, frame.index), ()) if events else ()


def compile_kernels() -> None:
    """So that a run's first batch does not wait for them."""
    Batch(objects=Objects(frame=[0])[[0]][:0])


@compiled()  # so as to keep the GIL, which NumPy would give up at every step
def _offsets(frames: Column, frame_count: int) -> Column:
    """The last falls short of the number of rows if they are out of order or out of range."""
    offsets, row = np.zeros(frame_count + 1, np.int64), 0
    for frame in range(frame_count):
        while row < len(frames) and frames[row] == frame:
            row += 1
        offsets[frame + 1] = row
    return offsets
