"""`cotenant.Redact`."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.frame import Frame
from cotenant.data.objects import NO_ROW, Objects
from cotenant.data.reader import Reader
from cotenant.data.source import class_names
from cotenant.errors import UsageError, check_choice
from cotenant.runtime.stage import DETECTIONS, PICTURE, Setup, Stage, kept_labels, name_of
from cotenant.tracking.covers import NO_TRACK, Cover, Covers
from cotenant.vision.marks import Box, Hiding, Mark, as_colour, masked

RedactMode = Literal["blur", "fill"]

_FAINT_SCORE = 0.3  # an untracked box below it is hidden where it shows, but is not followed
_SEARCHED_SHARE = 0.8  # of a detection's box, within a track's


@dataclass
class Redact(Stage):
    """Hides the objects of these classes in every picture that leaves the pipeline."""

    name = "redact"
    may_read = (DETECTIONS,)
    writes = (PICTURE,)

    classes: Sequence[str | int]
    _: KW_ONLY
    mode: RedactMode = "blur"
    fill_color: Sequence[int] = (0, 0, 0)
    margin: float = 0.05  # added on every side, as a share of the box's shorter side
    hold_seconds: float = 0.5  # how long an object stays hidden after it was last found

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, get_args(RedactMode))
        if not class_names(self.classes):
            raise UsageError('Name the classes to hide, as in Redact(classes=["face"]).')
        for option, value in ("margin", self.margin), ("hold_seconds", self.hold_seconds):
            if not 0 <= value < math.inf:
                raise UsageError(f"{option} must be 0 or more, not {value}.")
        self._colour = as_colour(self.fill_color) if self.mode == "fill" else None
        self._setup: Setup
        self._labels: frozenset[str]
        self._parent_labels: frozenset[str]
        self._hiding: Hiding

    def open(self, setup: Setup) -> Stage:
        stage = copy.copy(self)
        stage._setup, stage._labels = setup, setup.labels_of(self.classes) or frozenset()
        stage._parent_labels = _searched_after_tracking(stage._labels, setup)
        stage._hiding = Hiding(stage._labels, self._colour, self.margin)
        return stage

    def accept(self, reader: Reader) -> None:
        """A class that every detector is told to drop would stay in view, so it is refused."""
        reported = self._setup.labels_for(reader)
        advice = "Add it to the `classes` of the pipeline or source, or to Detect's `keep`."
        if unseen := self._labels - reported:
            raise UsageError(
                f"Redact cannot hide {min(unseen)!r} in {reader.name}, since its detector is told "
                f"to drop it. {advice}"
            )
        if unseen := self._parent_labels - reported:
            raise UsageError(
                f"Redact cannot hide what is inside each {min(unseen)!r} in {reader.name}, since "
                f"its detector is told to drop that class. {advice}"
            )

    def process(self, batch: Batch) -> None:
        for position, frame in enumerate(batch.frames):
            objects = batch.objects[batch.offsets[position] : batch.offsets[position + 1]]
            state = batch.state[frame.source]
            frame.edits += tuple(self._marks(frame, objects, state))
            frame.hidings += (self._hiding,)
            # A car has its plate's text too, and keeps it while the plate is out of sight.
            parents = objects["parent"][objects.rows_labelled(self._labels)]
            owners = state.setdefault("owners", set(self._parent_labels))
            owners.update(objects["label"][parents[parents != NO_ROW]])
            frame.hidden_labels |= self._labels | owners

    def _marks(self, frame: Frame, objects: Objects, state: dict[str, Any]) -> Iterator[Mark]:
        hidden = objects[objects.rows_labelled(self._labels)]
        yield from self._over(hidden, frame)
        if frame.detections is None:  # with no tracker, each frame stands alone
            return
        found = frame.detections[frame.detections.rows_labelled(self._labels)]
        yield from self._over(found, frame)
        if not frame.is_predicted:
            state["unsearched"] = _untracked(frame.detections, objects, self._parent_labels)
        yield from map(self._hiding.over, state.get("unsearched", ()))
        if self.hold_seconds:
            covers = state.setdefault("covers", Covers(self.hold_seconds))
            seen = [*_covers(hidden, frame), *_covers(found, frame)]
            missed = covers.missed(seen, frame.time_seconds, was_searched=not frame.is_predicted)
            yield from map(self._hiding.over, missed)

    def _over(self, objects: Objects, frame: Frame) -> Iterator[Mark]:
        """A predicted mask is too rough to rely on."""
        masks = None if frame.is_predicted else objects.get("polygons")
        for row, box in enumerate(objects["box"].tolist()):
            if masks is None or masks[row] is None or not any(map(np.size, masks[row])):
                yield self._hiding.over(box)
            else:
                yield masked(
                    masks[row], self._colour, margin=math.ceil(self._hiding.margin_of(box))
                )


def check_redaction_comes_last(stages: Sequence[Stage]) -> None:
    """Of opened stages. What is found after the last `Redact` of its class would stay in view."""
    hidden: set[str] = set()
    finders: dict[str, Stage] = {}  # by label, the stages that no `Redact` has followed
    for stage in stages:
        if isinstance(stage, Redact):
            hidden |= stage._labels
            finders = {label: each for label, each in finders.items() if label not in stage._labels}
        finders |= dict.fromkeys(kept_labels(stage), stage)
    if exposed := sorted(hidden.intersection(finders)):
        raise UsageError(
            f"Redact cannot hide each {exposed[0]!r}, since the later stage "
            f"{name_of(finders[exposed[0]])!r} finds more of them. Put Redact after that stage."
        )


def _covers(objects: Objects, frame: Frame) -> Iterator[Cover]:
    ids = objects["track_id"].tolist() if "track_id" in objects else [NO_TRACK] * len(objects)
    for box, score, track_id in zip(objects["box"].tolist(), objects["score"], ids, strict=True):
        if track_id != NO_TRACK or score >= _FAINT_SCORE:
            yield Cover(box, track_id, frame.time_seconds)


def _searched_after_tracking(labels: frozenset[str], setup: Setup) -> frozenset[str]:
    """The labels of the objects in which these are looked for only once they are tracked."""
    parents: frozenset[str] = frozenset()
    for stage in reversed(setup.earlier):
        classes = getattr(stage, "classes", None)  # on any stage, the objects that it runs on
        is_late = stage.place != "before_tracker"
        if classes and is_late and not (labels | parents).isdisjoint(stage.adds_labels):
            parents |= setup.labels_of(classes) or frozenset()
    return parents


def _untracked(detections: Objects, tracked: Objects, labels: frozenset[str]) -> list[Box]:
    """The detections of these labels that lie in no track's box, so that nobody looked inside."""
    if not labels:
        return []
    boxes, tracks = (each["box"][each.rows_labelled(labels)] for each in (detections, tracked))
    starts = np.maximum(boxes[:, None, :2], tracks[:, :2])
    ends = np.minimum(boxes[:, None, 2:], tracks[:, 2:])
    shared = (ends - starts).clip(0).prod(axis=2).max(axis=1, initial=0)
    return boxes[shared < _SEARCHED_SHARE * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)].tolist()
