"""The table of a batch's objects."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from cotenant.device.exchange import to_host
from cotenant.errors import UsageError, unknown
from cotenant.jit import compiled
from cotenant.tensors import TensorSpec, format_shape

Column = NDArray[Any]
NO_ROW = -1  # as a parent, a class id or a track id: the object has none

_ATTRIBUTE = "attributes."  # before the name of an attribute that a known column has too


class _Known(NamedTuple):
    dtype: type
    shape: tuple[int | None, ...]  # of one row
    blank: Any  # for an object that was given no value


# Any other column is an attribute.
KNOWN_COLUMNS = {
    "frame": _Known(np.intp, (), 0),  # the position of the object's frame in the batch
    "box": _Known(np.float32, (4,), 0),
    "score": _Known(np.float32, (), 1),
    "label": _Known(object, (), "object"),
    "class_id": _Known(np.int32, (), NO_ROW),
    "parent": _Known(np.intp, (), NO_ROW),  # the row of the object that it was found in
    "track_id": _Known(np.int64, (), NO_ROW),
    "global_id": _Known(np.int64, (), NO_ROW),
    "position": _Known(np.float64, (2,), np.nan),  # on the ground, in metres
    "speed": _Known(np.float64, (), np.nan),  # in metres a second
    "embedding": _Known(np.float32, (None,), 0),
    "landmarks": _Known(np.float32, (None, 2), np.nan),
    "keypoints": _Known(np.float32, (None, 3), np.nan),  # x, y and a score
    "corners": _Known(np.float32, (4, 2), np.nan),  # of a turned box, clockwise
    "polygons": _Known(object, (), None),  # a list of [points, 2], whose union is the mask
    "actions": _Known(object, (), None),
}
BASIC_COLUMNS = ("frame", "box", "score", "label", "class_id", "parent")  # in every table


class Objects:
    """The objects of many frames, a row each, so that a stage works once for each batch.

    `objects["score"]` is a column, and assigning to a name adds or replaces one.
    `objects[rows]`, by a mask, row numbers or a slice, is a new table with its parents renumbered.
    """

    def __init__(self, **columns: Any) -> None:
        """`frame` has a value for each row. Any other column may be one value for all."""
        self._length = len(columns.get("frame", ()))
        self._columns: dict[str, Column] = {}
        for name in BASIC_COLUMNS:
            columns.setdefault(name, KNOWN_COLUMNS[name].blank)
        for name, values in columns.items():
            self._columns[name] = _as_column(name, values, self._length)

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    @overload
    def __getitem__(self, key: str) -> Column: ...
    @overload
    def __getitem__(self, key: Column | Sequence[int] | slice) -> Objects: ...
    def __getitem__(self, key: Any) -> Column | Objects:
        if not isinstance(key, str):
            return self._take(self._row_numbers(key))
        if key in self._columns:
            return self._columns[key]
        if not self._length:  # a batch without frames skips the stages that would have added it
            return _as_column(key, (), 0)
        hint = " It comes from the tracker." * (key == "track_id")
        raise UsageError(unknown("column", key, self._columns) + hint)

    def __setitem__(self, name: str, values: Any) -> None:
        if name == "frame":
            raise UsageError("An object cannot change its frame. Drop it, and add another.")
        column = _as_column(name, values, self._length)
        if name == "parent":
            self._check_parents(column)
        self._columns[name] = column

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Ray lends arrays that cannot be changed."""
        columns = {name: np.require(each, None, "W") for name, each in state["_columns"].items()}
        vars(self).update(state, _columns=columns)

    def __repr__(self) -> str:
        return f"<Objects: {self._length} rows of {', '.join(self._columns)}>"

    def get(self, name: str) -> Column | None:
        return self._columns.get(name)

    def attributes(self) -> Iterator[tuple[str, Column]]:
        for name, column in self._columns.items():
            if name not in KNOWN_COLUMNS:
                yield name.removeprefix(_ATTRIBUTE), column

    def rows_labelled(self, labels: Collection[str] | None) -> NDArray[np.intp]:
        """None stands for all labels."""
        rows = enumerate(self["label"].tolist())
        return np.array([row for row, label in rows if labels is None or label in labels], np.intp)

    def add_blanks(self, like: Objects, names: Iterable[str]) -> None:
        """Add those of these known columns that it lacks, with no values, shaped as in `like`."""
        for name in names:
            if name not in self:
                shape, known = (self._length, *like[name].shape[1:]), KNOWN_COLUMNS[name]
                self._columns[name] = np.full(shape, known.blank, known.dtype)

    def without(self, name: str) -> Objects:
        return Objects._of({key: column for key, column in self._columns.items() if key != name})

    def with_frames(self, positions: Column) -> Objects:
        """The same rows, for a batch whose frames are numbered otherwise."""
        return Objects._of(self._columns | {"frame": positions.astype(np.intp, copy=False)})

    @classmethod
    def joined(cls, parts: Sequence[Objects]) -> Objects:
        """One table after another. The parents of each are rows of that one."""
        parts = [part for part in parts if len(part)] or parts[:1]
        names = dict.fromkeys(name for part in parts for name in part)
        whole = {name: _joined(name, parts) for name in names}
        lengths = [len(part) for part in parts]
        firsts = np.repeat(np.cumsum([0, *lengths[:-1]]), lengths)
        whole["parent"] += firsts * (whole["parent"] != NO_ROW)
        return cls._of(whole)

    @classmethod
    def _of(cls, columns: dict[str, Column]) -> Objects:
        objects = cls.__new__(cls)
        objects._columns, objects._length = columns, len(columns["frame"])
        return objects

    def _row_numbers(self, key: Any) -> NDArray[np.intp]:
        if isinstance(key, slice):
            return np.arange(*key.indices(self._length))
        rows = np.asarray(key).reshape(-1)
        if rows.dtype == np.intp and _are_below(rows, self._length):
            return rows  # without a cost that grows with the table
        return np.arange(self._length)[rows if rows.size else []]

    def _take(self, rows: NDArray[np.intp]) -> Objects:
        taken = {name: _rows_of(column, rows) for name, column in self._columns.items()}
        _renumber(taken["parent"], rows, self._length)
        return Objects._of(taken)

    def _check_parents(self, parents: Column) -> None:
        frames, children = self["frame"], np.flatnonzero(parents != NO_ROW)
        rows = parents[children]
        is_there = ((rows >= 0) & (rows < len(frames)) & (rows != children)).all()
        if not (is_there and (frames[rows] == frames[children]).all()):
            raise UsageError("A parent must be the row of another object in the same frame, or -1.")


def attribute_column(name: str) -> str:
    """The column for an attribute, which may have any name."""
    return _ATTRIBUTE + name if name in KNOWN_COLUMNS else name


def as_list(column: Column) -> list[Any]:
    """Python's own values, but an array for each row of a column of vectors."""
    return column.tolist() if column.ndim == 1 else list(column)


def keypoints_of(objects: Objects, least_count: int) -> Column:
    """A copy of that column, filled up with NaN to at least so many points for each object."""
    present = objects["keypoints"] if "keypoints" in objects else np.empty((len(objects), 0, 3))
    whole = np.full((len(objects), max(least_count, present.shape[1]), 3), np.nan, np.float32)
    whole[:, : present.shape[1]] = present
    return whole


def _as_column(name: str, values: Any, length: int) -> Column:
    if hasattr(values, "shape") and not isinstance(values, np.ndarray | np.generic):
        values = to_host({name: values})[name].copy()
    known = KNOWN_COLUMNS.get(name)
    if not isinstance(values, np.ndarray | list | tuple | range):
        shape = (length, *(size or 0 for size in known.shape)) if known else (length,)
        dtype = known.dtype if known else None if _is_number(values) else object
        return np.full(shape, values, dtype)
    if len(values) != length:
        raise UsageError(f"The column {name!r} needs {length} values, not {len(values)}.")
    if known is None and isinstance(values, np.ndarray) and values.dtype.kind in "biufO":
        return np.require(values, requirements=("C", "W"))
    if known is None and length and all(map(_is_number, values)):
        return np.array(values)
    if known is None or known.dtype is object:
        items = as_list(values) if isinstance(values, np.ndarray) else values
        return np.fromiter(items, object, length)
    column = np.require(values, known.dtype, ("C", "W"))
    spec = TensorSpec(name, column.dtype, (length, *known.shape))
    if not length and not spec.fits(column.shape):
        return column.reshape(0, *(size or 0 for size in known.shape))
    if not spec.fits(column.shape):
        raise UsageError(f"The column must be {spec}, not {format_shape(column.shape)}.")
    return column


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def _joined(name: str, parts: Sequence[Objects]) -> Column:
    present = [part[name] for part in parts if name in part]
    is_alike = len({(each.dtype, each.shape[1:]) for each in present}) == 1
    if is_alike and len(present) == len(parts):
        return np.concatenate(present)
    if name == "keypoints":  # a body and a hand have different counts
        most = max(each.shape[1] for each in present)
        return np.concatenate([keypoints_of(part, most) for part in parts])
    if is_alike and name in KNOWN_COLUMNS:
        like, blank = present[0], KNOWN_COLUMNS[name].blank
        return np.concatenate(
            [
                part[name]
                if name in part
                else np.full((len(part), *like.shape[1:]), blank, like.dtype)
                for part in parts
            ]
        )
    if name in KNOWN_COLUMNS:
        raise UsageError(f"Every object's {name!r} must have the same shape.")
    lists = (as_list(part[name]) if name in part else [None] * len(part) for part in parts)
    return np.fromiter((value for each in lists for value in each), object)


def _rows_of(column: Column, rows: NDArray[np.intp]) -> Column:
    if column.dtype == object or not (column.size and len(rows)):
        return column[rows]
    taken = np.empty((len(rows), *column.shape[1:]), column.dtype)
    _copy_rows(_as_bytes(column), rows, _as_bytes(taken))
    return taken


def _as_bytes(column: Column) -> NDArray[np.uint8]:
    return column.reshape(len(column), -1).view(np.uint8)


# These are compiled so as to keep the GIL, which NumPy would give up and queue for at each column.
@compiled()
def _copy_rows(source: Column, rows: Column, target: Column) -> None:
    for index, row in enumerate(rows):
        old, new = source[row], target[index]
        for byte in range(len(old)):
            new[byte] = old[byte]


@compiled()
def _are_below(rows: Column, length: int) -> bool:
    return not ((rows < 0) | (rows >= length)).any()


@compiled()
def _renumber(parents: Column, rows: Column, old_length: int) -> None:
    """A child whose parent was dropped stays, and has none."""
    if (parents == NO_ROW).all():
        return
    new_rows = np.full(old_length, NO_ROW, np.intp)
    for index in range(len(rows) - 1, -1, -1):
        new_rows[rows[index]] = index
    for index, parent in enumerate(parents):
        if parent != NO_ROW:
            parents[index] = new_rows[parent]
