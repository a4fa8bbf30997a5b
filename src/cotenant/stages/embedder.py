"""Describes each object's appearance, for the tracker."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from cotenant.data.batch import Batch
from cotenant.errors import check_fraction
from cotenant.jit import compiled
from cotenant.picture_models.crop_model import CropChoice, CropModel
from cotenant.runtime.stage import Plan, Setup, Stage, StageModel
from cotenant.zoo import DEFAULT_EMBEDDER

log = logging.getLogger(__name__)

_USUAL_SIZE = (128, 64)


@dataclass
class Embedder(CropChoice):
    """A pipeline's appearance model, for when a path is not enough."""

    model: Any = DEFAULT_EMBEDDER
    _: KW_ONLY
    score_threshold: float = 0.3  # objects that score less are tracked by motion alone

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("score threshold", self.score_threshold)


class EmbedStage(Stage):
    """It passes over frames that have no picture, whose objects are tracked by motion alone."""

    name = "embed"
    writes = ("embedding",)
    batches_at_once = 2  # so that the GPU has the next crops while these vectors are fetched

    def __init__(self, choice: Embedder) -> None:
        self._choice = choice

    def open(self, setup: Setup) -> Stage:
        self._crops = CropModel(self._choice, setup, _USUAL_SIZE, "embedder")
        self._no_vectors = np.empty((0, self._crops.length), np.float32)
        log.info("Embedder %s.", self._crops)
        return self

    def loaded_models(self) -> Sequence[StageModel]:
        return (self._crops.model,)

    def prepare(self, plan: Plan) -> None:
        self._crops.prepare(plan)
        self.begin(Batch())  # compiles `_spread`

    def process(self, batch: Batch) -> None:
        """Nothing is left to do in order."""

    def begin(self, batch: Batch) -> None:
        objects, has_picture = batch.objects, [bool(frame.picture) for frame in batch.frames]
        rows = np.flatnonzero(objects["score"] >= self._choice.score_threshold)
        if not all(has_picture):
            rows = rows[np.array(has_picture)[objects["frame"][rows]]]
        vectors = self._crops.vectors(batch, rows) if len(rows) else self._no_vectors
        objects["embedding"] = _spread(np.asarray(vectors, np.float32), rows, len(objects))


@compiled(nogil=True)  # NumPy would queue for the GIL after each of two steps
def _spread(vectors: Any, rows: Any, row_count: int) -> Any:
    spread = np.zeros((row_count, vectors.shape[1]), np.float32)
    for index, row in enumerate(rows):
        for column, value in enumerate(vectors[index]):
            spread[row, column] = value
    return spread
