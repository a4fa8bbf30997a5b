"""Exports whose graph has already decoded the boxes, and chosen a class for each."""

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Stream
from cotenant.vision.heads.detr import UltralyticsRtDetr
from cotenant.vision.heads.head import Head, Signature, to_pixels
from cotenant.vision.heads.rows import box_form, is_dense
from cotenant.vision.heads.yolo import ULTRALYTICS, YOLOX, has_row_for_each_cell, is_deepstream
from cotenant.vision.nms import NO_SUPPRESSION, Candidates
from cotenant.vision.preprocessing import Preprocessing, Size

_USUAL_ROWS = 300


def _has_six_columns(signature: Signature) -> bool:
    return signature.only_output[2:] == (6,)


class EndToEnd(Head):
    """[B, N, 6]: corners in pixels, score, class."""

    family = "end-to-end"
    preprocessing = ULTRALYTICS
    iou_threshold = NO_SUPPRESSION

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return _has_six_columns(signature) and (
            signature.only_output[1] == _USUAL_ROWS or not has_row_for_each_cell(signature)
        )

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        is_ultralytics = bool({"end2end", "names"} & signature.metadata.keys())
        return is_ultralytics and not UltralyticsRtDetr.is_likely(signature)

    def fault(self, signature: Signature) -> str | None:
        if not _has_six_columns(signature) or (tables := signature.tried()) is None:
            return None
        is_grid = is_dense(tables[0]) and not EndToEnd.can_read(signature)
        if is_grid and box_form(tables[0]) != "corners":
            return "its boxes are not two corners"
        rows = tables[0, (tables[0, :, :4] > 0).any(axis=1)]
        has_a_box = (rows[:, 2:4] >= rows[:, :2]).all(axis=1) & (rows[:, 2:4] > 0).all(axis=1)
        is_sound = not len(rows) or (has_a_box.any() and rows[:, 4].max() <= 1.01)
        return None if is_sound else "its rows are not two corners, a score from 0 to 1 and a class"

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        (rows,) = outputs.values()
        return Candidates(rows[..., :4], rows[..., 4:5], class_ids=rows[..., 5])


class EndToEndOfAnyLength(EndToEnd):
    """Only for a model that is said to be one, since its rows may be as many as its cells."""

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return _has_six_columns(signature)

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return False


class DeepStreamYolo(EndToEnd):
    """The same columns, but a row for each cell, and so not yet suppressed."""

    family = "deepstream-yolo"
    iou_threshold = Head.iou_threshold

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return _has_six_columns(signature)

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return is_deepstream(signature)

    @classmethod
    def is_possible(cls, signature: Signature) -> bool:
        return signature.only_output[1] != _USUAL_ROWS


class YoloV7EndToEnd(EndToEnd):
    """[N, 7] for the whole batch: picture, corners in pixels, class, score."""

    family = "yolov7"

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        if signature.only_output[1:] != (7,):
            return False
        rows = signature.tried()  # a classifier of seven classes has this shape too
        return rows is None or not (rows[:, [0, 5]] % 1).any()

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return True

    def batched(self, outputs: Tensors, count: int, stream: Stream) -> Tensors:
        """Each picture gets every row, with no score for those of the others."""
        (found,) = outputs.values()
        rows = stream.empty((count, len(found), 6), found.dtype)
        rows[..., :4] = found[:, 1:5]
        rows[..., 4] = found[:, 6] * (found[:, 0] == stream.xp.arange(count)[:, None])
        rows[..., 5] = found[:, 5]
        return {"rows": rows}


class YoloLayerPlugin(Head):
    """From tensorrt_demos: flat rows of corner and size from 0 to 1, objectness, class, score."""

    family = "tensorrt-demos"
    preprocessing = Preprocessing()

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        shape = signature.only_output
        return shape[2:] == (1, 1) and shape[1] % 7 == 0

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return "detections" in signature.outputs

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        (flat,) = outputs.values()
        rows = flat.reshape(len(flat), -1, 7)
        boxes = stream.xp.concatenate([rows[..., :2], rows[..., :2] + rows[..., 2:4]], axis=-1)
        return Candidates(to_pixels(boxes, size), rows[..., 6:], rows[..., 4], rows[..., 5])


def _columns(signature: Signature) -> tuple[str, ...]:
    """The names of the boxes, the scores, the classes and then any others; or none."""
    shapes = signature.outputs
    boxes = [name for name, shape in shapes.items() if shape[2:] == (4,)]
    if len(boxes) != 1:
        return ()
    pair = [name for name, shape in shapes.items() if shape == shapes[boxes[0]][:2]]
    scores = [name for name in pair if name not in signature.integer_outputs]
    if len(scores) > 1:
        scores = [name for name in scores if "score" in name]
    if len(pair) != 2 or len(scores) != 1:
        return ()
    return tuple(dict.fromkeys([*boxes, *scores, *pair, *shapes]))


class RtDetr(Head):
    """Corners [B, N, 4] in pixels, scores [B, N] and classes [B, N]. D-FINE is the same."""

    family = "rt-detr"
    preprocessing = Preprocessing()
    score_threshold = 0.5
    iou_threshold = NO_SUPPRESSION

    def __init__(self, signature: Signature) -> None:
        self._names = _columns(signature)

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return len(_columns(signature)) == 3

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return "orig_target_sizes" in signature.input_names

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        boxes, scores, classes = (outputs[name] for name in self._names)
        return Candidates(boxes, scores[..., None], class_ids=classes)


class EfficientNms(Head):
    """Corners [B, N, 4] in pixels, scores and classes [B, N], and how many are in use [B, 1]."""

    family = "efficient-nms"
    preprocessing = ULTRALYTICS
    iou_threshold = NO_SUPPRESSION

    def __init__(self, signature: Signature) -> None:
        self._names = _columns(signature)

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        names = _columns(signature)
        return len(names) == 4 and signature.outputs[names[3]][1:] in ((), (1,))

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return not YoloXNms.is_likely(signature)

    def is_fed_rightly(self, signature: Signature) -> bool:
        return bool(signature.name_count or self.phantoms(signature, YOLOX))

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        boxes, scores, classes, counts = (outputs[name] for name in self._names)
        is_used = stream.xp.arange(scores.shape[1]) < counts.reshape(-1, 1)
        return Candidates(boxes, (scores * is_used)[..., None], class_ids=classes)


class YoloXNms(EfficientNms):
    family = "yolox"
    preprocessing = YOLOX

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return "Exp" in signature.operators  # for its sizes; YOLOv5 and later have none

    def is_fed_rightly(self, signature: Signature) -> bool:
        return True
