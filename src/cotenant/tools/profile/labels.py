"""Names that tell the runs of one report apart."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cotenant.tensors import Shape
from cotenant.tools.array_files import is_path
from cotenant.tools.inputs import Request


def model_names(sources: Sequence[Any], names: Sequence[str]) -> list[str]:
    """Models that share a name get as many of their folders as it takes, or else a number."""
    labels = list(names)
    for name in set(names):
        sharers = [index for index, each in enumerate(names) if each == name]
        paths = {i: Path(sources[i]).absolute().parts for i in sharers if is_path(sources[i])}
        distinct = set(paths.values())
        depth = 1
        while len({parts[-depth:] for parts in distinct}) < len(distinct):
            depth += 1
        for index, parts in paths.items() if depth > 1 else ():
            labels[index] = Path(*parts[-depth:]).as_posix()
    totals, seen = collections.Counter(labels), collections.Counter[str]()
    for index, label in enumerate(labels):
        seen[label] += 1
        if totals[label] > 1:
            labels[index] = f"{label} #{seen[label]}"
    return labels


def shape_labels(requests: Sequence[Request]) -> list[str]:
    """For each request, those of its shapes that are not the same in all the others."""
    asked = [
        {**{name: each.optimal for name, each in request.ranges.items()}, **request.shapes}
        for request in requests
    ]
    labels = []
    for shapes in asked:
        names_by_shape: dict[Shape, list[str]] = {}
        for name, shape in shapes.items():
            if any(other.get(name) != shape for other in asked):
                names_by_shape.setdefault(shape, []).append(name)
        labels.append(
            ", ".join(
                f"{first_and_count(names)}: {'x'.join(map(str, shape))}"
                for shape, names in names_by_shape.items()
            )
        )
    return labels


def first_and_count(names: Sequence[str]) -> str:
    return " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"
