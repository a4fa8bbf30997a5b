"""One frame's detections as records, with an index to find those near a place."""

from typing import NamedTuple

import numpy as np

from cotenant.tracking import appearance
from cotenant.tracking.compiled import inner
from cotenant.tracking.geometry import MIN_SIZE, area, as_box, iou, shared_area
from cotenant.tracking.records import DETECTION, UNMATCHED, WIDTH, Array, Record, X

_DUPLICATE_OVERLAP = 0.7  # of two boxes of similar classes
_SAME_OBJECT_OVERLAP = 0.5  # of a box with one that covers it
_PASSED_OVER = -1.0  # a score that neither continues a track nor begins one


class Frame(NamedTuple):
    detections: Array
    left_to_right: Array  # their indices, by centre
    widest: float
    embeddings: Array  # by a detection's `row`


@inner
def read(
    start: int,
    stop: int,
    boxes: Array,
    scores: Array,
    class_ids: Array,
    embeddings: Array,
    recipe: Record,
) -> Frame:
    """Take the rows from `start` to `stop`, but for those with no area or too low a score."""
    detections: Array = np.empty(stop - start, DETECTION)
    centres, count, widest = np.empty(stop - start), 0, 0.0
    for row in range(start, stop):
        detection, is_usable = detections[count], scores[row] >= np.float32(recipe.min_score)
        for axis in range(2):
            size = np.float64(boxes[row, axis + 2]) - boxes[row, axis]
            detection.box[axis], detection.box[WIDTH + axis] = boxes[row, axis] + size / 2, size
            is_usable &= MIN_SIZE < size < np.inf
        if is_usable:
            score = min(scores[row], 1.0)
            detection.score = detection.scaled_score = detection.start_score = score
            detection.class_id = detection.kind = class_ids[row]
            detection.row, detection.track, detection.cover = row, UNMATCHED, 0.0
            detection.is_duplicate = False
            detection.inverse_norm = appearance.inverse_norm(embeddings[row])
            centres[count], widest = detection.box[X], max(widest, detection.box[WIDTH])
            count += 1
    return Frame(detections[:count], np.argsort(centres[:count]), widest, embeddings)


@inner
def near(frame: Frame, x: float, reach: float) -> Array:
    """The indices of all detections that come within `reach` of `x`, and of some others."""
    reach += frame.widest / 2
    return frame.left_to_right[_count_left_of(frame, x - reach) : _count_left_of(frame, x + reach)]


@inner
def _count_left_of(frame: Frame, x: float) -> int:
    low, high = 0, len(frame.detections)
    while low < high:
        middle = (low + high) // 2
        if frame.detections[frame.left_to_right[middle]].box[X] < x:
            low = middle + 1
        else:
            high = middle
    return low


@inner
def _is_better(other: Record, detection: Record) -> bool:
    return other.kind == detection.kind and (
        other.score > detection.score
        or (other.score == detection.score and other.row < detection.row)
    )


@inner
def merge_classes(frame: Frame, kinds: Array) -> None:
    """Each row of `kinds` is a class and its kind.

    NMS works on each class alone, so one object may come as both a car and a truck.
    """
    for detection in frame.detections:
        for row in range(len(kinds)):
            if kinds[row, 0] == detection.class_id:
                detection.kind = kinds[row, 1]
    for detection in frame.detections:
        box = as_box(detection.box)
        for index in near(frame, box[X], box[WIDTH] / 2):
            other = frame.detections[index]
            is_rival = other.class_id != detection.class_id and _is_better(other, detection)
            if is_rival and iou(box, as_box(other.box)) > _DUPLICATE_OVERLAP:
                detection.score = detection.start_score = _PASSED_OVER


@inner
def measure_cover(frame: Frame) -> None:
    for detection in frame.detections:
        box = as_box(detection.box)
        for index in near(frame, box[X], box[WIDTH] / 2):
            other = frame.detections[index]
            if _is_better(other, detection):
                part = shared_area(box, as_box(other.box)) / area(box)
                detection.cover = max(detection.cover, part)
                if part > _SAME_OBJECT_OVERLAP:
                    detection.is_duplicate |= iou(box, as_box(other.box)) > _SAME_OBJECT_OVERLAP
