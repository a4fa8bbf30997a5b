"""The YOLO families that give one tensor, with a row or column for each grid cell."""

import math
from typing import Any, ClassVar

from numpy.typing import NDArray

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Stream
from cotenant.vision.heads.head import Head, Signature, grid_cells, grid_shape, to_pixels
from cotenant.vision.heads.rows import (
    BoxForm,
    are_finished,
    are_scores,
    box_form,
    ends_in_angles,
    is_dense,
    shows_objectness,
    starts_with_boxes,
)
from cotenant.vision.nms import Candidates
from cotenant.vision.preprocessing import Preprocessing, Size

_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
ULTRALYTICS = Preprocessing(resize="letterbox")
YOLOX = Preprocessing(color="bgr", pixel_range=255, resize="letterbox-top-left")
FEWEST_FINISHED_ROWS = 100  # that an end-to-end export is likely to have
_FEW_PHANTOMS = 4
_MANY_CELLS = 256  # fewer could as well be a number of classes


def strides_for(size: Size, cell_count: float) -> tuple[int, ...] | None:
    """The strides whose grids have `cell_count` cells in all."""
    for strides in _STRIDE_SETS:
        if cell_count == sum(math.prod(grid_shape(size, stride)) for stride in strides):
            return strides
    return None


def has_row_for_each_cell(signature: Signature) -> bool:
    size, rows = signature.input_size, signature.only_output[1]
    return bool(strides_for(size, rows) or strides_for(size, rows / 3))


def is_deepstream(signature: Signature) -> bool:
    """Its exports have the shape of a YOLO with one class, but give corners."""
    if signature.only_output[2:] != (6,) or not has_row_for_each_cell(signature):
        return False
    if (rows := signature.tried()) is not None and is_dense(rows[0]):
        return box_form(rows[0]) == "corners"
    return "input" in signature.input_names


def _decoded_output(signature: Signature) -> str | None:
    """Older YOLOv5 and YOLOv7 exports give their raw heads beside it."""
    names = [name for name, shape in signature.outputs.items() if len(shape) != 5]
    return names[0] if len(names) == 1 and len(signature.outputs[names[0]]) == 3 else None


class _Table(Head):
    """A row for each candidate: a box, perhaps objectness, and a score for each class."""

    preprocessing = ULTRALYTICS
    has_objectness: ClassVar[bool] = True
    is_transposed: ClassVar[bool] = False
    takes_offsets: ClassVar[bool] = False

    def __init__(self, signature: Signature) -> None:
        self._output = str(_decoded_output(signature))
        self.class_count = self._class_count(signature)
        self._form = self._box_form(signature)

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return _decoded_output(signature) is not None and cls._class_count(signature) > 0

    @classmethod
    def is_possible(cls, signature: Signature) -> bool:
        rows = cls._tried_rows(signature)
        if rows is None or not is_dense(rows):
            return True
        is_scored_so = not cls.has_objectness or shows_objectness(rows)
        return starts_with_boxes(rows) and not are_finished(rows) and is_scored_so

    def fault(self, signature: Signature) -> str | None:
        is_listing = signature.only_output[2:] == (6,) and not has_row_for_each_cell(signature)
        if is_listing and signature.chooses_boxes:
            return "its graph has already chosen its boxes, as those of the family end-to-end do"
        rows = self._tried_rows(signature)
        if rows is None:
            return None
        may_have_angles = not self.has_objectness and self.class_count != signature.name_count
        if not are_scores(rows[:, 4:]) or (may_have_angles and ends_in_angles(rows)):
            return (
                "what follows its boxes is not all scores from 0 to 1. It may give keypoints, "
                "masks, angles or logits"
            )
        is_raw = self._form == "offsets" and (rows[:, 2:4] < 0).any()
        return "its boxes are not in pixels" if is_raw and not self.takes_offsets else None

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        rows = outputs[self._output]
        rows = rows.transpose(0, 2, 1) if self.is_transposed else rows
        boxes, is_centred = rows[..., :4], self._form != "corners"
        if self._form == "fractions":  # as exports by way of TensorFlow give them
            boxes = to_pixels(boxes.copy(), size)
        if self.has_objectness:
            return Candidates(boxes, rows[..., 5:], rows[..., 4], is_centred=is_centred)
        return Candidates(boxes, rows[..., 4:], is_centred=is_centred)

    @classmethod
    def _shape(cls, signature: Signature) -> tuple[int, int]:
        _, first, second = signature.outputs[str(_decoded_output(signature))]
        return (second, first) if cls.is_transposed else (first, second)

    @classmethod
    def _class_count(cls, signature: Signature) -> int:
        return cls._shape(signature)[1] - 4 - cls.has_objectness

    @classmethod
    def _fits_grid(cls, signature: Signature, anchors: int = 1) -> bool:
        cell_count = cls._shape(signature)[0] / anchors
        return bool(strides_for(signature.input_size, cell_count)) and not is_deepstream(signature)

    @classmethod
    def _tried_rows(cls, signature: Signature) -> NDArray[Any] | None:
        tables = signature.tried(_decoded_output(signature))
        return None if tables is None else tables[0].T if cls.is_transposed else tables[0]

    @classmethod
    def _box_form(cls, signature: Signature) -> BoxForm | None:
        rows = cls._tried_rows(signature)
        return None if rows is None else box_form(rows)


class YoloV5(_Table):
    """[B, 3 * cells, 5 + classes]: centre and size in pixels, objectness, class scores."""

    family = "yolov5"

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return cls._fits_grid(signature, anchors=3)


class YoloV6(_Table):
    """As YOLOv5, with a row for each cell and an objectness that is always 1."""

    family = "yolov6"
    iou_threshold = 0.65

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        rows = cls._tried_rows(signature) if cls._fits_grid(signature) else None
        return rows is not None and box_form(rows) != "offsets" and bool((rows[:, 4] == 1).all())

    @classmethod
    def is_possible(cls, signature: Signature) -> bool:
        rows = cls._tried_rows(signature)
        return rows is None or bool((rows[:, 4] == 1).all())


class YoloV8(_Table):
    """[B, 4 + classes, cells]: centre and size in pixels, class scores. YOLO11 is the same."""

    family = "yolov8"
    iou_threshold = 0.7
    has_objectness, is_transposed = False, True

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        if not super().can_read(signature):
            return False
        cells, columns = cls._shape(signature)
        is_turned = columns > max(cells, _MANY_CELLS) and strides_for(signature.input_size, columns)
        return not is_turned or signature.name_count == cls._class_count(signature)

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        if not cls._fits_grid(signature):
            return False
        if signature.name_count == cls._class_count(signature):
            return True
        rows = cls._tried_rows(signature)  # a family with objectness may have been transposed
        if rows is None or rows.shape[1] == 5 or not is_dense(rows):
            return True
        is_another_task = ends_in_angles(rows) or not are_scores(rows[:, 4:])  # as `fault` will say
        return is_another_task or not shows_objectness(rows)

    def fault(self, signature: Signature) -> str | None:
        (cells, columns), rows = self._shape(signature), self._tried_rows(signature)
        is_listing = columns >= max(cells, FEWEST_FINISHED_ROWS) and not self._fits_grid(signature)
        if is_listing and self.class_count != signature.name_count:
            return "it seems to be exported end to end, and nothing tells what follows each class"
        if rows is not None and is_dense(rows) and rows.shape[1] > 5 and (rows[:, 4] == 1).all():
            return "its first class scores 1 everywhere, as the objectness of YOLOv6 does"
        return super().fault(signature)


class YoloV8Rows(YoloV8):
    """The same, transposed to [B, cells, 4 + classes]."""

    is_transposed = False

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        if not (super().can_read(signature) and cls._fits_grid(signature)):
            return False
        rows = cls._tried_rows(signature)
        return rows is None or not are_finished(rows)

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return signature.name_count == cls._class_count(signature)


class YoloX(_Table):
    """[B, cells, 5 + classes]: offsets within the cell, objectness, class scores.

    With `decode_in_inference`, it has a centre and a size in pixels in place of the offsets.
    """

    family = "yolox"
    preprocessing = YOLOX
    takes_offsets = True

    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        self._is_decoded = self._form not in ("offsets", None)
        self.assumption = "decoded in its graph" if self._is_decoded else ""

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return super().can_read(signature) and bool(
            strides_for(signature.input_size, cls._shape(signature)[0])
        )

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        if is_deepstream(signature) or signature.name_count == cls._class_count(signature) + 1:
            return False
        rows = cls._tried_rows(signature)
        if rows is None or box_form(rows) in ("offsets", None):
            return True
        is_named = signature.name_count == cls._class_count(signature)
        is_in_pixels = box_form(rows) != "fractions" and not YoloV6.is_likely(signature)
        return is_in_pixels and (is_named or shows_objectness(rows))

    def is_fed_rightly(self, signature: Signature) -> bool:
        count = self.phantoms(signature, YOLOX)
        return count <= _FEW_PHANTOMS or count <= 4 * self.phantoms(signature, ULTRALYTICS)

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        if self._is_decoded:
            return super().decode(outputs, size, stream)
        rows = outputs[self._output]
        cells = grid_cells(size, strides_for(size, rows.shape[1]), stream.device)
        return Candidates(rows[..., :4], rows[..., 5:], rows[..., 4], is_centred=True, cells=cells)
