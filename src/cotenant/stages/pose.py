"""`cotenant.Pose`."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from cotenant.data.batch import Batch
from cotenant.data.objects import keypoints_of
from cotenant.picture_models.crop_model import pictures_of
from cotenant.picture_models.pose_model import PoseChoice, PoseModel
from cotenant.runtime.stage import PICTURE, Plan, Setup, Stage, StageModel

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Pose(PoseChoice, Stage):
    """Gives each object keypoints, by a top-down model with heat maps or SimCC."""

    classes: Sequence[str | int] | None = None  # the objects to run on; None is all

    name = "pose"
    reads, writes = (PICTURE,), ("keypoints",)

    def open(self, setup: Setup) -> Stage:
        stage = copy.copy(self)
        stage._load(setup)
        return stage

    def loaded_models(self) -> Sequence[StageModel]:
        return (self._poses.model,)

    def prepare(self, plan: Plan) -> None:
        self._poses.prepare(plan)

    def process(self, batch: Batch) -> None:
        objects, count = batch.objects, self._poses.point_count
        rows, keypoints = objects.rows_labelled(self._labels), keypoints_of(objects, count)
        if len(rows):
            corners = objects["corners"][rows] if "corners" in objects else None
            places = *pictures_of(batch, rows), objects["box"][rows], corners
            keypoints[rows, :count] = self._poses.keypoints(*places)
            keypoints[rows, count:] = float("nan")  # an earlier model may have had more
        objects["keypoints"] = keypoints

    def _load(self, setup: Setup) -> None:
        self._labels, self._poses = setup.labels_of(self.classes), PoseModel(self, setup)
        log.info("Stage 'pose' is %s.", self._poses)
