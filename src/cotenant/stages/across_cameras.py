"""Gives the tracks of all sources a `global_id`, which one object keeps from camera to camera."""

import logging
import math
from dataclasses import dataclass, field

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.frame import Frame
from cotenant.data.objects import NO_ROW
from cotenant.data.reader import Reader
from cotenant.runtime.stage import Stage
from cotenant.tracking.across.matcher import Matcher
from cotenant.tracking.across.tracks import View

log = logging.getLogger(__name__)

_WHOLE_RUN = ""  # in a stage's state, since no source has this name
_MOST_DRIFT = 0.05  # seconds a second, between a camera's clock and ours
_MOST_DELAY_SECONDS = 10.0


@dataclass
class _Camera:
    view: View = field(default_factory=View)
    shift_seconds: float = math.inf
    last_seconds: float = 0.0

    def seconds_of(self, frame: Frame) -> float:
        """On the clock that all sources share."""
        seconds = frame.time_seconds
        if not frame.reader.is_live:
            return seconds
        # Frames come in bursts, so the one that was delayed least says when the others were taken.
        drifted = self.shift_seconds + _MOST_DRIFT * (seconds - self.last_seconds)
        shift = frame.arrived_at - seconds
        self.shift_seconds = max(min(shift, drifted), shift - _MOST_DELAY_SECONDS)
        self.last_seconds = seconds
        return seconds + self.shift_seconds


class AcrossCamerasStage(Stage):
    name = "across cameras"
    place = "gathered"
    reads, may_read, writes = ("track_id",), ("position", "embedding"), ("global_id",)
    in_step = True

    def __init__(self, *, has_embedder: bool) -> None:
        self._has_embedder = has_embedder

    def accept(self, reader: Reader) -> None:
        if reader.settings.ground is None and not (self._has_embedder and reader.has_pictures):
            log.warning(
                "The tracks of %s cannot be matched with those of other cameras. "
                "Give it a ground, or pictures and an embedder.",
                reader.name,
            )

    def process(self, batch: Batch) -> None:
        matcher = batch.state.get(_WHOLE_RUN) or batch.state.setdefault(_WHOLE_RUN, Matcher())
        objects = batch.objects
        ids, labels, scores = objects["track_id"], objects["label"], objects["score"]
        positions, embeddings = objects.get("position"), objects.get("embedding")
        places = np.full(len(objects), np.nan, complex)
        if positions is not None:
            places.real, places.imag = positions.T
        global_ids = np.full(len(objects), NO_ROW)
        is_tracked = (ids != NO_ROW) & (objects["parent"] == NO_ROW)
        for frame, start, stop in zip(batch.frames, batch.offsets, batch.offsets[1:], strict=False):
            camera = batch.state.get(frame.source) or batch.state.setdefault(
                frame.source, _Camera()
            )
            rows = start + np.flatnonzero(is_tracked[start:stop])
            tracks = ids[rows].tolist(), labels[rows].tolist(), places[rows].tolist()
            looks = None if embeddings is None else (embeddings[rows], scores[rows])
            global_ids[rows] = matcher.update(camera.view, camera.seconds_of(frame), *tracks, looks)
        objects["global_id"] = global_ids
