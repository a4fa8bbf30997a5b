"""Frames and events as JSON lines."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from cotenant.data.frame import Frame
from cotenant.data.objects import NO_ROW, Column, Objects, as_list
from cotenant.jit import compiled

if TYPE_CHECKING:
    from cotenant.data.event import Event

Record = dict[str, Any]

_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


def object_records(objects: Objects, rows: slice) -> list[Record]:
    """For the rows of one frame, or of several: NumPy is then called once for all of them."""
    labels, ids = objects["label"][rows].tolist(), objects.get("track_id")
    track_ids = [NO_ROW] * len(labels) if ids is None else ids[rows].tolist()
    boxes, scores = _rounded(objects["box"][rows], 2), _rounded(objects["score"][rows], 4)
    records = [
        {"id": None if track_id == NO_ROW else track_id, "box": box, "score": score, "label": label}
        for track_id, box, score, label in zip(track_ids, boxes, scores, labels, strict=True)
    ]
    frames = objects["frame"]
    for record, parent in zip(records, objects["parent"][rows].tolist(), strict=True):
        if parent != NO_ROW:  # NumPy's own search would give up the GIL for each
            record["parent"] = parent - bisect.bisect_left(frames, frames[parent])
    for name in ("landmarks", "keypoints", "corners"):
        if (points := objects.get(name)) is not None:
            _add(records, name, _points_of_each(points[rows]))
    if (polygons := objects.get("polygons")) is not None:
        _add(records, "polygons", polygons[rows].tolist())
    if (global_ids := objects.get("global_id")) is not None:
        _add(records, "global_id", [None if n == NO_ROW else n for n in global_ids[rows].tolist()])
    if (positions := objects.get("position")) is not None:
        places = _rounded(positions[rows], 3)
        _add(records, "position", [None if math.isnan(each[0]) else each for each in places])
    if (speeds := objects.get("speed")) is not None:
        _add(records, "speed", [None if math.isnan(v) else v for v in _rounded(speeds[rows], 3)])
    for name, column in objects.attributes():
        for record, value in zip(records, as_list(column[rows]), strict=True):
            if value is not None:
                record.setdefault("attributes", {})[name] = value
    if (actions := objects.get("actions")) is not None:
        _add(records, "actions", actions[rows].tolist())
    return records


def frame_line(frame: Frame, objects: list[Record], events: Sequence[Event]) -> bytes:
    line = _moment(frame.source, frame.index, frame.time_seconds)
    if frame.timestamp:
        line |= _stamps(frame.timestamp, frame.run_id)
    if frame.is_predicted:
        line["predicted"] = True
    line["objects"] = objects
    if events:
        line["events"] = list(map(_event_record, events))
    return orjson.dumps(line, default=_plain, option=_OPTIONS)


def event_line(event: Event) -> bytes:
    return orjson.dumps(_event_record(event), default=_plain, option=_OPTIONS)


def _event_record(event: Event) -> Record:
    moment = _moment(event.source, event.frame, event.time_seconds)
    if event.timestamp:
        moment |= _stamps(event.timestamp, event.run_id)
    record = {"type": event.type, **moment, "id": event.id, "label": event.label, **event.details}
    return record | {"event_id": event.event_id} if event.event_id else record


def _stamps(timestamp: datetime, run_id: str | None) -> Record:
    return {"timestamp": timestamp.isoformat(timespec="milliseconds"), "run_id": run_id}


def _moment(source: str, frame_index: int, time_seconds: float) -> Record:
    name = source.encode(
        errors="replace"
    ).decode()  # a file's name may hold bytes that are not text
    return {"source": name, "frame": frame_index, "time_seconds": round(time_seconds, 6)}


def _add(records: list[Record], key: str, values: list[Any]) -> None:
    for record, value in zip(records, values, strict=True):
        if value is not None:
            record[key] = value


def _points_of_each(column: Column) -> list[Column | None]:
    """They stay arrays, which orjson writes with no Python for each point."""
    rounded, counts = _round_points(column)
    pairs = zip(rounded, counts.tolist(), strict=True)
    return [points[:count] if count else None for points, count in pairs]


@compiled()  # so as to keep the GIL, which NumPy would give up at every step
def _round_points(column: Column) -> tuple[Column, Column]:
    """With how many points each object has, since NaN fills up the rest."""
    rounded, counts = np.empty(column.shape, np.float64), np.zeros(len(column), np.intp)
    for (row, point, axis), value in np.ndenumerate(column):
        steps = 100.0 if axis < 2 else 10_000.0  # the third value is a score
        rounded[row, point, axis] = np.rint(value * steps) / steps
        if np.isfinite(value):
            counts[row] = point + 1
    return rounded, counts


def _plain(value: Any) -> Any:
    """For whatever a user's stage gave an object."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _rounded(values: Column, decimals: int) -> list[Any]:
    return values.astype(np.float64).round(decimals).tolist()
