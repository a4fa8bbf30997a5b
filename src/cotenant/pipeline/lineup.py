"""Puts a pipeline's stages in order, checks that order, and opens each stage once."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from cotenant.backends.options import LoadOptions
from cotenant.data.objects import BASIC_COLUMNS, KNOWN_COLUMNS
from cotenant.data.reader import Reader
from cotenant.data.source import class_names
from cotenant.errors import UsageError, check_choice
from cotenant.locks import ForkAwareLock
from cotenant.models.files import files_named
from cotenant.picture_models.detector_model import Detector
from cotenant.runtime.stage import DETECTIONS, PICTURE, Place, Setup, Stage, name_of
from cotenant.stages.across_cameras import AcrossCamerasStage
from cotenant.stages.camera_motion import CameraMotionStage
from cotenant.stages.embedder import Embedder, EmbedStage
from cotenant.stages.first_detector import DetectStage
from cotenant.stages.ground import GroundStage
from cotenant.stages.kept_detections import KeepDetectionsStage
from cotenant.stages.prediction import PredictingTrackStage, SkipStage
from cotenant.stages.recorded import RecordedStage
from cotenant.stages.redact import check_redaction_comes_last
from cotenant.stages.refiner import RefineStage
from cotenant.stages.tracker import TrackStage
from cotenant.stages.whole_frame import WholeFrameStage
from cotenant.tracking.settings import Settings
from cotenant.tracking.tracker import Tracker
from cotenant.zoo import DEFAULT_DETECTOR, DEFAULT_EMBEDDER

_WHERE_FROM = {
    "track_id": "a tracker. Choose one, or use `cotenant track`",
    "global_id": "across_cameras. Turn that on",
    "embedding": "an embedder. Name one",
    "landmarks": "a detector that gives landmarks",
    "keypoints": "a pose detector or a Pose stage",
    "corners": "a detector of turned boxes",
    "polygons": "a detector that gives masks",
}


class Lineup:
    """Takes those keywords of `Pipeline` that say what it is to do."""

    def __init__(
        self,
        options: LoadOptions,
        detector: Any,
        embedder: Any,
        *,
        stages: Sequence[Stage],
        classes: Sequence[str | int] | None,
        tracker: str | None,
        lost_seconds: float | None,
        start_score: float | None,
        start_frames: int | None,
        similar_classes: Sequence[Sequence[str | int]] | None,
        camera_motion: bool,
        refine_tracks: bool,
        across_cameras: bool,
    ) -> None:
        if tracker is None and (camera_motion or refine_tracks):
            raise UsageError("camera_motion and refine_tracks need a tracker. Choose one.")
        settings = Settings(lost_seconds, start_score, start_frames)
        if tracker is None and (settings != Settings() or similar_classes):
            raise UsageError(
                "lost_seconds, start_score, start_frames and similar_classes need a tracker. "
                "Choose one."
            )
        if across_cameras and (tracker is None or refine_tracks):
            raise UsageError(
                "across_cameras matches tracks as they come, so it needs a tracker, and cannot "
                "wait for refine_tracks. Choose a tracker, and leave refine_tracks off."
            )
        before, after, gathered = _by_place(stages)
        across = [AcrossCamerasStage(has_embedder=embedder is not None)] if across_cameras else []
        self._asked_for = {name for s in (*stages, *across) for name in (*s.reads, *s.may_read)}
        detector, embedder = _as(Detector, detector), _as(Embedder, embedder)
        period = detector.every_frames if detector else 1
        if tracker is None and period > 1:
            raise UsageError(
                "The detector's every_frames needs a tracker, which predicts the frames in "
                "between. Choose one, or use `cotenant track`."
            )
        self._skipping = [SkipStage(period)] if period > 1 else []
        self._choices = list(filter(None, [detector, embedder, *stages]))
        self.has_tracker = tracker is not None
        self.names_a_detector = bool(detector and detector.model != DEFAULT_DETECTOR)
        example, classes = (
            tracker and Tracker(tracker, start_score=start_score),
            class_names(classes),
        )
        min_score = example.min_score if example else None
        self._detect = detector and DetectStage(detector, classes, min_score)
        self._recorded = RecordedStage(classes)

        # With nothing to find objects, each frame is one. It joins after the tracker, since the
        # frames of a folder or a video need not show the same thing.
        finds_objects = detector or before or any(stage.adds_labels for stage in stages)
        self._whole_frames = [] if finds_objects else [WholeFrameStage()]
        after = [*self._whole_frames, *after]

        is_read = any("embedding" in stage.reads for stage in stages)
        is_named = bool(embedder and embedder.model != DEFAULT_EMBEDDER)
        is_wanted = example.uses_embeddings if example else is_named
        is_wanted |= "embedding" in self._asked_for
        self._embed = EmbedStage(embedder) if embedder and is_wanted else None
        if self._embed:  # as late as it can be, so that it skips what the stages drop
            readers = (at for at, stage in enumerate(before) if "embedding" in stage.reads)
            before.insert(next(readers, len(before)), self._embed)
        self._tracking: list[Stage] = [CameraMotionStage()] if camera_motion else []
        if tracker and DETECTIONS in self._asked_for:
            self._tracking.append(KeepDetectionsStage())
        track_stage = PredictingTrackStage if self._skipping else TrackStage
        self._tracking += [track_stage(tracker, settings, similar_classes)] if tracker else []
        refining = [RefineStage()] if refine_tracks else []
        self._grounds = [GroundStage() for _ in range(1 + refine_tracks)]  # refining moves boxes
        self.gathered = [*refining, *self._grounds[1:], *across, *gathered]
        self._later = [*before, *self._tracking, self._grounds[0], *after, *self.gathered]
        self._tracking += [*refining, *across]
        if self._embed and not (is_read or is_named):  # the default one serves only the tracker
            self._tracking.append(self._embed)
        check_order([*filter(None, [self._detect]), *self._later])
        self._options, self._classes, self._lock = options, classes, ForkAwareLock()
        self._opened: dict[int, Stage] = {}  # by the id of the stage as it was given

    def stages_for(
        self, readers: Sequence[Reader], *, tracks: bool = True, may_get_detections: bool = False
    ) -> list[Stage]:
        """Opened, and told of these sources. With no sources, those for any video."""
        are_recorded = {reader.settings.detections is not None for reader in readers} or {False}
        has_pictures = not readers or any(reader.has_pictures for reader in readers)
        wanted: list[Stage] = [*self._skipping] if tracks else []
        wanted += [self._detect] if self._detect and False in are_recorded else []
        wanted += [self._recorded] if True in are_recorded or may_get_detections else []
        unwanted = {id(each) for each in ([] if tracks else self._tracking)}
        unwanted |= set() if has_pictures else {id(self._embed)}
        if False not in are_recorded:
            unwanted |= set(map(id, self._whole_frames))
        elif self._whole_frames and True not in are_recorded and self._embed in self._tracking:
            unwanted.add(id(self._embed))
        has_ground = any(reader.settings.ground is not None for reader in readers)
        if not has_ground and self._asked_for.isdisjoint(GroundStage.writes):
            unwanted |= set(map(id, self._grounds))
        stages = self.open([*wanted, *(s for s in self._later if id(s) not in unwanted)], readers)
        check_redaction_comes_last(stages)
        if tracks:
            check_order(stages)
        elif self._detect and False in are_recorded:
            for reader in readers:
                self._detect.accept(reader, is_tracked=False)
        return stages

    def open(self, given: Sequence[Stage], readers: Sequence[Reader]) -> list[Stage]:
        stages: list[Stage] = []
        with self._lock:
            for each in given:
                if id(each) not in self._opened:
                    setup = Setup(self._options, tuple(stages), self._classes)
                    self._opened[id(each)] = each.open(setup) or each
                stages.append(self._opened[id(each)])
                for reader in readers:
                    accept(stages[-1:], reader)
        return stages

    def check_can_add(self, stages: Sequence[Stage], reader: Reader) -> None:
        """`stages` are those of a run that has begun."""
        needed = self._detect if reader.settings.detections is None else self._recorded
        if needed and not any(stage is needed for stage in stages):
            kind = "without" if needed is self._detect else "with"
            raise UsageError(
                f"This run cannot take {reader.name}, since it began with no source {kind} "
                "detections. Start another."
            )
        accept(stages, reader)

    def files(self) -> Iterator[Path]:
        """Those that the models and stages may read."""
        yield from self._options.plugins
        yield from files_named([self._options.calibration])
        for choice in self._choices:
            yield from files_named(list(getattr(choice, "__dict__", {}).values()))

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            while self._opened:
                closing.callback((stage := self._opened.popitem()[1]).close)
                for model in stage.loaded_models():
                    closing.callback(model.close)


def accept(stages: Sequence[Stage], reader: Reader) -> None:
    for stage in stages:
        if PICTURE in stage.reads and not reader.has_pictures:
            raise UsageError(f"The stage {name_of(stage)} needs pictures. Name the video too.")
        reader.is_edited |= PICTURE in (stage.writes or ())
        stage.accept(reader)


def check_order(stages: Sequence[Stage]) -> None:
    written, may_be_more = {PICTURE, *BASIC_COLUMNS}, False
    for position, stage in enumerate(stages):
        for column in [each for each in stage.reads if each not in written]:
            needs = f"The stage {name_of(stage)} reads {column!r}"
            for later in stages[position + 1 :]:
                if column in (later.writes or ()):
                    raise UsageError(
                        f"{needs}, which {name_of(later)} writes after it. Put it after that stage."
                    )
            if column in KNOWN_COLUMNS or not may_be_more:
                origin = _WHERE_FROM.get(column, "an earlier stage that has it in `writes`")
                raise UsageError(f"{needs}, so it needs {origin}.")
        written.update(stage.writes or ())
        may_be_more |= stage.writes is None


def _by_place(stages: Sequence[Stage]) -> list[list[Stage]]:
    for stage in stages:
        if not isinstance(stage, Stage):
            raise UsageError(
                f"{stage!r} is not a stage. Give an instance of a cotenant.Stage, or wrap it in "
                "Classifier, Features, Actions or Function."
            )
        check_choice("place", stage.place, get_args(Place))
        if isinstance(stage.reads, str) or isinstance(stage.writes, str):
            raise UsageError(f"The reads and writes of {name_of(stage)} must be lists of names.")
    return [[stage for stage in stages if stage.place == place] for place in get_args(Place)]


def _as(kind: Any, given: Any) -> Any:
    return given if given is None or isinstance(given, kind) else kind(given)
