"""`cotenant.Text`."""

import collections
import copy
import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.event import Event
from cotenant.data.objects import NO_ROW, Column, attribute_column
from cotenant.errors import UsageError
from cotenant.picture_models.crop_model import boxes_inside, pictures_of
from cotenant.picture_models.text_model import TextChoice, TextModel
from cotenant.runtime.stage import PICTURE, Plan, Setup, Stage, StageModel
from cotenant.tracking.votes import View, Vote
from cotenant.vision.ctc import Reading

log = logging.getLogger(__name__)

_LARGEST_BATCH = 32  # most frames of a track are not read, so a batch has few crops
_EDGE_PIXELS = 2
_LEGIBLE_PIXELS = 16  # the height of a box


@dataclass
class _Memory:
    """What the stage keeps for one source, by track id."""

    votes: dict[int, Vote] = field(default_factory=lambda: collections.defaultdict(Vote))
    # For a parent, the reading of each child that it has had, and the scores summed over frames.
    heard: dict[int, dict[int, tuple[float, Any]]] = field(default_factory=dict)


@dataclass(kw_only=True)
class Text(TextChoice, Stage):
    """Reads the text of each object with a CTC model, as {"label": ..., "score": ...}."""

    name: str = "text"  # of the attribute
    classes: Sequence[str | int] | None = None  # the objects to read; None is all
    vote: bool = True  # over each track; without it, every frame is read by itself

    reads = (PICTURE,)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.writes = (attribute_column(self.name),)
        self._labels: frozenset[str] | None
        self._reader: TextModel

    def open(self, setup: Setup) -> Stage:
        if setup.is_written(attribute_column(self.name)):
            raise UsageError(f"The name {self.name!r} is taken. Give the stage another.")
        stage = copy.copy(self)
        stage._labels, stage._reader = setup.labels_of(self.classes), TextModel(self, setup)
        log.info("Stage %r is %s.", self.name, stage._reader)
        return stage

    def loaded_models(self) -> Sequence[StageModel]:
        return (self._reader.model,)

    def prepare(self, plan: Plan) -> None:
        most = min(4 * plan.frames_per_batch, _LARGEST_BATCH)
        self._reader.prepare(plan, (most, most // 4))

    def process(self, batch: Batch) -> None:
        objects = batch.objects
        rows, values = objects.rows_labelled(self._labels), [None] * len(objects)
        track_ids = objects.get("track_id")
        is_voting = np.zeros(len(rows), bool)
        if self.vote and track_ids is not None:
            is_voting = track_ids[rows] != NO_ROW
        self._read_each(batch, rows[~is_voting], values)
        self._read_tracks(batch, rows[is_voting], values)
        if track_ids is not None:
            self._tell_parents(batch, values)
        objects[attribute_column(self.name)] = np.fromiter(values, object, len(values))

    def track_ended(self, batch: Batch, end: Event) -> None:
        if memory := batch.state.get(end.source):
            memory.votes.pop(end.id, None)
            memory.heard.pop(end.id, None)

    def _read(self, batch: Batch, rows: Column) -> list[Reading]:
        if not len(rows):
            return []
        corners = batch.objects["corners"][rows] if "corners" in batch.objects else None
        return self._reader.read(*pictures_of(batch, rows), boxes_inside(batch, rows), corners)

    def _read_each(self, batch: Batch, rows: Column, values: list[Any]) -> None:
        for row, reading in zip(rows.tolist(), self._read(batch, rows), strict=True):
            values[row] = {"label": reading.text, "score": round(reading.score, 4)}

    def _read_tracks(self, batch: Batch, rows: Column, values: list[Any]) -> None:
        """Each round reads the next set of every track, so no result depends on the batching."""
        waiting = _views_by_vote(batch, rows) if len(rows) else {}
        while waiting:
            due: list[tuple[Vote, View]] = []
            for vote, views in waiting.items():
                while views and not vote.wants(views[0]):
                    values[views.popleft().row] = vote.value
                due += [(vote, views.popleft()) for _ in range(min(vote.owed, len(views)))]
            readings = self._read(batch, np.array([view.row for _, view in due], np.intp))
            for (vote, view), reading in zip(due, readings, strict=True):
                vote.add(view, *reading)
                values[view.row] = vote.value
            waiting = {vote: views for vote, views in waiting.items() if views}

    def _tell_parents(self, batch: Batch, values: list[Any]) -> None:
        """A tracked parent carries its best child's reading, and so then do its events."""
        columns = (batch.objects[name].tolist() for name in ("frame", "parent", "track_id"))
        positions, parents, track_ids = columns
        memories = _memories(batch)
        rows = range(len(values))
        for position, in_frame in itertools.groupby(rows, positions.__getitem__):
            heard = memories[position].heard
            for row in reversed(list(in_frame)):  # a child comes after its parent
                if values[row] is None and (children := heard.get(track_ids[row])):
                    values[row] = max(children.values(), key=lambda each: each[0])[1]
                value, parent = values[row], parents[row]
                if value and value["label"] and parent != NO_ROW and track_ids[parent] != NO_ROW:
                    children = heard.setdefault(track_ids[parent], {})
                    total, _ = children.get(track_ids[row], (0.0, None))
                    children[track_ids[row]] = total + value["score"], value


def _memories(batch: Batch) -> list[_Memory]:
    """That of each frame's source."""
    sources = [frame.source for frame in batch.frames]
    for source in set(sources).difference(batch.state):
        batch.state[source] = _Memory()
    return [batch.state[source] for source in sources]


def _views_by_vote(batch: Batch, rows: Column) -> dict[Vote, collections.deque[View]]:
    views: dict[Vote, collections.deque[View]] = collections.defaultdict(collections.deque)
    columns = (batch.objects[name][rows].tolist() for name in ("frame", "track_id", "box"))
    memories = _memories(batch)
    for row, position, track_id, (x1, y1, x2, y2) in zip(rows.tolist(), *columns, strict=True):
        frame = batch.frames[position]
        width, height = frame.size
        is_cut_off = min(x1, y1, width - x2, height - y2) < _EDGE_PIXELS
        view = View(
            row, frame.index, (x2 - x1) * (y2 - y1), is_cut_off or y2 - y1 < _LEGIBLE_PIXELS
        )
        views[memories[position].votes[track_id]].append(view)
    return views
