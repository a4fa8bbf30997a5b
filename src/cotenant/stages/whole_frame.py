"""Makes each frame one object, for a pipeline that has no detector."""

from cotenant.data.batch import Batch
from cotenant.runtime.stage import Stage

_LABEL = "frame"


class WholeFrameStage(Stage):
    """It passes over the sources that bring their own detections."""

    name = "whole frame"
    writes = ()
    adds_labels = (_LABEL,)

    def process(self, batch: Batch) -> None:
        frames = batch.frames
        positions = [at for at, frame in enumerate(frames) if frame.reader.detections is None]
        boxes = [(0, 0, *frames[at].size) for at in positions]
        batch.add_objects(frame=positions, box=boxes, label=_LABEL, class_id=0)
