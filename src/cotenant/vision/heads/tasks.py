"""Finds out whether a YOLO gives keypoints, masks or angles, in columns after a detector's own."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cotenant.vision.heads.head import Evidence, Signature
from cotenant.vision.heads.rows import are_scores, ends_in_angles, is_dense, point_shape
from cotenant.vision.heads.yolo import FEWEST_FINISHED_ROWS, strides_for
from cotenant.vision.labels import literal
from cotenant.vision.preprocessing import Preprocessing

Task = Literal["pose", "segment", "obb"]  # as Ultralytics' metadata names them

_FINISHED_COLUMNS = 6  # a box, a score and a class
_MOST_FINISHED_ROWS = 1024  # a longer last axis is taken for the cells of a grid


@dataclass(frozen=True)
class Extras:
    """What a model's table has at the end of each candidate."""

    task: Task
    shape: tuple[int, ...]  # points and values for each; or the count of mask weights; or (1,)
    table: str  # the name of the output
    is_transposed: bool  # it has a column for each candidate
    prototypes: str | None = None  # the name of that output
    has_channels_last: bool = False

    @property
    def count(self) -> int:
        return int(np.prod(self.shape))

    def split(self, table: Any) -> tuple[Any, Any]:
        """A plain detector's table, and the extras as [B, candidates, ...]. Both are views."""
        if self.is_transposed:
            plain, extras = table[:, : -self.count], table[:, -self.count :].transpose(0, 2, 1)
        else:
            plain, extras = table[..., : -self.count], table[..., -self.count :]
        return plain, extras.reshape(*extras.shape[:2], *self.shape)

    def without(self, signature: Signature) -> Signature:
        """The signature of the same model as a plain detector."""
        shape = list(signature.outputs[self.table])
        shape[1 if self.is_transposed else 2] -= self.count
        trial = signature.trial and _PlainTrial(signature.trial, self)
        return dataclasses.replace(signature, outputs={self.table: tuple(shape)}, trial=trial)

    def __str__(self) -> str:
        names = {"pose": f"{self.shape[0]} keypoints", "segment": "masks", "obb": "turned boxes"}
        return names[self.task]


@dataclass(frozen=True)
class _PlainTrial:
    whole: Evidence
    extras: Extras

    def outputs(self, preprocessing: Preprocessing) -> Mapping[str, NDArray[Any]] | None:
        outputs, name = self.whole.outputs(preprocessing), self.extras.table
        return outputs and {name: self.extras.split(outputs[name])[0]}

    def suits(self, preprocessing: Preprocessing) -> bool | None:
        return self.whole.suits(preprocessing)


def find_extras(signature: Signature, *, is_said_finished: bool) -> Extras | None:
    """By the metadata, or else by the shapes and a trial run. None for any other model.

    `is_said_finished` tells that the model's family is known, and may be exported end to end.
    """
    task = signature.metadata.get("task")
    tables = [name for name, shape in signature.outputs.items() if len(shape) == 3]
    if task == "detect" or len(tables) != 1:
        return None
    _, first, second = signature.outputs[tables[0]]
    is_grid = bool(strides_for(signature.input_size, second)) or second > _MOST_FINISHED_ROWS
    is_transposed = is_grid and (second > first or first <= _MOST_FINISHED_ROWS)
    table = _Table(signature, tables[0], is_transposed, is_said_finished)
    searches = {"segment": table.masks, "pose": table.keypoints, "obb": table.angles}
    for each, search in searches.items():
        if task in (None, each) and (extras := search()) and table.width - extras.count > 4:
            return extras
    return None


class _Table:
    def __init__(
        self, signature: Signature, name: str, is_transposed: bool, is_said_finished: bool
    ) -> None:
        self._signature, self._name, self._is_transposed = signature, name, is_transposed
        self._task = signature.metadata.get("task")
        _, first, second = signature.outputs[name]
        row_count, self.width = (second, first) if is_transposed else (first, second)
        self._after_class = self.width - _FINISHED_COLUMNS  # if its rows are finished
        has_room = not is_transposed and row_count <= _MOST_FINISHED_ROWS and self._after_class > 0
        is_listing = row_count >= FEWEST_FINISHED_ROWS and signature.name_count != row_count - 4
        is_listing = is_listing or signature.chooses_boxes
        self._may_be_finished = has_room and bool(self._task or (is_said_finished and is_listing))

    def masks(self) -> Extras | None:
        size = self._signature.input_size
        scaled = [(size[0] // stride, size[1] // stride) for stride in (1, 2, 4, 8)]
        for name, shape in self._signature.outputs.items():
            if len(shape) == 4 and (shape[2:] in scaled or shape[1:3] in scaled):
                is_last = shape[2:] not in scaled
                count = shape[3] if is_last else shape[1]
                return Extras("segment", (count,), self._name, self._is_transposed, name, is_last)
        return None

    def keypoints(self) -> Extras | None:
        stated = literal(self._signature.metadata, "kpt_shape")
        if isinstance(stated, list | tuple) and len(stated) == 2 and stated[1] in (2, 3):
            shape: tuple[int, int] | None = int(stated[0]), int(stated[1])
        elif self._has_finished_rows():
            shape = self._finished_point_shape()
        else:
            shape = None if (rows := self._dense_rows()) is None else point_shape(rows)
        return shape and Extras("pose", shape, self._name, self._is_transposed)

    def angles(self) -> Extras | None:
        if self._task == "obb":
            has_angles = True
        elif self._has_finished_rows():
            has_angles = self._after_class == 1
        else:
            rows, has_room = (
                self._dense_rows(),
                self._signature.name_count in (None, self.width - 5),
            )
            has_angles = has_room and rows is not None and ends_in_angles(rows)
        return Extras("obb", (1,), self._name, self._is_transposed) if has_angles else None

    def _has_finished_rows(self) -> bool:
        """Whether each row has a score and the number of a class, and more after them."""
        if not self._may_be_finished:
            return False
        rows = self._rows()
        return rows is None or (are_scores(rows[:, 4]) and not (rows[:, 5] % 1).any())

    def _finished_point_shape(self) -> tuple[int, int] | None:
        """Points have two values or three, and mask weights could pass for either."""
        count, rows = self._after_class, self._rows()
        if rows is None or not rows.any():  # then only an odd count, such as COCO's 51, tells
            return (count // 3, 3) if count % 6 == 3 else None
        rows = rows[rows.any(axis=1)]
        for width in (3, 2):
            if count % width == 0:
                points = rows[:, _FINISHED_COLUMNS:].reshape(len(rows), -1, width)
                middles = points[..., :2].mean(axis=1)
                are_inside = ((rows[:, :2] <= middles) & (middles <= rows[:, 2:4])).all(axis=1)
                if are_scores(points[..., 2:]) and are_inside.mean() > 0.5:
                    return count // width, width
        return None

    def _rows(self) -> NDArray[Any] | None:
        tables = self._signature.tried(self._name)
        return None if tables is None else tables[0].T if self._is_transposed else tables[0]

    def _dense_rows(self) -> NDArray[Any] | None:
        rows = self._rows() if self.width > 5 else None
        return rows if rows is not None and is_dense(rows) else None
