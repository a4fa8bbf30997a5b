"""Keeps the best of a detector's candidates, on the CPU or the GPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.kernels import launch
from cotenant.device.stream import Array, Stream
from cotenant.jit import compiled
from cotenant.vision.turned_boxes import shared_area

# The columns of a kept box. Rows are in order of score, and the unused ones are zero.
BOX, SCORE, CLASS_ID, CANDIDATE, ANGLE = slice(0, 4), 4, 5, 6, 7
NO_SUPPRESSION = 2.0  # as an IoU threshold

_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 512
# `struct Live` and `struct Table` in nms.cu.
_LIVE_BYTES = 32
_TABLE = np.dtype([("values", np.uint64), ("steps", np.int32, 3), ("columns", np.int32)])


@dataclass(frozen=True)
class Candidates:
    """A batch of B pictures with N candidates each, in pixels of the model's input."""

    boxes: Array  # [B, N, 4] as x1, y1, x2, y2, unless `is_centred`
    scores: Array  # [B, N, classes] from 0 to 1, or [B, N, 1] if `class_ids` is given
    objectness: Array | None = None  # [B, N], which multiplies the scores
    class_ids: Array | None = None  # [B, N]
    landmarks: Array | None = None  # [B, N, points, 2]
    keypoints: Array | None = None  # [B, N, points, 3] with scores, or [B, N, points, 2] without
    angles: Array | None = None  # [B, N] in radians, by which each box is turned clockwise
    mask_weights: Array | None = None  # [B, N, M], by which the prototypes sum to a mask's logits
    prototypes: Array | None = None  # [B, M, height, width], which span the input
    is_centred: bool = False  # boxes are a centre and a size
    # [N, 3], from `grid_cells`. Centres are then offsets, and sizes logarithms, in strides.
    cells: Array | None = None


def select(
    stream: Stream,
    candidates: Candidates,
    is_wanted: Array,
    *,
    score_threshold: float,
    iou_threshold: float,
    limit: int,
) -> Array:
    """Return [B, limit, 8]. A candidate takes its best class, and competes only within it."""
    kept = stream.empty((len(candidates.scores), limit, ANGLE + 1), np.float32)
    thresholds = np.float32(max(score_threshold, 1e-9)), np.float32(iou_threshold)
    if isinstance(stream, CudaStream):
        _select_on_gpu(stream, candidates, is_wanted, thresholds, kept)
    else:
        _select_on_cpu(candidates, is_wanted, thresholds, kept)
    return kept


def gather(stream: Stream, values: Array, kept: Array) -> Array:
    """Of the values [B, N, ...] of all candidates, those for the rows in use of `kept`."""
    batch, limit, _ = kept.shape
    table = values.astype(np.float32, copy=False).reshape(*values.shape[:2], -1)
    gathered = stream.empty((batch, limit, table.shape[2]), np.float32)
    if isinstance(stream, CudaStream):
        arguments = _as_table(table), kept, np.int32(limit), gathered
        launch(stream, _SOURCE, "gather_kept", (batch,), (_THREADS,), arguments)
    elif table.size:
        gathered[:] = table[np.arange(batch)[:, None], kept[..., CANDIDATE].astype(np.intp)]
    return gathered.reshape(batch, limit, *values.shape[2:])


def _select_on_gpu(
    stream: CudaStream, found: Candidates, is_wanted: Array, thresholds: Any, kept: Array
) -> None:
    """One launch for the usual heads, since each of CuPy's gives up the GIL."""
    batch, count, _ = found.scores.shape
    objectness = None if found.objectness is None else found.objectness[..., None]
    angles = None if found.angles is None else found.angles[..., None]
    arrays = [
        each if each is None else each.astype(np.float32, copy=False)
        for each in (found.boxes, found.scores, objectness, angles)
    ]
    class_ids, null = found.class_ids, np.uint64(0)
    arguments = (
        *map(_as_table, arrays),
        np.int32(found.is_centred),
        null if found.cells is None else found.cells,
        null if class_ids is None else stream.xp.ascontiguousarray(class_ids, np.int32),
        *(is_wanted, np.int32(len(is_wanted)), np.int32(count), *thresholds),
        *(np.int32(kept.shape[1]), stream.empty((batch, count, _LIVE_BYTES), np.uint8), kept),
    )
    launch(stream, _SOURCE, "select_boxes", (batch,), (_THREADS,), arguments)


def _as_table(array: Array | None) -> Any:
    if array is None:
        return np.zeros(1, _TABLE)
    steps = [step // array.itemsize for step in array.strides]
    return np.array([(array.data.ptr, steps, array.shape[2])], _TABLE)


def _select_on_cpu(found: Any, is_wanted: Any, thresholds: Any, kept: Array) -> None:
    scores = found.scores.astype(np.float32, copy=False)
    best_scores = scores.max(axis=2)
    if found.objectness is not None:
        best_scores *= found.objectness.astype(np.float32)
    kept.fill(0)
    for index in range(len(kept)):
        rows = np.flatnonzero(best_scores[index] >= thresholds[0])
        classes = scores[index, rows].argmax(axis=1)
        if found.class_ids is not None:
            classes = found.class_ids[index, rows].astype(np.int32)
        wanted = np.isin(classes, np.flatnonzero(is_wanted))
        rows, classes = rows[wanted], classes[wanted]
        angles = np.zeros(len(rows)) if found.angles is None else found.angles[index, rows]
        table = np.column_stack(
            [_corners(found, index, rows), best_scores[index, rows], classes, rows, angles]
        )
        ranked = table[np.argsort(-table[:, SCORE], kind="stable")].astype(np.float32)
        _suppress(ranked, thresholds[1], kept[index])


def _corners(found: Any, index: int, rows: Array) -> Any:
    boxes = found.boxes[index, rows].astype(np.float32)
    if not found.is_centred:
        return boxes
    centres, extents = boxes[:, :2], boxes[:, 2:]
    if found.cells is not None:
        places, strides = found.cells[rows, :2], found.cells[rows, 2:]
        centres, extents = (centres + places) * strides, np.exp(extents) * strides
    return np.hstack([centres - extents / 2, centres + extents / 2])


@compiled()  # so as to keep the GIL, which NumPy would give up at every step
def place_in_pictures(kept: Any, transforms: Any, bounds: Any) -> tuple[Any, ...]:
    """The picture, rank, box, score and class of each kept box that lies in its picture, and
    then how many rows the fullest picture uses.

    Each picture has an upright transform of 6 numbers from the
    model's input, and the x1, y1, x2, y2 that its boxes are cut to.
    """
    batch, limit, _ = kept.shape
    most, count = np.count_nonzero(kept[:, :, SCORE]), 0  # results keep these arrays alive
    pictures, ranks = np.empty(most, np.intp), np.empty(most, np.intp)
    boxes, scores = np.empty((most, 4), np.float32), np.empty(most, np.float32)
    class_ids, fullest = np.empty(most, np.int32), 0
    for picture in range(batch):
        for rank in range(limit):
            row, is_inside = kept[picture, rank], True
            if not row[SCORE]:
                break
            fullest = max(fullest, rank + 1)
            for axis in range(2):
                step, shift = transforms[picture, 4 * axis], transforms[picture, 2 + 3 * axis]
                low, high = step * row[axis] + shift, step * row[axis + 2] + shift
                boxes[count, axis] = max(low, bounds[picture, axis])
                boxes[count, axis + 2] = min(high, bounds[picture, axis + 2])
                is_inside &= np.isfinite(high - low) and boxes[count, axis] < boxes[count, axis + 2]
            pictures[count], ranks[count] = picture, rank
            scores[count], class_ids[count] = row[SCORE], row[CLASS_ID]
            count += is_inside
    return (
        pictures[:count],
        ranks[:count],
        boxes[:count],
        scores[:count],
        class_ids[:count],
        fullest,
    )


@compiled(nogil=True)
def _suppress(ranked: Any, iou_threshold: float, kept: Any) -> None:
    count = 0
    for a in ranked:
        for b in kept[:count]:
            if a[ANGLE] or b[ANGLE]:
                both = shared_area(b, b[ANGLE], a, a[ANGLE])
            else:
                width = max(min(a[2], b[2]) - max(a[0], b[0]), 0)
                both = width * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
            either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both
            if a[CLASS_ID] == b[CLASS_ID] and both > iou_threshold * either:
                break
        else:
            for column in range(len(a)):
                kept[count, column] = a[column]
            count += 1
            if count == len(kept):
                return
