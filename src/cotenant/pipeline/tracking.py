"""Gives objects their ids, with a tracker for each source."""

import weakref
from dataclasses import dataclass

import numpy as np

from cotenant.pipeline.batch import Batch, Plan, Stage
from cotenant.tracking.tracker import Tracker, update_many
from cotenant.video.source import Source


@dataclass
class _Progress:
    tracker: Tracker
    time_seconds: float


class TrackStage(Stage):
    name = "track"

    def __init__(self, tracker_name: str) -> None:
        self._tracker_name = tracker_name
        self._by_source: weakref.WeakKeyDictionary[Source, _Progress] = weakref.WeakKeyDictionary()

    def prepare(self, plan: Plan) -> None:
        Tracker(self._tracker_name).update([[0, 0, 1, 1]], [1])  # compiles it

    def process(self, batch: Batch) -> None:
        trackers, elapsed_seconds = [], []
        for frame in batch.frames:
            source, now = frame.source, frame.time_seconds
            progress = self._by_source.get(source) or self._start(source, now)
            trackers.append(progress.tracker)
            elapsed_seconds.append(now - progress.time_seconds)
            progress.time_seconds = now
        found = batch.objects
        detections = batch.offsets, found.boxes, found.scores, found.class_ids, found.embeddings
        tracks, batch.offsets = update_many(
            trackers, *detections, np.array(elapsed_seconds), batch.camera_motions
        )
        found.embeddings = None  # the largest column, and of no further use
        batch.objects = found[tracks.detection_indices]
        batch.objects.boxes, batch.objects.track_ids = tracks.boxes, tracks.track_ids

    def _start(self, source: Source, first_seconds: float) -> _Progress:
        rate, first_id = source.frame_rate, source.start.track_id
        tracker = Tracker(self._tracker_name, frame_rate=rate, first_id=first_id)
        self._by_source[source] = _Progress(tracker, first_seconds - 1 / source.frame_rate)
        return self._by_source[source]
