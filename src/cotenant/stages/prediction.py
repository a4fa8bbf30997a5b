"""Detecting in every Nth frame only, with the tracker's prediction in the frames between."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.figures import carry_figures
from cotenant.data.frame import Frame
from cotenant.data.objects import NO_ROW, Column, Objects
from cotenant.runtime.stage import Stage
from cotenant.stages.tracker import TrackStage

_LATEST = ""  # the key of each source's latest sighting, since no source has this name


class SkipStage(Stage):
    """Marks the frames that the detector is to pass over.

    A source's frames are counted in runs of `period`, and the first that comes of each run is
    detected. So frames that were dropped on the way do not make the detections rarer still.
    """

    name = "skip"
    writes = ()

    def __init__(self, period: int) -> None:
        self._period = period

    def process(self, batch: Batch) -> None:
        for frame in batch.frames:
            run = frame.index // self._period, frame.size  # boxes do not carry to another size
            frame.is_predicted = batch.state.get(frame.source) == run
            batch.state[frame.source] = run


@dataclass(eq=False)
class _Tracked:
    """The tracks of one batch's detected frames."""

    objects: Objects
    velocities: Column


@dataclass
class _Sighting:
    """The tracks of a source's latest detected frame."""

    tracked: _Tracked
    rows: range
    time_seconds: float
    last_moment: tuple[int, float] = (0, 0.0)  # the index and time of the source's last frame


class _Gap(NamedTuple):
    """A predicted frame."""

    position: int  # in its batch
    rows: range  # of the tracks that it shows
    seconds: float  # since those were detected


class PredictingTrackStage(TrackStage):
    """The trackers see only the detected frames, so a predicted one never counts as a miss."""

    def process(self, batch: Batch) -> None:
        positions = [at for at, frame in enumerate(batch.frames) if not frame.is_predicted]
        detected = batch.parted(positions)[0]
        detected.state, detected.ended_tracks = batch.state, batch.ended_tracks
        if batch.camera_motions is not None:
            detected.camera_motions = batch.camera_motions[positions]
        velocities = self._track(detected).velocities if positions else np.empty((0, 2))
        tracked = _Tracked(detected.objects, velocities)
        gaps = _gaps(batch.frames, tracked, detected.offsets, batch.state.setdefault(_LATEST, {}))
        predicted = [_predicted(*each, batch.camera_motions) for each in gaps.items()]
        seen = detected.objects.with_frames(np.array(positions)[detected.objects["frame"]])
        batch.objects = Objects.joined([*predicted, seen])

    def source_ended(self, batch: Batch, source: str) -> None:
        if sighting := batch.state.get(_LATEST, {}).pop(source, None):
            progress = batch.state[source]
            progress.frame_index, progress.time_seconds = sighting.last_moment
        super().source_ended(batch, source)


def _gaps(
    frames: Sequence[Frame], tracked: _Tracked, offsets: Column, latest: dict[str, _Sighting]
) -> dict[_Tracked, list[_Gap]]:
    """The predicted frames, by the table that has their tracks. It brings `latest` up to date."""
    gaps = collections.defaultdict(list)
    spans = map(range, offsets[:-1].tolist(), offsets[1:].tolist())
    for position, frame in enumerate(frames):
        if frame.is_predicted:
            sighting = latest[frame.source]
            seconds = frame.time_seconds - sighting.time_seconds
            gaps[sighting.tracked].append(_Gap(position, sighting.rows, seconds))
        else:
            sighting = latest[frame.source] = _Sighting(tracked, next(spans), frame.time_seconds)
        sighting.last_moment = frame.index, frame.time_seconds
    return gaps


def _predicted(tracked: _Tracked, gaps: Sequence[_Gap], camera_motions: Column | None) -> Objects:
    """Copies of the tracks' rows, moved at their velocities, for all of these frames at once."""
    rows = np.array([row for gap in gaps for row in gap.rows], np.intp)
    counts, copies = [len(gap.rows) for gap in gaps], np.arange(len(rows))
    positions = np.repeat([gap.position for gap in gaps], counts)
    objects = tracked.objects[rows].with_frames(positions)
    parents = tracked.objects["parent"][rows]  # each frame's children get that frame's parents
    objects["parent"] = np.where(parents == NO_ROW, NO_ROW, parents - rows + copies)
    if "embedding" in objects:  # a prediction is no new view of its object
        objects["embedding"].fill(0)

    shifts = tracked.velocities[rows] * np.repeat([gap.seconds for gap in gaps], counts)[:, None]
    corners = objects["box"].reshape(-1, 2, 2) + shifts[:, None]
    if camera_motions is not None:
        centres, motions = corners.mean(axis=1), camera_motions[positions]
        moved = np.einsum("nij,nj->ni", motions[:, :, :2], centres) + motions[:, :, 2]
        corners += (moved - centres)[:, None]
    carry_figures(objects, copies, corners.reshape(-1, 4))
    return objects
