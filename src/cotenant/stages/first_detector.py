"""Finds the objects of whole frames with a detector."""

import dataclasses
import functools
import math
import weakref
from collections.abc import Sequence

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.objects import Objects
from cotenant.data.reader import Reader
from cotenant.picture_models.detector_model import Detector, Rule
from cotenant.picture_models.tiled_detector import detector_for
from cotenant.runtime.stage import Plan, Setup, Stage, StageModel
from cotenant.tracking.checks import MAX_DETECTIONS


class DetectStage(Stage):
    name = "detect"
    reads = ()
    writes: Sequence[str] = ("landmarks", "keypoints", "corners", "polygons")  # until it is opened

    def __init__(
        self,
        choice: Detector,
        classes: tuple[str | int, ...] | None,
        tracker_min_score: float | None,
    ) -> None:
        self._choice, self._classes, self._tracker_min_score = choice, classes, tracker_min_score

    def open(self, setup: Setup) -> Stage:
        self._detector = detector = detector_for(self._choice, setup)
        self.adds_labels, self.adds_landmarks = detector.labels, detector.head.landmark_count
        self.writes = detector.columns
        # Tracing masks takes the host about as long as finding them takes a fast card.
        self.batches_at_once = 3 if "polygons" in detector.columns else 1
        self._rule_for = functools.cache(detector.rule)  # since it may list 10,000 classes
        self._rule = self._rule_for(self._classes, None, self._tracker_min_score)
        self._rules: weakref.WeakKeyDictionary[Reader, Rule] = weakref.WeakKeyDictionary()
        return self

    def loaded_models(self) -> Sequence[StageModel]:
        return (self._detector.model,)

    def accept(self, reader: Reader, *, is_tracked: bool = True) -> None:
        """A tracker makes use of faint boxes, which would be noise in any other result."""
        own, usual = reader.settings, self._tracker_min_score if is_tracked else None
        if own.detections is None:
            classes = self._classes if own.classes is None else tuple(own.classes)
            self._rules[reader] = self._rule_for(classes, own.score_threshold, usual)

    def prepare(self, plan: Plan) -> None:
        if (period := self._choice.every_frames) > 1:
            due = math.ceil(plan.frames_per_batch / period)
            plan = dataclasses.replace(plan, frames_per_batch=due, batches_vary=True)
        self._detector.prepare(plan)
        if plan.sample:
            self._detector.detect(
                [plan.sample], self._rule, self._choice.max_objects
            )  # compiles kernels

    def process(self, batch: Batch) -> None:
        """Nothing is left to do in order."""

    def begin(self, batch: Batch) -> None:
        rules = [None if f.is_predicted else self._rules.get(f.reader) for f in batch.frames]
        distinct = set(filter(None, rules))
        if not distinct:
            return
        positions = [position for position, rule in enumerate(rules) if rule]
        pictures = [batch.frames[position].read_picture() for position in positions]
        limit = self._choice.max_objects
        if len(distinct) == 1:
            found = self._detector.detect(pictures, distinct.pop(), limit)
        else:  # a box competes only within its class, so each source can take its own afterwards
            classes, thresholds = zip(*distinct, strict=True)
            widest = Rule(frozenset().union(*classes), min(thresholds))
            found = self._detector.detect(pictures, widest, limit and MAX_DETECTIONS)
            found = found[_rows_kept(found, list(filter(None, rules)), limit or MAX_DETECTIONS)]
        if len(positions) < len(batch):
            found = found.with_frames(np.array(positions)[found["frame"]])
        batch.objects = found


def _rows_kept(found: Objects, rules: Sequence[Rule], limit: int) -> list[int]:
    """`rules` has one for each frame, whose rows are in order of score."""
    rows, counts = [], [0] * len(rules)
    columns = (found[name].tolist() for name in ("frame", "class_id", "score"))
    for row, (frame, class_id, score) in enumerate(zip(*columns, strict=True)):
        classes, score_threshold = rules[frame]
        if class_id in classes and score >= score_threshold and counts[frame] < limit:
            counts[frame] += 1
            rows.append(row)
    return rows
