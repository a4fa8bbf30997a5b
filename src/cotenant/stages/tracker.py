"""Gives objects their ids, with a tracker for each source."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from cotenant.data.batch import Batch
from cotenant.data.event import Event
from cotenant.data.figures import box_the_corners
from cotenant.data.frame import Frame
from cotenant.data.objects import Objects
from cotenant.runtime.stage import Plan, Setup, Stage
from cotenant.tracking.settings import ClassGroups, Settings, class_groups, first_of_group
from cotenant.tracking.tracker import Tracker, Tracks, update_many


@dataclass
class _Progress:
    tracker: Tracker
    time_seconds: float
    frame_index: int = 0


class _Numbers(dict[str, int]):
    """A track keeps to one label. Class ids would not do, since two detectors may share them."""

    def __missing__(self, label: str) -> int:
        return self.setdefault(label, len(self))


class TrackStage(Stage):
    name = "track"
    writes = ("track_id",)

    def __init__(
        self, tracker_name: str, settings: Settings, similar_classes: ClassGroups | None
    ) -> None:
        self._tracker_name, self._settings = tracker_name, asdict(settings)
        self._similar_classes, self._numbers = class_groups(similar_classes), _Numbers()
        self._class_ids: dict[str, int] = {}  # by label

    def open(self, setup: Setup) -> Stage:
        groups = [sorted(setup.labels_of(group) or ()) for group in self._similar_classes]
        first_of_group(groups)  # refuses a class in two groups, by its name
        numbers = [[self._numbers[label] for label in group] for group in groups if len(group) > 1]
        self._settings["similar_classes"] = numbers
        return self

    def prepare(self, plan: Plan) -> None:
        Tracker(self._tracker_name).update([[0, 0, 1, 1]], [1])  # compiles it

    def process(self, batch: Batch) -> None:
        self._track(batch)

    def _track(self, batch: Batch) -> Tracks:
        trackers, elapsed_seconds, sizes = [], [], []
        for frame in batch.frames:
            progress = batch.state.get(frame.source) or self._start(batch, frame)
            trackers.append(progress.tracker)
            elapsed_seconds.append(frame.time_seconds - progress.time_seconds)
            sizes.append(frame.size)
            progress.time_seconds, progress.frame_index = frame.time_seconds, frame.index
        found = batch.objects
        classes = np.array([self._numbers[label] for label in found["label"].tolist()], np.int32)
        detections = batch.offsets, found["box"], found["score"], classes, found.get("embedding")
        views = batch.camera_motions, np.array(sizes, np.float64).reshape(-1, 2)
        tracks, _, ends = update_many(trackers, *detections, np.array(elapsed_seconds), *views)
        batch.objects = tracked = found[tracks.detection_indices]
        tracked["box"], tracked["track_id"] = tracks.boxes, tracks.track_ids
        box_the_corners(tracked)
        if self._similar_classes:
            self._relabel(found, tracked, tracks.class_ids)
        for position, track_id, number in ends.tolist():
            frame = batch.frames[position]
            moment = frame.source, frame.index, frame.time_seconds
            batch.ended_tracks.append(Event("track_end", *moment, track_id, self._label(number)))
        return tracks

    def source_ended(self, batch: Batch, source: str) -> None:
        if progress := batch.state.get(source):
            moment = source, progress.frame_index, progress.time_seconds
            for track_id, number in progress.tracker.open_tracks():
                batch.ended_tracks.append(
                    Event("track_end", *moment, track_id, self._label(number))
                )

    def _start(self, batch: Batch, first: Frame) -> _Progress:
        rate, first_id = first.reader.frame_rate, first.reader.start.track_id
        tracker = Tracker(self._tracker_name, frame_rate=rate, first_id=first_id, **self._settings)
        progress = batch.state[first.source] = _Progress(tracker, first.time_seconds - 1 / rate)
        return progress

    def _relabel(self, found: Objects, tracked: Objects, numbers: NDArray[np.int32]) -> None:
        """Give each object the class that its track has mostly had."""
        self._class_ids.update(zip(found["label"], found["class_id"].tolist(), strict=True))
        labels = np.array(list(self._numbers), object)[numbers]
        for row in np.flatnonzero(labels != tracked["label"]):
            tracked["class_id"][row] = self._class_ids[labels[row]]
        tracked["label"] = labels

    def _label(self, number: int) -> str:
        return list(self._numbers)[number]
