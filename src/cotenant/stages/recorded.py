"""Detections that were made elsewhere, in place of a detector's."""

from collections.abc import Sequence

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.reader import Reader
from cotenant.errors import SourceError
from cotenant.runtime.stage import Stage


class RecordedStage(Stage):
    """A MOT file has no classes, so its objects take the one class named, or "object"."""

    name = "detections"
    writes = ()

    def __init__(self, classes: Sequence[str | int] | None) -> None:
        self._classes = classes
        self.adds_labels = (_label(classes),)

    def accept(self, reader: Reader) -> None:
        if reader.detections is None:
            return
        if (label := self._label_for(reader)) not in self.adds_labels:
            self.adds_labels = (*self.adds_labels, label)
        last = reader.detections.frame_count
        if reader.frame_count and last > reader.frame_count:
            raise SourceError(
                f"{reader.settings.detections} has detections up to frame {last}, but "
                f"{reader.name} has {reader.frame_count} frames. Name the video that they are of."
            )

    def process(self, batch: Batch) -> None:
        parts = []
        for position, frame in enumerate(batch.frames):
            if not frame.is_predicted and (detections := frame.reader.detections):
                boxes, scores = detections.at(frame.index)
                if (least := frame.reader.settings.score_threshold) is not None:
                    boxes, scores = boxes[scores >= least], scores[scores >= least]
                parts.append((position, self._label_for(frame.reader), boxes, scores))
        if parts:
            positions, labels, boxes_by_frame, scores_by_frame = zip(*parts, strict=True)
            counts = list(map(len, scores_by_frame))
            batch.add_objects(
                frame=np.repeat(positions, counts),
                box=np.concatenate(boxes_by_frame),
                score=np.concatenate(scores_by_frame),
                label=np.repeat(np.array(labels, object), counts),
                class_id=0,
            )

    def _label_for(self, reader: Reader) -> str:
        return _label(reader.settings.classes or self._classes)


def _label(classes: Sequence[str | int] | None) -> str:
    return str(classes[0]) if classes and len(classes) == 1 else "object"
