"""What a report says, whether as text or as a page."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from cotenant.backends.tensorrt.origins import is_stretch
from cotenant.tables import shortened
from cotenant.tensors import TensorSpec, format_shape
from cotenant.tools.profile.labels import first_and_count
from cotenant.tools.profile.layers import Layer, at_any_depth
from cotenant.tools.profile.parts import Breakdown
from cotenant.tools.profile.results import Profile
from cotenant.tools.profile.times import Statistics

SLOWEST_LAYERS = 10
_MOST_REMARKS = 3
_MOST_TENSORS = 6  # of more than these, those of one type and shape are listed as one

TERMS = {
    "query": "One call of the model, on one batch. All times are milliseconds (ms) for a query.",
    "latency": "Copy in, compute and copy out, added up.",
    "enqueue": "The host's time to queue the model. On the CPU, that is the model's whole time.",
    "copy in, copy out": "Moving the inputs to the GPU, and the outputs back.",
    "compute": "The time from the model's start to its end, on its device.",
    "median, p90, p95, p99": "The times within which 50, 90, 95 and 99% of the queries ended.",
    "throughput": "Queries a second. On a GPU, one query's copies overlap another's compute.",
    "layer": "What the backend runs as one step. It may hold several nodes of the model.",
    "part": "A block of the model, such as an attention, that was timed as a model of its own.",
    "GPU MiB": "The growth in the GPU's used memory from loading and running the model.",
    "x fastest": "A run's median latency, over that of the fastest run.",
    "slowdown": "The median latency beside the other models, over that alone.",
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]

    def without_empty_columns(self) -> "Table":
        kept = [
            index
            for index in range(len(self.header))
            if any(row[index] not in ("", None) for row in self.rows)
        ]
        return Table([self.header[i] for i in kept], [[row[i] for i in kept] for row in self.rows])


def heading(profile: Profile) -> str:
    at_shapes = f" at {profile.variant}" if profile.variant else ""
    return f"{profile.name}{at_shapes}: {profile.placement}"


def speed(profile: Profile) -> str:
    latency = profile.milliseconds["latency"]
    return (
        f"A query takes {latency.median:.3f} ms at the median, and {latency.p99:.3f} ms at p99. "
        f"It runs {profile.queries_per_second:.1f} queries a second."
    )


def comparison(profiles: Sequence[Profile]) -> Table:
    header = ["Model", "shapes", "backend", "device", "precision", "median ms", "x fastest"]
    header += ["p99 ms", "queries/s", "GPU MiB"]
    header += ["queries/s together", "median ms together", "slowdown"]
    fastest_ms = min(each.milliseconds["latency"].median for each in profiles)
    rows = []
    for each in profiles:
        where, latency, together = each.placement, each.milliseconds["latency"], each.times_together
        rows.append(
            [
                *(each.name, each.variant, where.backend, where.device, where.precision),
                *(latency.median, latency.median / fastest_ms, latency.p99),
                each.queries_per_second,
                None if where.device == "cpu" else each.gpu_bytes >> 20,
                together.queries_per_second if together else None,
                together.statistics()["latency"].median if together else None,
                each.slowdown,
            ]
        )
    return Table(header, rows).without_empty_columns()


def tensors(profile: Profile) -> dict[str, str]:
    made_up = profile.generated_inputs
    real = [spec for spec in profile.inputs if spec.name not in made_up]
    generated = [spec for spec in profile.inputs if spec.name in made_up]
    listed = {"Real inputs": real, "Generated inputs": generated, "Outputs": profile.output_specs}
    return {title: _listed(specs) for title, specs in listed.items() if specs}


def _listed(specs: Sequence[TensorSpec]) -> str:
    if len(specs) <= _MOST_TENSORS:
        return "; ".join(map(str, specs))
    alike: dict[str, list[str]] = {}
    for spec in specs:
        alike.setdefault(f"{spec.dtype} {format_shape(spec.shape)}", []).append(spec.name)
    return "; ".join(f"{first_and_count(names)}: {form}" for form, names in alike.items())


def notes(profile: Profile) -> list[str]:
    """What is said in the same words of many inputs, such as a decoder's caches, is said once."""
    inputs = {spec.name for spec in profile.inputs}
    subjects: dict[str, list[str]] = {}
    for note in profile.notes:
        name, _, rest = note.partition(": ")
        if name in inputs:
            subjects.setdefault(rest, []).append(name)
        else:
            subjects[note] = []
    return [
        f"{first_and_count(names)}: {said}" if names else said for said, names in subjects.items()
    ]


def conditions(profile: Profile) -> dict[str, str]:
    found = {
        "Placement": profile.placement.reason,
        "Settings": str(profile.settings),
        "Queries timed": str(len(profile.times)),
    }
    if profile.placement.device != "cpu":
        found["GPU memory"] = f"{profile.gpu_bytes >> 20} MiB"
    return found


def phases(profile: Profile) -> Table:
    header = ["ms", *(each.name for each in dataclasses.fields(Statistics))]
    found = profile.milliseconds.items()
    rows = [[name.replace("_", " "), *dataclasses.astuple(each)] for name, each in found]
    return Table(header, rows)


class Named(NamedTuple):
    """The name of a layer or a part, with the model's nodes that it holds."""

    name: str
    nodes: tuple[str, ...]


def parts(breakdown: Breakdown) -> Table:
    rows = [
        [Named(each.kind, each.nodes), each.place, each.count, each.median_ms, each.percent]
        for each in sorted(breakdown.parts, key=lambda part: -part.median_ms)
    ]
    return Table(["Part", "where", "blocks", "ms for all", "%"], rows)


def layers(shown: Iterable[Layer], profile: Profile) -> Table:
    is_split = any(layer.piece for layer in profile.layers)
    rows = [
        [
            *(Named(each.name, each.nodes), each.module, each.operator, each.inside),
            f"{each.piece + 1}: {each.backend}" if is_split else "",
            *(each.mean_ms, each.median_ms, each.percent),
        ]
        for each in shown
    ]
    header = ["Layer", "module", "operator", "inside", "piece", "mean ms", "median ms", "%"]
    return Table(header, rows).without_empty_columns()


def remarks(profile: Profile) -> list[str]:
    """A sentence on each of the slowest layers that have others inside them."""
    found = []
    for layer in sorted(at_any_depth(profile.layers), key=lambda layer: -layer.total_ms):
        name, share = shortened(layer.name), f"{layer.percent:.0f}% of the layers' time"
        if layer.ran:
            ran = " and ".join(_how_often(graph, count) for graph, count in layer.ran.items())
            found.append(f"The {layer.operator} node {name} ran {ran}, and takes {share}.")
        elif is_stretch(layer.name) and len(layer.nodes) > 1:
            found.append(
                f"The fused layer {name} takes {share}. To judge by the layers' names, it holds "
                f"{len(layer.nodes)} ONNX nodes, from {layer.nodes[0]} to {layer.nodes[-1]}."
            )
    return found[:_MOST_REMARKS]


def _how_often(graph: str, count: float) -> str:
    return f"its {graph}" if count == 1 else f"its {graph} {count:g} times"
