"""Recognises a detector's outputs by their structure, and reads them as rows of boxes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from cotenant.graph.tensor_error import Values, are_scores, are_whole

Outputs = Mapping[str, Values]

_QUERY_COUNTS = range(10, 1001)  # more rows are the cells of a grid, whose order is fixed
_EMPTY_BELOW = 0.01  # no tracker or detector keeps a box that scores so little
PIXELS_FROM = 16  # numbers that reach this far are not shares of a picture's size


@dataclass(frozen=True)
class Boxes:
    """Each is [items, rows, columns]."""

    corners: Values
    scores: Values
    labels: Values  # class numbers, and any others that must be equal
    extras: Values  # such as keypoints


@dataclass(frozen=True)
class BoxLayout:
    """Found from the reference's outputs, so that both sides are read alike."""

    names: tuple[str, ...]  # of the outputs, starting with the one that has the boxes
    has_free_order: bool
    read: Callable[[Outputs], Boxes]
    is_turned: bool = False  # it has a column for each box


def find_box_layout(outputs: Outputs) -> BoxLayout | None:
    usable = {
        name: array
        for name, array in outputs.items()
        if array.size and array.dtype.kind in "fiu" and np.isfinite(array).all()
    }
    return _from_columns(usable) or next(_from_tables(usable), None)


def empty_cells(actual: Values, expected: Values) -> Values | None:
    """Which values belong to cells with no object on either side, if these are a raw grid.

    That has a row for each cell: four offsets that are yet to be decoded, then the chance that
    there is an object at all. That chance itself is not marked.
    """
    if not (actual.shape == expected.shape and expected.ndim == 3 and expected.dtype.kind == "f"):
        return None
    _, row_count, width = expected.shape
    if not (expected.size and row_count >= _QUERY_COUNTS.stop > width >= 5):
        return None
    chances = np.stack([actual[..., 4], expected[..., 4]])
    is_empty = chances.max(0) < _EMPTY_BELOW
    is_raw = expected[..., :4].min() < 0 and _box_format(expected[..., :4]) is None
    if not (is_raw and are_scores(chances) and is_empty.mean() > 0.5):
        return None
    return is_empty[..., None] & (np.arange(width) != 4)


def _from_columns(outputs: Outputs) -> BoxLayout | None:
    """Boxes [..., rows, 4], with scores and classes in other outputs."""
    found = [name for name, array in outputs.items() if array.shape[1:][-1:] == (4,)]
    if len(found) > 1:  # there may be four classes too
        found = [name for name in found if "box" in name or name == "dets"]
    if len(found) != 1 or outputs[found[0]].ndim > 3:
        return None
    name, rows = found[0], outputs[found[0]].shape[:-1]
    to_corners = _box_format(outputs[name])
    beside = [n for n, a in outputs.items() if n != name and a.shape[: len(rows)] == rows]

    def columns(values: Outputs, each: str) -> Values:
        shape = values[name].shape[:-1]
        width = outputs[each].size // int(np.prod(rows))
        return values[each].reshape(*(1, *shape)[-2:], width).astype(np.float64)

    labels = [n for n in beside if columns(outputs, n).shape[2] == 1 and are_whole(outputs[n])]
    scored = [n for n in beside if n not in labels and outputs[n].ndim <= len(rows) + 1]
    scored = [n for n in scored if are_scores(outputs[n]) or (len(rows) == 2 and not labels)]
    # One row for each item, as a model that locates one thing gives, is no list of objects.
    if not (to_corners and scored) or (len(rows) == 1 and not labels):
        return None
    score = min(scored, key=lambda each: "logit" not in each and "score" not in each)
    to_scores = _score_format(columns(outputs, score))
    extras = [each for each in beside if each != score and each not in labels]

    def read(values: Outputs) -> Boxes:
        boxes = columns(values, name)
        numbers, others = (
            np.concatenate([boxes[..., :0], *(columns(values, each) for each in group)], axis=2)
            for group in (labels, extras)
        )
        return Boxes(to_corners(boxes), to_scores(columns(values, score)), numbers, others)

    return BoxLayout((name, *beside), bool(labels) or rows[-1] in _QUERY_COUNTS, read)


def _from_tables(outputs: Outputs) -> Iterator[BoxLayout]:
    """One output with a row, or else a column, for each box."""
    for name, array in outputs.items():
        if array.dtype.kind == "f" and array.ndim >= 2 and array.shape[:-3] in ((), (1,)):
            is_wide = array.ndim == 3 and array.shape[2] > array.shape[1]
            for is_turned in (False, True) if is_wide else (False,):
                if layout := _from_table(name, array, is_turned=is_turned):
                    yield layout


def _from_table(name: str, array: Values, *, is_turned: bool) -> BoxLayout | None:
    def as_table(values: Values) -> Values:
        table = values.reshape((1, *values.shape)[-3:])
        return table.swapaxes(1, 2) if is_turned else table

    table = as_table(array)
    _, row_count, width = table.shape
    if not 5 <= width <= 2048 or (row_count > 1 and (table == table[:, :1]).all()):
        return None
    whole = [column for column in range(min(width, 7)) if are_whole(table[..., column])]
    # Seven columns may start with the picture's number, and SSD's then have class and score.
    start = 0 if width != 7 or 0 not in whole else 3 if 1 in whole and 2 not in whole else 1
    to_corners = _box_format(table[..., start : start + 4])
    others = [column for column in range(width) if not start <= column < start + 4]
    in_range = (table.min((0, 1)) >= 0) & (table.max((0, 1)) <= 1)
    score = next((c for c in others[:3] if in_range[c] and c not in whole), None)
    if to_corners is None or score is None:
        return None
    is_sorted = _is_ranked(table[..., score], table[..., start : start + 4])
    labels = [c for c in others[: 2 + bool(start)] if c in whole and (is_sorted or width <= 7)]
    scores = [score]
    if not (labels or is_sorted):
        # In a grid most rows are empty. A column that is high there tells of something else.
        means = table.mean((0, 1))
        scores = [c for c in others if in_range[c] and means[c] < 0.1]
        if (
            array.ndim == 2
            or not scores
            or np.median(table[..., :4].min(2)) <= means[scores].mean()
        ):
            return None
    extras = [column for column in others if column not in scores and column not in labels]

    def read(values: Outputs) -> Boxes:
        rows = as_table(values[name])
        boxes = to_corners(rows[..., start : start + 4].astype(np.float64))
        return Boxes(boxes, rows[..., scores], rows[..., labels], rows[..., extras])

    has_free_order = bool(labels) or is_sorted or row_count in _QUERY_COUNTS
    return BoxLayout((name,), has_free_order, read, is_turned)


def _is_ranked(scores: Values, boxes: Values) -> bool:
    """A few rows fall in order by chance, as a classifier's do. They must look like objects too."""
    falls = np.diff(scores)
    if (falls > 0).any() or not falls.any():
        return False
    is_long = scores.shape[1] >= _QUERY_COUNTS.start
    return is_long or bool(scores.shape[1] > 2 and scores.all() and boxes.max() >= PIXELS_FROM)


def _box_format(boxes: Values) -> Callable[[Values], Values] | None:
    """None for other numbers, such as offsets that have yet to be decoded."""
    if (boxes[..., 2:] >= boxes[..., :2]).all(-1).mean() > 0.95:
        return lambda corners: corners
    if (boxes[..., 2:] >= 0).all() and (boxes[..., :2] >= 0).mean() > 0.95:
        return lambda b: np.concatenate([b[..., :2] + s * b[..., 2:] for s in (-0.5, 0.5)], -1)
    return None


def _score_format(values: Values) -> Callable[[Values], Values]:
    """What turns scores or logits into the scores of the classes, without the background."""
    if are_scores(values):
        is_class = (values.mean((0, 1)) < 0.5) | (values.shape[2] == 1)
        return lambda scores: scores[..., is_class | ~is_class.any()]
    if values.shape[2] == 1 or np.median(values.max(2)) < 0:
        return lambda logits: np.tanh(logits / 2) / 2 + 0.5

    def softmax(logits: Values) -> Values:
        odds = np.exp(logits - logits.max(2, keepdims=True))
        return odds[..., :-1] / odds.sum(2, keepdims=True)

    return softmax
