"""`cotenant.Detect`."""

import collections
import copy
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.event import Event
from cotenant.data.frame import Frame
from cotenant.data.objects import NO_ROW, Column, Objects
from cotenant.data.reader import Reader
from cotenant.errors import ModelError, UsageError
from cotenant.picture_models.crop_model import boxes_inside, pictures_of
from cotenant.picture_models.detector_model import Areas, Detector
from cotenant.picture_models.tiled_detector import detector_for
from cotenant.runtime.stage import PICTURE, Plan, Setup, Stage, StageModel
from cotenant.tracking.children import Family, places_in, without_repeats

_SMALLEST_SIDE = 4  # in pixels, of a crop that is worth a look
_CROPS_FOR_EACH_FRAME, _MOST_CROPS = 4, 32  # of the larger batch
# Each stage numbers its children in a range of its own, far above the tracker's ids.
_IDS_OF_A_STAGE = 10**9


@dataclass
class _Families:
    """What the stage keeps for one source."""

    new_ids: Iterator[int]
    by_track: dict[int, Family] = field(default_factory=lambda: collections.defaultdict(Family))


@dataclass
class Detect(Detector, Stage):
    """Finds more objects with another detector: inside earlier ones, or in the whole frame."""

    model: Any = field()
    _: KW_ONLY
    classes: Sequence[str | int] | None = None  # the objects to look inside; None is the frame
    keep: Sequence[str | int] | None = None  # of its own classes; None keeps all

    reads = (PICTURE,)
    batches_at_once = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.every_frames != 1:
            raise UsageError(
                "Detect has no every_frames of its own. Set the first detector's, with "
                "--detector-every-frames, which a second one of whole frames follows."
            )
        if self.tile_size and self.classes is not None:
            raise UsageError("Tiles are cut from whole frames. Give Detect tile_size or classes.")
        self.writes = ["landmarks", "keypoints", "corners", "polygons"]  # until it is opened
        # What is found in the whole frame is tracked like any other object.
        self.place = "before_tracker" if self.classes is None else "after_tracker"
        self.name = "detect more" if self.classes is None else "detect inside"
        self._setup: Setup
        self._example = Objects()
        self._parent_labels: frozenset[str] | None

    def open(self, setup: Setup) -> Stage:
        stage = copy.copy(self)
        stage._setup, stage._parent_labels = setup, setup.labels_of(self.classes)
        stage._load(setup)
        return stage

    def accept(self, reader: Reader) -> None:
        """A source that names its own classes may mean to leave this stage out."""
        parents = self._parent_labels if reader.settings.classes is None else None
        if parents and parents.isdisjoint(self._setup.labels_for(reader)):
            raise UsageError(
                f"Detect would find nothing in {reader.name}, since it looks inside each "
                f"{min(parents)!r}, which the detector is told to drop. Add that to the `classes` "
                "of the pipeline, or to the `keep` of the Detect that finds it."
            )

    def loaded_models(self) -> Sequence[StageModel]:
        return (self._detector.model,)

    def prepare(self, plan: Plan) -> None:
        if self._parent_labels is None:
            self._detector.prepare(plan)
            areas = None
        else:
            most = min(plan.frames_per_batch * _CROPS_FOR_EACH_FRAME, _MOST_CROPS)
            self._detector.prepare_for_areas(plan, (most, most // _CROPS_FOR_EACH_FRAME))
            areas = Areas(np.zeros(1, np.intp), np.array([[0, 0, 1, 1]], np.float32))
            _kept_once(Objects(), areas.pictures, areas.boxes)
        if plan.sample:  # this compiles kernels, and shows the shapes of the columns
            self._example = self._detector.detect(
                [plan.sample], self._rule, self.max_objects, areas
            )

    def begin(self, batch: Batch) -> None:
        if self._parent_labels is None:
            self._add_to_frames(batch)
        else:
            self._add_children(batch)
        # Later stages can rely on its columns, even in a batch in which it found nothing.
        batch.objects.add_blanks(self._example, self._detector.columns)

    def process(self, batch: Batch) -> None:
        """Give each child that `begin` has added its id."""
        objects = batch.objects
        if self._parent_labels is None or "track_id" not in objects:
            return
        rows = objects.rows_labelled(self._own_labels)
        rows = rows[(objects["parent"][rows] != NO_ROW) & (objects["track_id"][rows] == NO_ROW)]
        rows = rows[np.isin(objects["parent"][rows], objects.rows_labelled(self._parent_labels))]
        if len(rows):
            objects["track_id"][rows] = self._identify(batch, rows)

    def track_ended(self, batch: Batch, end: Event) -> None:
        """Its children end with it, so that later stages can forget them."""
        families = batch.state.get(end.source)
        if families and (family := families.by_track.pop(end.id, None)):
            for child in family.children:
                batch.ended_tracks.append(dataclasses.replace(end, id=child.id, label=child.label))

    def _load(self, setup: Setup) -> None:
        try:
            self._detector = detector = detector_for(self, setup)
            self._rule = detector.rule(self.keep, None, None)
        except (ModelError, UsageError) as error:  # their advice names the first detector's options
            advice = str(error).replace("--detector-", "--detect-").replace("Detector(", "Detect(")
            raise type(error)(advice) from error
        self.adds_labels, self.adds_landmarks = detector.labels, detector.head.landmark_count
        self.writes, self._own_labels = detector.columns, frozenset(detector.labels)
        self._id_range = 1 + sum(isinstance(s, Detect) and bool(s.classes) for s in setup.earlier)

    def _add_to_frames(self, batch: Batch) -> None:
        positions = [at for at, frame in enumerate(batch.frames) if not frame.is_predicted]
        if positions:
            pictures = [batch.frames[position].read_picture() for position in positions]
            found = self._detector.detect(pictures, self._rule, self.max_objects)
            found = found.with_frames(np.array(positions)[found["frame"]])
            batch.add_objects(**{name: found[name] for name in found if name != "parent"})

    def _add_children(self, batch: Batch) -> None:
        objects = batch.objects
        rows = objects.rows_labelled(self._parent_labels)
        boxes = boxes_inside(batch, rows)
        is_large = (boxes[:, 2:] - boxes[:, :2] >= _SMALLEST_SIDE).all(axis=1)
        rows, boxes = rows[is_large], boxes[is_large]
        if not len(rows):
            return
        pictures, indices = pictures_of(batch, rows)
        found = self._detector.detect(pictures, self._rule, self.max_objects, Areas(indices, boxes))
        found = _kept_once(found, indices, boxes)
        parents = rows[found["frame"]]
        columns = {name: found[name] for name in found if name not in ("frame", "parent")}
        if "track_id" in objects:
            columns["track_id"] = np.full(len(found), NO_ROW)
        batch.add_objects(parent=parents, **columns)

    def _identify(self, batch: Batch, rows: Column) -> Column:
        """The id of each child. Those of one parent are in a row."""
        objects, parents, ids = batch.objects, batch.objects["parent"][rows], []
        places = places_in(objects["box"][parents], objects["box"][rows]).tolist()
        owners = zip(*(objects[n][parents].tolist() for n in ("frame", "track_id")), strict=True)
        children = zip(owners, objects["label"][rows].tolist(), places, strict=True)
        for (position, track_id), siblings in itertools.groupby(children, lambda each: each[0]):
            seen = [(label, place) for _, label, place in siblings]
            if track_id == NO_ROW:
                ids += [NO_ROW] * len(seen)
            else:
                families = self._families_of(batch, batch.frames[position])
                ids += families.by_track[track_id].identify(seen, families.new_ids)
        return np.array(ids, np.int64)

    def _families_of(self, batch: Batch, frame: Frame) -> _Families:
        if not batch.state.get(frame.source):
            first_id = self._id_range * _IDS_OF_A_STAGE + frame.reader.start.track_id
            batch.state[frame.source] = _Families(itertools.count(first_id))
        return batch.state[frame.source]


def _kept_once(found: Objects, pictures: Column, parent_boxes: Column) -> Objects:
    """The "frame" of a found object is the index of its parent's picture and box."""
    parents = found["frame"]
    about = found["class_id"], found["box"], parents, parent_boxes[parents]
    return found[without_repeats(pictures[parents], *about, "corners" in found)]
