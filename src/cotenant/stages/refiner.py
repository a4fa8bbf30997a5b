"""Repairs tracks with hindsight, which holds each source's results back until it has ended."""

import copy
import dataclasses
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.event import Event
from cotenant.data.figures import box_the_corners, carry_figures, move_figures
from cotenant.data.objects import NO_ROW, Column, Objects
from cotenant.data.reader import Reader
from cotenant.device.stream import CPU
from cotenant.errors import UsageError
from cotenant.runtime.stage import Stage
from cotenant.tracking.offline import refine
from cotenant.vision.picture import Picture

_FRAMES_PER_BATCH = 8  # a sink may decode each one's picture again
_IS_FILLED = "is filled"  # a column that does not leave this stage


class RefineStage(Stage):
    name = "refine"
    place = "gathered"
    reads, writes = ("track_id",), ()

    def accept(self, reader: Reader) -> None:
        if reader.is_live:
            raise UsageError("Refining waits for the end, which a live source lacks. Leave it off.")

    def process(self, batch: Batch) -> Iterator[Batch]:
        for frame in batch.frames:
            frame.picture = frame.origin = None
        # A filled box has no embedding, and a whole video's would take gigabytes.
        batch.objects = batch.objects.without("embedding")
        for source, part in batch.by_source().items():
            batch.state.setdefault(source, []).append(part)
            if part.ended_sources:
                yield from _refined(batch.state[source])


class _Replay:
    """Decodes a source once more, for a reader that asks for its pictures in order."""

    def __init__(self, reader: Reader) -> None:
        self._frames = copy.copy(reader).read(CPU.stream())  # a copy, since it notes its decoder
        self._next_index = 0
        self._lock = threading.Lock()

    def picture_at(self, frame_index: int) -> Picture | None:
        """None if it has gone by."""
        with self._lock:
            if frame_index < self._next_index:
                return None
            self._next_index = frame_index + 1
            return next((each.picture for each in self._frames if each.index == frame_index), None)


def _refined(parts: Sequence[Batch]) -> Iterator[Batch]:
    whole = Batch.joined(parts)
    if not whole.frames:
        yield whole
        return
    reader = whole.frames[0].reader
    replay = None if reader.is_paced else _Replay(reader).picture_at
    for frame in whole.frames:
        frame.replay = replay
    # Paths are repaired in the first frame's pixels, since the resolution may have changed.
    sizes = np.array([frame.size * 2 for frame in whole.frames], np.float32)
    scales = sizes / sizes[0] if sizes.all() else np.ones_like(sizes)
    _rescale(whole.objects, 1 / scales)
    _repair(whole)
    _rescale(whole.objects, scales)
    box_the_corners(whole.objects)
    _hide_filled(whole)
    yield from whole.in_pieces(_FRAMES_PER_BATCH)


def _rescale(objects: Objects, scales_of_frames: Column) -> None:
    scales = scales_of_frames[objects["frame"]]
    objects["box"] *= scales
    rows = np.flatnonzero((scales != 1).any(axis=1))
    move_figures(objects, rows, np.zeros((len(rows), 2)), scales[rows, :2])


def _repair(whole: Batch) -> None:
    """`whole` has all the frames of one source."""
    found, frames = whole.objects, whole.frames
    steps = np.diff([frame.index for frame in frames])
    # A long run of empty frames may have been left out.
    step = float(steps[steps <= 4 * np.median(steps)].mean()) if len(steps) else 1
    is_own_track = (found["track_id"] != NO_ROW) & (found["parent"] == NO_ROW)
    rows = np.flatnonzero(is_own_track)
    classes = np.unique(found["label"].astype(str), return_inverse=True)[1]
    columns = (each[rows] for each in (found["frame"], found["track_id"], found["box"], classes))
    tracks = refine(*columns, frame_rate=frames[0].reader.frame_rate / step)

    untracked, count = np.flatnonzero(~is_own_track), len(tracks.track_ids)
    objects = found[np.concatenate([rows[tracks.source_rows], untracked])]
    new_ids = dict(
        zip(objects["track_id"][:count].tolist(), tracks.track_ids.tolist(), strict=True)
    )
    # A figure that was seen stays where it was seen. Any other goes with its box.
    is_predicted = np.array([frame.is_predicted for frame in frames])[tracks.frame_indices]
    unseen = np.flatnonzero(tracks.is_filled | is_predicted)
    carry_figures(objects, unseen, tracks.boxes[unseen])
    objects["box"][:count], objects["track_id"][:count] = tracks.boxes, tracks.track_ids
    positions = np.concatenate([tracks.frame_indices, found["frame"][untracked]])
    objects[_IS_FILLED] = np.concatenate([tracks.is_filled, np.zeros(len(untracked), bool)])
    whole.objects = objects.with_frames(positions)

    def renamed(event: Event) -> Event:
        return dataclasses.replace(event, id=new_ids.get(event.id, event.id))

    whole.events = list(map(renamed, whole.events))
    # A joined track ends with the last of its pieces.
    whole.ended_tracks = list({end.id: end for end in map(renamed, whole.ended_tracks)}.values())


def _hide_filled(whole: Batch) -> None:
    """A gap may be longer than `Redact` holds its cover, and it is now known who was in it."""
    filled = whole.objects[whole.objects[_IS_FILLED]]
    whole.objects = whole.objects.without(_IS_FILLED)
    columns = (filled[name].tolist() for name in ("frame", "label", "box"))
    for position, label, box in zip(*columns, strict=True):
        frame = whole.frames[position]
        frame.edits += tuple(each.over(box) for each in frame.hidings if label in each.labels)
