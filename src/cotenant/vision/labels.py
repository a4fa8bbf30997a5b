"""Class names: from a model's metadata, from the user, or COCO's."""

import ast
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cotenant.errors import UsageError, unknown
from cotenant.vision.label_files import read_labels

_COCO_BY_ID = """
-, person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
-, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra,
giraffe, -, backpack, umbrella, -, -, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball,
kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, -, wine glass,
cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza,
donut, cake, chair, couch, potted plant, bed, -, dining table, -, -, toilet, -, tv, laptop, mouse,
remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, -, book, clock, vase,
scissors, teddy bear, hair drier, toothbrush
"""
# COCO numbers its 80 classes from 1 to 90, with gaps. The DETR family keeps those numbers.
COCO_91 = tuple(name.strip().replace("-", "N/A") for name in _COCO_BY_ID.split(","))
COCO_80 = tuple(name for name in COCO_91 if name != "N/A")
COCO = "coco"  # as labels, in place of a file

_MOST_CLASSES = 10_000  # for a model that gives class numbers

LabelsOption = Sequence[str] | str | os.PathLike[str]


def literal(metadata: Mapping[str, Any], key: str) -> Any:
    """A metadata value, which ONNX files hold as Python's `str()` of it."""
    return evaluated(metadata.get(key))


def evaluated(value: Any) -> Any:
    """What text spells in Python's notation. Any other value is returned as it is."""
    try:
        return ast.literal_eval(value) if isinstance(value, str) else value
    except (ValueError, SyntaxError):
        return value


def choose_labels(
    given: LabelsOption | None,
    metadata: Mapping[str, Any],
    count: int | None,
    *,
    usual: Sequence[tuple[str, ...]] = (),
) -> tuple[tuple[str, ...], str]:
    """A name for each of `count` classes, and where the names came from.

    `usual` has the names to take if nothing states any. If the count is not known, the classes
    past the last name go by their numbers.
    """
    labels, origin = stated_labels(given, metadata, count), "its own labels"
    if given is not None:
        is_sparse = labels is COCO_80 and (count in (91, 92) or COCO_91 in usual)
        labels, origin = COCO_91 if is_sparse else labels, "the labels given"
        if count not in (None, len(labels)) and not is_sparse:
            raise UsageError(
                f"The labels {given} name {len(labels)} classes, but the model has {count}. "
                "Give one name for each class; in a file, one a line."
            )
    elif not labels:
        labels, origin = (usual[0], "COCO's labels") if usual else ((), "numbers for labels")
    return (*labels[:count], *map(str, range(len(labels), count or _MOST_CLASSES))), origin


def stated_labels(
    given: LabelsOption | None, metadata: Mapping[str, Any], count: int | None
) -> tuple[str, ...]:
    """The user's, or else the model's own, or else none."""
    if isinstance(given, str | os.PathLike):
        return COCO_80 if given == COCO else read_labels(Path(given).expanduser(), count)
    if given is not None:
        return tuple(given)
    names = literal(metadata, "names")
    if not isinstance(names, list | dict):
        return ()
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    by_number = {int(number): str(name) for number, name in pairs if str(number).isdecimal()}
    numbers = range(min(max(by_number, default=-1) + 1, max(len(by_number), _MOST_CLASSES)))
    return tuple(by_number.get(number, str(number)) for number in numbers)


def wanted_classes(classes: Sequence[str | int] | None, labels: Sequence[str]) -> list[bool]:
    """For each label, whether `classes` has it by name or by number. None means all."""
    if classes is None:
        return [True] * len(labels)
    classes = classes.split(",") if isinstance(classes, str) else classes
    if not classes:
        raise UsageError("The list of classes is empty. Name one, or leave it out to keep all.")
    wanted = [False] * len(labels)
    for each in classes:
        name = str(each).strip()
        numbers = [n for n, label in enumerate(labels) if label.casefold() == name.casefold()]
        if not numbers and name.isdecimal() and int(name) < len(labels):
            numbers = [int(name)]
        if not numbers:
            names = [label for label in labels if not label.isdecimal()]
            if not names and not name.isdecimal():
                raise UsageError(
                    f"Unknown class {name!r}: the model has numbers for its classes, and no names. "
                    "Ask for a number, or name them with --detector-labels coco or "
                    "--detector-labels FILE; in Python, Detector(labels=...)."
                )
            raise UsageError(unknown("class", name, dict.fromkeys(names or labels[:100])))
        for number in numbers:
            wanted[number] = True
    return wanted
