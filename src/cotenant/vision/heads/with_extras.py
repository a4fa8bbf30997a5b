"""A YOLO that gives keypoints, masks or turned boxes, read as a plain detector and the rest."""

import dataclasses

import numpy as np

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Stream
from cotenant.vision.heads.finished import EndToEnd
from cotenant.vision.heads.head import Head, Signature
from cotenant.vision.heads.rows import are_scores, follow_boxes, is_dense
from cotenant.vision.heads.tasks import Extras
from cotenant.vision.nms import NO_SUPPRESSION, Candidates
from cotenant.vision.preprocessing import Size

_COLUMNS = {"pose": "keypoints", "segment": "polygons", "obb": "corners"}
_LARGEST_FRACTION = 2  # keypoints in pixels reach far beyond it


class TurnedEndToEnd(EndToEnd):
    """[B, N, 6] before the angle: centre and size in pixels, score, class."""

    def fault(self, signature: Signature) -> str | None:
        tables = signature.tried()
        is_sound = tables is None or (are_scores(tables[..., 4]) and not (tables[..., 5] % 1).any())
        return None if is_sound else "its rows are not a box, a score from 0 to 1 and a class"

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        return dataclasses.replace(super().decode(outputs, size, stream), is_centred=True)


class WithExtras(Head):
    def __init__(self, signature: Signature, extras: Extras, plain: Head) -> None:
        self._extras, self._plain = extras, plain
        self.family, self.assumption = plain.family, f"with {extras}"
        self.preprocessing, self.class_count = plain.preprocessing, plain.class_count
        self.figures = (_COLUMNS[extras.task],)
        # Boxes that fit their objects overlap less than upright ones, and so do their duplicates.
        is_tight = extras.task == "obb" and plain.iou_threshold != NO_SUPPRESSION
        self.iou_threshold = Head.iou_threshold if is_tight else plain.iou_threshold
        tried = signature.tried(extras.table)
        self._tried = None if tried is None else extras.split(tried)
        self._has_fractions = self._gives_fractions()

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return True

    def fault(self, signature: Signature) -> str | None:
        names = signature.name_count
        if None not in (names, self.class_count) and names != self.class_count:
            return f"with {self._extras} it would have {self.class_count} classes, not {names}"
        return self._plain.fault(self._extras.without(signature)) or self._fault_of_points()

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        extras = self._extras
        table, values = extras.split(outputs[extras.table])
        found = self._plain.decode({extras.table: table}, size, stream)
        if extras.task == "obb":
            return dataclasses.replace(found, angles=values[..., 0])
        if extras.task == "pose":
            return dataclasses.replace(found, keypoints=self._in_pixels(values, size))
        prototypes = outputs[str(extras.prototypes)]
        if extras.has_channels_last:
            prototypes = prototypes.transpose(0, 3, 1, 2)
        return dataclasses.replace(found, mask_weights=values, prototypes=prototypes)

    def _in_pixels(self, points: Array, size: Size) -> Array:
        if self._has_fractions:
            points = points.copy()
            points[..., 0] *= size[1]
            points[..., 1] *= size[0]
        return points

    def _gives_fractions(self) -> bool:
        """Exports by way of TensorFlow give keypoints from 0 to 1."""
        if self._extras.task != "pose" or self._tried is None:
            return False
        return bool(0 < abs(self._tried[1][..., :2]).max(initial=0) < _LARGEST_FRACTION)

    def _fault_of_points(self) -> str | None:
        if self._extras.task != "pose" or self._tried is None:
            return None
        table, points = self._tried[0][0], self._tried[1][0]
        rows = table.T if self._extras.is_transposed else table
        if not are_scores(points[..., 2:]):
            return "the scores of its keypoints are not from 0 to 1"
        is_grid = self.class_count is not None and is_dense(rows)
        if is_grid and not follow_boxes(points[..., :2].mean(axis=1, dtype=np.float64), rows):
            return "its keypoints are not places in the picture. They may be offsets from a cell"
        return None
