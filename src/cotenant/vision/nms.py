"""Keeps the best of a detector's candidates, on the CPU or the GPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba
import numpy as np

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.kernels import kernel
from cotenant.device.stream import Array, Stream

# The columns of a kept box. Rows are in order of score, and the unused ones are zero.
BOX, SCORE, CLASS_ID, CANDIDATE = slice(0, 4), 4, 5, 6
NO_SUPPRESSION = 2.0  # as an IoU threshold

_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 512


@dataclass(frozen=True)
class Candidates:
    """A batch of B pictures with N candidates each, in pixels of the model's input."""

    boxes: Array  # [B, N, 4] as x1, y1, x2, y2
    scores: Array  # [B, N, classes] from 0 to 1, or [B, N, 1] if `class_ids` is given
    objectness: Array | None = None  # [B, N], which multiplies the scores
    class_ids: Array | None = None  # [B, N]
    landmarks: Array | None = None  # [B, N, points, 2]


def select(
    stream: Stream,
    candidates: Candidates,
    is_wanted: Array,
    *,
    score_threshold: float,
    iou_threshold: float,
    limit: int,
) -> Array:
    """Return [B, limit, 7]. A candidate takes its best class, and competes only within it."""
    xp = stream.xp

    def packed(array: Array | None, dtype: type) -> Array | None:
        return None if array is None else xp.ascontiguousarray(array, dtype)

    boxes = xp.ascontiguousarray(candidates.boxes, np.float32)
    scores = candidates.scores.astype(np.float32, copy=False)  # the largest, so it is read in place
    objectness = packed(candidates.objectness, np.float32)
    class_ids = packed(candidates.class_ids, np.int32)
    batch, count, columns = scores.shape
    thresholds = np.float32(max(score_threshold, 1e-9)), np.float32(iou_threshold)
    kept = stream.empty((batch, limit, 7), np.float32)

    if isinstance(stream, CudaStream):
        null = np.uint64(0)
        arguments = (
            *(boxes, scores, *(np.int32(step // 4) for step in scores.strides), np.int32(columns)),
            *(null if each is None else each for each in (objectness, class_ids)),
            *(is_wanted, np.int32(len(is_wanted)), np.int32(count), *thresholds, np.int32(limit)),
            *(stream.empty((batch, count, 3), np.int32), kept),
        )
        kernel(stream.device, _SOURCE, "select_boxes")((batch,), (_THREADS,), arguments)
        return kept

    best_scores = scores.max(axis=2) if objectness is None else scores.max(axis=2) * objectness
    kept.fill(0)
    for index in range(batch):
        rows = np.flatnonzero(best_scores[index] >= thresholds[0])
        classes = (
            scores[index, rows].argmax(axis=1) if class_ids is None else class_ids[index, rows]
        )
        wanted = np.isin(classes, np.flatnonzero(is_wanted))
        rows, classes = rows[wanted], classes[wanted]
        table = np.column_stack([boxes[index, rows], best_scores[index, rows], classes, rows])
        ranked = table[np.argsort(-table[:, SCORE], kind="stable")].astype(np.float32)
        _suppress(ranked, thresholds[1], kept[index])
    return kept


@numba.njit(cache=True)  # so as to keep the GIL, which NumPy would give up at every step
def place_in_pictures(kept: Any, transforms: Any, picture_sizes: Any) -> tuple[Any, ...]:
    """The picture, rank, box, score and class of each kept box that lies in its picture.

    Each picture has an upright transform of 6 numbers from the model's input, a width and a height.
    """
    batch, limit, _ = kept.shape
    most, count = batch * limit, 0
    pictures, ranks = np.empty(most, np.intp), np.empty(most, np.intp)
    boxes, scores = np.empty((most, 4), np.float32), np.empty(most, np.float32)
    class_ids = np.empty(most, np.int32)
    for picture in range(batch):
        for rank in range(limit):
            row, is_inside = kept[picture, rank], True
            if not row[SCORE]:
                break
            for axis in range(2):
                step, shift = transforms[picture, 4 * axis], transforms[picture, 2 + 3 * axis]
                low, high = step * row[axis] + shift, step * row[axis + 2] + shift
                boxes[count, axis] = max(low, 0)
                boxes[count, axis + 2] = min(high, picture_sizes[picture, axis])
                is_inside &= np.isfinite(high - low) and boxes[count, axis] < boxes[count, axis + 2]
            pictures[count], ranks[count] = picture, rank
            scores[count], class_ids[count] = row[SCORE], row[CLASS_ID]
            count += is_inside
    return pictures[:count], ranks[:count], boxes[:count], scores[:count], class_ids[:count]


@numba.njit(cache=True, nogil=True)
def _suppress(ranked: Any, iou_threshold: float, kept: Any) -> None:
    count = 0
    for a in ranked:
        for b in kept[:count]:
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
