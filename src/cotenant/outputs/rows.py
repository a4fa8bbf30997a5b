"""Results and events as the rows of a table, whose columns are known before the first."""

from collections.abc import Iterator
from typing import Any

import orjson

from cotenant.data.batch import Batch
from cotenant.outputs.target import Target

Row = list[Any]

# By name, the type of each column in Arrow's words. "details" has all other keys, as JSON.
_MOMENT = {
    "source": "string",
    "frame": "int64",
    "time_seconds": "float64",
    "timestamp": "timestamp",
    "run_id": "string",
    "id": "int64",
    "label": "string",
}
_CORNERS = ("x1", "y1", "x2", "y2")
_OBJECT_COLUMNS = {**_MOMENT, **dict.fromkeys(["score", *_CORNERS], "float64"), "details": "string"}
_EVENT_COLUMNS = {
    "type": "string",
    **_MOMENT,
    **dict.fromkeys(["line", "direction", "zone"], "string"),
    **dict.fromkeys(["dwell_seconds", "seconds"], "float64"),
    **dict.fromkeys(["snapshot", "clip", "event_id", "details"], "string"),
}
_FITTING = {"string": (str,), "timestamp": (str,), "int64": (int,), "float64": (float, int)}


def columns_of(target: Target) -> dict[str, str]:
    return _EVENT_COLUMNS if target.is_for_events else _OBJECT_COLUMNS


def rows_of(target: Target, batch: Batch) -> Iterator[Row]:
    """They are made from the JSON lines, so that the two always agree."""
    columns = [(name, _FITTING[kind]) for name, kind in columns_of(target).items()][:-1]
    for line in map(orjson.loads, target.json_lines(batch)):
        for record in [line] if target.is_for_events else _objects_in(line):
            # A stage's event may use a column's name for a value of another type.
            row = [record.pop(n) if type(record.get(n)) in types else None for n, types in columns]
            rest = {key: value for key, value in record.items() if value is not None}
            yield [*row, orjson.dumps(rest).decode() if rest else None]


def _objects_in(line: dict[str, Any]) -> Iterator[dict[str, Any]]:
    moment = {name: line.get(name) for name in (*_MOMENT, "predicted")}
    for each in line["objects"]:
        corners = dict(zip(_CORNERS, each.pop("box"), strict=True))
        yield moment | each | corners
