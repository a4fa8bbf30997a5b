"""What an annotated picture shows of a frame's objects."""

from collections.abc import Iterator
from typing import Any

from cotenant.data.frame import Frame
from cotenant.data.json_lines import Record, object_records
from cotenant.data.objects import Objects
from cotenant.vision.drawing import Figure, Pen
from cotenant.vision.marks import Mark

_MOST_ACTIONS = 3


def annotation(frame: Frame, objects: Objects, rows: slice) -> list[Mark]:
    """The frame's lines and zones, and over them the objects of these rows."""
    records, class_ids = object_records(objects, rows), objects["class_id"][rows].tolist()
    boxes, figures = objects["box"][rows].round().tolist(), []
    for index, record in enumerate(records):
        owner = record.get("parent", index)  # a child has the colour of its parent
        colour_key = class_ids[owner] if records[owner]["id"] is None else records[owner]["id"]
        captions = _captions(record, is_hidden=record["label"] in frame.hidden_labels)
        names = record.keys() & {"corners", "landmarks", "keypoints"}
        points = {name: record[name].tolist() for name in names}
        figures.append(Figure(boxes[index], colour_key, captions, record.get("polygons"), **points))
    pen = Pen(*frame.size)
    marks = [mark for outline in frame.outlines for mark in pen.outline(outline)]
    return [*marks, *pen.figures(figures, are_predicted=frame.is_predicted)]


def _captions(record: Record, *, is_hidden: bool) -> list[str]:
    """What was read from a hidden object, such as a plate's text, would give it away."""
    detail = f"{record['score']:.2f}" if record["id"] is None else record["id"]
    title = record["label"] if "parent" in record else f"{record['label']} {detail}"
    attributes = {} if is_hidden else record.get("attributes", {})
    actions = [("action", each) for each in record.get("actions", ())[:_MOST_ACTIONS]]
    shared = [("global id", record["global_id"])] if "global_id" in record else []
    notes = [*shared, *attributes.items(), *actions]
    return [title, *(text for note in notes for text in _texts(*note))]


def _texts(name: str, value: Any) -> Iterator[str]:
    """Nothing for a value, such as a vector, that has no short form."""
    if isinstance(value, dict) and "label" in value:
        yield str(value["label"])
    elif isinstance(value, float):
        yield f"{name} {value:.3g}"
    elif isinstance(value, str | int):
        yield f"{name} {value}"
