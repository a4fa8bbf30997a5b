"""The YOLO families that give one tensor, with a row or column for each grid cell."""

import math

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Stream
from cotenant.vision.heads.head import Head, Signature, grid_cells, grid_shape
from cotenant.vision.nms import Candidates
from cotenant.vision.preprocessing import Preprocessing, Size

_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
ULTRALYTICS = Preprocessing(resize="letterbox")


def strides_for(size: Size, cell_count: float) -> tuple[int, ...] | None:
    """The strides whose grids have `cell_count` cells in all."""
    for strides in _STRIDE_SETS:
        if cell_count == sum(math.prod(grid_shape(size, stride)) for stride in strides):
            return strides
    return None


def has_row_for_each_cell(signature: Signature) -> bool:
    size, rows = signature.input_size, signature.only_output[1]
    return bool(strides_for(size, rows) or strides_for(size, rows / 3))


def _may_be_deepstream(signature: Signature) -> bool:
    """With one class, only the name of the input tells these from DeepStream-Yolo's exports."""
    return signature.only_output[2:] == (6,) and "input" in signature.input_names


def _decoded_output(signature: Signature) -> str | None:
    """Older YOLOv5 and YOLOv7 exports give their raw heads beside it."""
    names = [name for name, shape in signature.outputs.items() if len(shape) != 5]
    return names[0] if len(names) == 1 and len(signature.outputs[names[0]]) == 3 else None


class YoloX(Head):
    """[B, cells, 5 + classes]: offsets within the cell, objectness, class scores."""

    family = "yolox"
    preprocessing = Preprocessing(color="bgr", pixel_range=255, resize="letterbox-top-left")
    assumption = "the current export, with boxes not decoded in the graph"

    def __init__(self, signature: Signature) -> None:
        self.class_count = signature.only_output[2] - 5

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        shape = signature.only_output
        return (
            len(shape) == 3 and shape[2] > 5 and bool(strides_for(signature.input_size, shape[1]))
        )

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return not _may_be_deepstream(signature)

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        (rows,) = outputs.values()
        cells = grid_cells(size, strides_for(size, rows.shape[1]), stream.device)
        return Candidates(rows[..., :4], rows[..., 5:], rows[..., 4], is_centred=True, cells=cells)


class YoloV5(Head):
    """[B, 3 * cells, 5 + classes]: centre and size in pixels, objectness, class scores."""

    family = "yolov5"
    preprocessing = ULTRALYTICS

    def __init__(self, signature: Signature) -> None:
        self._output = str(_decoded_output(signature))
        self.class_count = signature.outputs[self._output][2] - 5

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        name = _decoded_output(signature)
        return name is not None and signature.outputs[name][2] > 5

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        cell_count = signature.outputs[str(_decoded_output(signature))][1] / 3
        is_grid = bool(strides_for(signature.input_size, cell_count))
        return is_grid and not _may_be_deepstream(signature)

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        rows = outputs[self._output]
        return Candidates(rows[..., :4], rows[..., 5:], rows[..., 4], is_centred=True)


class YoloV8(Head):
    """[B, 4 + classes, cells]: centre and size in pixels, class scores. YOLO11 is the same."""

    family = "yolov8"
    preprocessing = ULTRALYTICS
    iou_threshold = 0.7

    def __init__(self, signature: Signature) -> None:
        self.class_count = signature.only_output[1] - 4

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return len(signature.only_output) == 3 and signature.only_output[1] > 4

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        return bool(strides_for(signature.input_size, signature.only_output[2]))

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        (columns,) = outputs.values()
        rows = columns.transpose(0, 2, 1)
        return Candidates(rows[..., :4], rows[..., 4:], is_centred=True)
