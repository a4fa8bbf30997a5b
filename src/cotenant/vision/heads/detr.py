"""Detectors that give a fixed set of queries, and need no suppression."""

import math
from typing import Any, ClassVar

from numpy.typing import NDArray

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Stream
from cotenant.vision.heads.head import Head, Signature, corners, sigmoid, to_pixels
from cotenant.vision.heads.rows import are_scores, is_dense
from cotenant.vision.labels import literal
from cotenant.vision.nms import NO_SUPPRESSION, Candidates
from cotenant.vision.preprocessing import IMAGENET, Preprocessing, Size

# Frames stretch to the nearest, so that few engines serve any mix of sources.
_ASPECTS = (16 / 9, 4 / 3, 1, 3 / 4, 9 / 16)
_QUERY_COUNTS = range(100, 1001, 50)
_MOST_QUERIES = 2000  # more rows are the cells of a grid, which need suppression
_LARGEST_FRACTION = 2


def _logits_and_boxes(signature: Signature) -> tuple[str, str] | None:
    shapes = {name: shape for name, shape in signature.outputs.items() if len(shape) == 3}
    boxes = [name for name, shape in shapes.items() if shape[2] == 4]
    if len(boxes) > 1:  # three classes and the background also make four
        boxes = [name for name in boxes if "box" in name or name == "dets"]
    if len(boxes) != 1:
        return None
    logits = [n for n, s in shapes.items() if n != boxes[0] and s[1] == shapes[boxes[0]][1]]
    if len(logits) > 1:  # hidden states may be exported too
        logits = [name for name in logits if "logits" in name]
    return (logits[0], boxes[0]) if len(logits) == 1 else None


def _fault_of_boxes(boxes: NDArray[Any]) -> str | None:
    """Every query of a DETR gives a box, whatever the picture."""
    are_corners = is_dense(boxes) and (boxes[:, 2:] > boxes[:, :2]).all()
    if are_corners or abs(boxes).max(initial=0) > _LARGEST_FRACTION:
        return "its boxes are not a centre and a size from 0 to 1"
    return None


class Detr(Head):
    """Logits [B, queries, classes + 1] and boxes [B, queries, 4] as centre and size from 0 to 1."""

    family = "detr"
    preprocessing = IMAGENET
    score_floor: ClassVar[float] = 0.8  # its softmax scores false boxes high
    iou_threshold = NO_SUPPRESSION

    def __init__(self, signature: Signature) -> None:
        names = _logits_and_boxes(signature)
        assert names
        self._logits, self._boxes = names
        self.class_count = signature.outputs[self._logits][2] - 1
        self._short_side: int = literal(signature.metadata, "shortest_edge") or 800
        self._long_side: int = literal(signature.metadata, "longest_edge") or 1333

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        names = _logits_and_boxes(signature)
        return names is not None and signature.outputs[names[1]][1] <= _MOST_QUERIES

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        # Its descendants have the same layout with 300 queries, and score by sigmoid.
        shapes = signature.outputs
        return "dets" not in shapes and any(shape[1:] == (100, 4) for shape in shapes.values())

    def fault(self, signature: Signature) -> str | None:
        boxes, logits = signature.tried(self._boxes), signature.tried(self._logits)
        if boxes is None or logits is None or not is_dense(boxes[0]):
            return None
        if are_scores(logits):
            return "it gives scores from 0 to 1 where logits should be"
        return _fault_of_boxes(boxes[0])

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        boxes = outputs[self._boxes]
        boxes = to_pixels(corners(boxes[..., :2], boxes[..., 2:], stream), size)
        return Candidates(boxes, self._scores(outputs[self._logits], stream))

    def size_for(self, width: int, height: int) -> Size:
        aspect = min(_ASPECTS, key=lambda each: abs(math.log(each * height / width)))
        ratio = max(aspect, 1 / aspect)
        short = min(self._short_side, round(self._long_side / ratio))
        long = min(self._long_side, int(short * ratio))
        return (short, long) if aspect >= 1 else (long, short)

    def _scores(self, logits: Array, stream: Stream) -> Array:
        odds = stream.xp.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds[..., :-1] / odds.sum(axis=-1, keepdims=True)


class RfDetr(Detr):
    """As DETR, but each class is scored alone. A slot for the background never scores high."""

    score_threshold = 0.5
    score_floor = 0.0
    family = "rf-detr"

    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        self.class_count = signature.outputs[self._logits][2]

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return "dets" in signature.outputs

    def _scores(self, logits: Array, stream: Stream) -> Array:
        return sigmoid(logits, stream)


class RtDetrLogits(RfDetr):
    """RT-DETR and D-FINE with no post-processing in the graph, as transformers exports them."""

    family = "rt-detr"
    preprocessing = Preprocessing()

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return False


class UltralyticsRtDetr(Head):
    """[B, queries, 6]: centre and size from 0 to 1, score, class. Or 4 + classes, with scores."""

    family = "rt-detr"
    preprocessing = Preprocessing()
    iou_threshold = NO_SUPPRESSION

    def __init__(self, signature: Signature) -> None:
        columns = signature.only_output[2]
        self.class_count = None if columns == 6 else columns - 4

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        shape = signature.only_output
        return len(shape) == 3 and shape[2] > 4 and shape[1] in _QUERY_COUNTS

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        said = (str(signature.metadata.get(key)) for key in ("head", "description"))
        return "rtdetr" in " ".join(said).lower().replace("-", "")

    def fault(self, signature: Signature) -> str | None:
        tables = signature.tried()
        return None if tables is None else _fault_of_boxes(tables[0, :, :4])

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        (rows,) = outputs.values()
        boxes = to_pixels(corners(rows[..., :2], rows[..., 2:4], stream), size)
        if self.class_count:
            return Candidates(boxes, rows[..., 4:])
        return Candidates(boxes, rows[..., 4:5], class_ids=rows[..., 5])
