"""Face detectors. Most give five landmarks: eyes, nose and mouth corners, from the left."""

import math

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Stream
from cotenant.vision.heads.head import Head, Signature, grid_cells, grid_shape, to_pixels
from cotenant.vision.heads.rows import are_scores
from cotenant.vision.nms import Candidates
from cotenant.vision.preprocessing import Preprocessing, Size

_SCORE, _BOX, _LANDMARKS = 1, 4, 10  # how many columns each has
_STRIDES = (8, 16, 32, 64, 128)
_ULTRAFACE_PRIORS = {8: 3, 16: 2, 32: 2, 64: 3}  # in each cell, by stride


class _Levels:
    """Outputs [B, rows, columns], sorted out by shape: names and order differ between exports."""

    def __init__(self, signature: Signature) -> None:
        shapes = {name: shape for name, shape in signature.outputs.items() if len(shape) in (2, 3)}
        finest_first = sorted(shapes, key=lambda name: -shapes[name][-2])
        self.names = {
            columns: [name for name in finest_first if shapes[name][-1] == columns]
            for columns in (_SCORE, _BOX, _LANDMARKS)
        }
        self.strides = _STRIDES[: len(self.names[_BOX])]
        self._signature = signature

    def fit(self, *, anchors: int, scores: int) -> bool:
        """Whether each stride has boxes, this many scores and perhaps landmarks, and no more."""
        size, shapes = self._signature.input_size, self._signature.outputs
        rows = [anchors * math.prod(grid_shape(size, stride)) for stride in self.strides]
        columns = [_SCORE] * scores + [_BOX] + [_LANDMARKS] * bool(self.names[_LANDMARKS])
        wanted = sorted((count, width) for count in rows for width in columns)
        return len(rows) >= 3 and sorted(shape[-2:] for shape in shapes.values()) == wanted


def _joined(outputs: Tensors, names: list[str], stream: Stream) -> Array:
    arrays = (outputs[name] for name in names)
    return stream.xp.concatenate([each.reshape(-1, *each.shape[-2:]) for each in arrays], axis=1)


def _landmarks(outputs: Tensors, levels: _Levels, cells: Array, stream: Stream) -> Array | None:
    if not levels.names[_LANDMARKS]:
        return None
    offsets = _joined(outputs, levels.names[_LANDMARKS], stream)
    return (offsets.reshape(len(offsets), -1, 5, 2) + cells[:, None, :2]) * cells[:, None, 2:]


class Scrfd(Head):
    """For each stride: scores, distances to the four sides, and landmarks, in strides."""

    family = "scrfd"
    preprocessing = Preprocessing(
        pixel_range=255, mean=(127.5,) * 3, std=(128,) * 3, resize="letterbox-top-left", padding=0
    )
    score_threshold = 0.5
    iou_threshold = 0.4
    labels = ("face",)
    class_count = 1

    def __init__(self, signature: Signature) -> None:
        self._levels = _Levels(signature)
        self.landmark_count = 5 if self._levels.names[_LANDMARKS] else 0
        self._anchors = 2 if self._levels.fit(anchors=2, scores=1) else 1

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return any(_Levels(signature).fit(anchors=anchors, scores=1) for anchors in (1, 2))

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        levels = self._levels
        cells = grid_cells(size, levels.strides, stream.device, self._anchors)
        sides = _joined(outputs, levels.names[_BOX], stream)
        ends = [cells[:, :2] - sides[..., :2], cells[:, :2] + sides[..., 2:]]
        return Candidates(
            stream.xp.concatenate(ends, axis=-1) * cells[:, 2:],
            _joined(outputs, levels.names[_SCORE], stream),
            landmarks=_landmarks(outputs, levels, cells, stream),
        )


class YuNet(Head):
    """For each stride: class scores, objectness, centre and log size, and landmarks."""

    family = "yunet"
    preprocessing = Preprocessing(
        color="bgr", pixel_range=255, resize="letterbox-top-left", padding=0
    )
    score_threshold = 0.6
    iou_threshold = 0.3
    labels = ("face",)
    class_count = 1

    def __init__(self, signature: Signature) -> None:
        self._levels = _Levels(signature)
        self.landmark_count = 5 if self._levels.names[_LANDMARKS] else 0

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return _Levels(signature).fit(anchors=1, scores=2)

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        levels, xp = self._levels, stream.xp
        cells = grid_cells(size, levels.strides, stream.device)
        raw = _joined(outputs, levels.names[_BOX], stream)
        # The two scores are multiplied, so it does not matter which is which.
        one, other = (_joined(outputs, levels.names[_SCORE][at::2], stream) for at in (0, 1))
        return Candidates(
            raw,
            xp.sqrt(xp.clip(one * other, 0, 1)),
            landmarks=_landmarks(outputs, levels, cells, stream),
            is_centred=True,
            cells=cells,
        )


class UltraFace(Head):
    """Scores [B, N, 2] of the background and a face, and corners [B, N, 4] from 0 to 1."""

    family = "ultraface"
    preprocessing = Preprocessing(pixel_range=255, mean=(127,) * 3, std=(128,) * 3)
    score_threshold = 0.7
    score_floor = 0.5  # below that, its softmax holds the background to be likelier
    iou_threshold = 0.3
    labels = ("face",)
    class_count = 1

    def __init__(self, signature: Signature) -> None:
        self._scores, self._boxes = sorted(signature.outputs, key=signature.outputs.__getitem__)

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        count = sum(
            priors * math.prod(grid_shape(signature.input_size, stride))
            for stride, priors in _ULTRAFACE_PRIORS.items()
        )
        return sorted(shape[1:] for shape in signature.outputs.values()) == [(count, 2), (count, 4)]

    def fault(self, signature: Signature) -> str | None:
        scores, boxes = signature.tried(self._scores), signature.tried(self._boxes)
        if scores is None or boxes is None:
            return None
        if not are_scores(scores) or (boxes[..., 2:] < boxes[..., :2]).mean() > 0.1:
            return "it was exported without the steps that turn its offsets into boxes and scores"
        return None

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        boxes = to_pixels(outputs[self._boxes].copy(), size)
        return Candidates(boxes, outputs[self._scores][..., 1:])
