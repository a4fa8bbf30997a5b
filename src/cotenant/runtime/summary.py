"""How a run went."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from cotenant.data.reader import ShedCause
from cotenant.models.model import Placement
from cotenant.tables import table

# As in counts["door"]["lines"]["entrance"]["in"]["person"]. A line has "in" and "out". Each of
# "zones" has "entered", "exited" and "inside". A label that has not been counted is left out.
Counts = Mapping[str, Mapping[str, Mapping[str, Mapping[str, Mapping[str, int]]]]]


@dataclass(frozen=True, kw_only=True)
class Summary:
    frames: int
    seconds: float  # from the start of decoding, so without loading the models
    stage_seconds: Mapping[str, float]  # at work, for each of the stage's threads
    placements: Mapping[str, Placement]  # by stage
    decoders: Mapping[str, str]  # by source
    shed_frames: Mapping[ShedCause, Mapping[str, int]]  # by cause, and then by live source
    reconnects: Mapping[str, int]  # by live source
    problems: Mapping[str, str]  # why each source that is down is so
    active_sources: tuple[str, ...]  # those that have not ended
    queue_depths: Mapping[str, int]  # waiting for each stage: frames for the first, else batches
    gpu_bytes: int  # in use by all processes; in a cluster, on the fullest GPU
    gpu_bytes_by_use: Mapping[str, int]  # roughly: each stage's models, frames and decoders
    notes: tuple[str, ...]
    counts: Counts = field(default_factory=dict)  # by source, for those with lines or zones

    @property
    def frames_per_second(self) -> float:
        return self.frames / self.seconds if self.seconds else 0.0

    @property
    def dropped_frames(self) -> dict[str, int]:
        """By live source, those that were shed because the run could not keep up."""
        return _added(each for cause, each in self.shed_frames.items() if cause != "max_fps")

    @property
    def limiting_stage(self) -> str:
        """Stages run at once, so the busiest sets the rate."""
        return max(self.stage_seconds, key=self.stage_seconds.__getitem__, default="unknown")

    def __str__(self) -> str:
        lines = [
            f"{self.frames} frames in {self.seconds:.2f} s: {self.frames_per_second:.1f} a second"
        ]
        where = {stage: f"{each}. {each.reason}" for stage, each in self.placements.items()}
        where["decode"] = " and ".join(sorted(set(self.decoders.values())))
        frames, whole_seconds = max(self.frames, 1), max(self.seconds, 1e-9)
        rows = (
            [
                stage,
                1e3 * seconds / frames,
                round(100 * seconds / whole_seconds),
                where.get(stage, ""),
            ]
            for stage, seconds in self.stage_seconds.items()
        )
        lines.append(table(["Stage", "ms a frame", "% busy", "where"], rows))
        lines.append(f"The stage that limits this run is {self.limiting_stage}.")
        if self.gpu_bytes:
            rest = max(self.gpu_bytes - sum(self.gpu_bytes_by_use.values()), 0)
            uses = {**self.gpu_bytes_by_use, "CUDA itself and other programs": rest}
            parts = ", ".join(f"{use} {size >> 20}" for use, size in uses.items())
            lines.append(f"GPU memory: {self.gpu_bytes >> 20} MiB. Roughly: {parts}.")
        lines += [
            f"{name} dropped {count} frames, since the {cause} was behind."
            for cause in ("pipeline", "decoder")
            for name, count in self.shed_frames[cause].items()
        ]
        lines += [f"{name} reconnected {count} times." for name, count in self.reconnects.items()]
        lines += [
            f"{source}, {name}: {', '.join(map(_described, ways.items()))}."
            for source, kinds in self.counts.items()
            for shapes in kinds.values()
            for name, ways in shapes.items()
        ]
        return "\n".join([*lines, *self.notes])


def joined(parts: Sequence[Summary], *, at_once: bool) -> Summary:
    """Of runs that went side by side, or one after another."""
    current = parts if at_once else parts[-1:]
    lengths = [each.seconds for each in parts]
    busy = _added(each.stage_seconds for each in parts)
    fullest = max(current, key=lambda each: each.gpu_bytes, default=None)
    return Summary(
        frames=sum(each.frames for each in parts),
        seconds=max(lengths, default=0.0) if at_once else sum(lengths),
        stage_seconds={stage: seconds / len(current) for stage, seconds in busy.items()},
        placements={stage: where for each in parts for stage, where in each.placements.items()},
        decoders={name: decoder for each in parts for name, decoder in each.decoders.items()},
        shed_frames={
            cause: _added(each.shed_frames[cause] for each in parts)
            for cause in get_args(ShedCause)
        },
        reconnects=_added(each.reconnects for each in parts),
        problems={name: problem for each in current for name, problem in each.problems.items()},
        active_sources=tuple(name for each in current for name in each.active_sources),
        queue_depths=_added(each.queue_depths for each in current),
        gpu_bytes=fullest.gpu_bytes if fullest else 0,
        gpu_bytes_by_use=fullest.gpu_bytes_by_use if fullest else {},
        notes=tuple(dict.fromkeys(note for each in parts for note in each.notes)),
    )


def _described(count: tuple[str, Mapping[str, int]]) -> str:
    way, by_label = count
    parts = ", ".join(f"{label} {number}" for label, number in by_label.items() if number)
    return f"{sum(by_label.values())} {way}" + (f" ({parts})" if parts else "")


def _added(tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    total: collections.Counter[str] = collections.Counter()
    for counts in tables:
        total.update(counts)
    return dict(total)
