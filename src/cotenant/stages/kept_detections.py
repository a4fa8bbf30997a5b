"""Keeps each frame's detections for the stages after the tracker, which drops some of them."""

import itertools

from cotenant.data.batch import Batch
from cotenant.runtime.stage import DETECTIONS, Stage


class KeepDetectionsStage(Stage):
    name = "keep detections"
    writes = (DETECTIONS,)

    def process(self, batch: Batch) -> None:
        objects, spans = batch.objects.without("embedding"), itertools.pairwise(batch.offsets)
        for frame, (start, stop) in zip(batch.frames, spans, strict=True):
            frame.detections = objects[start:stop]
