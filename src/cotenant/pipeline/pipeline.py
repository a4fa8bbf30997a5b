"""`cotenant.Pipeline`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_type_hints, overload

from typing_extensions import Unpack

from cotenant.backends.options import LoadOptions, PipelineKeywords
from cotenant.data.result import FrameResult
from cotenant.data.source import Source, class_names
from cotenant.decoding.arrays import is_one_image
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.errors import UsageError, check_keywords
from cotenant.locks import ForkAwareLock
from cotenant.models.model import Placement
from cotenant.pipeline.calibration import Calibrator
from cotenant.pipeline.file import PipelineFile
from cotenant.pipeline.images import image_readers, results_for
from cotenant.pipeline.job import Job, RunKeywords, expected_cameras, spread
from cotenant.pipeline.lineup import Lineup
from cotenant.pipeline.preparation import Preparation, room_for
from cotenant.pipeline.reporting import final_stages
from cotenant.pipeline.run import Run
from cotenant.runtime.feeder import check_source_count
from cotenant.runtime.schedule import Schedule
from cotenant.runtime.stage import Plan, Stage, name_of
from cotenant.sources.feed import FrameFeed
from cotenant.sources.opening import probe_all, reader_for
from cotenant.writing import StrPath
from cotenant.zoo import DEFAULT_DETECTOR, DEFAULT_EMBEDDER


class Pipeline:
    """Detects and tracks objects in any number of videos at once.

    Args:
        detector: Anything that `load` takes, a loaded model, or a `Detector`. With None, objects
            come from recorded detections or from the stages, or else each frame is one.
        embedder: Likewise, or an `Embedder`. None tracks by motion alone.
        stages: Further steps, in order: built-in ones such as `Classifier`, or your own `Stage`.
        classes: The names or numbers of the classes to keep. None keeps all.
        tracker: The name of a tracker. None only detects.
        lost_seconds: How long a track that is not detected is kept.
        start_score: The lowest score that starts a track.
        start_frames: How many frames in a row must show an object before it gets an id.
        similar_classes: Groups of classes that may be taken for each other: [["car", "truck"]].
        camera_motion: Find how the camera moves, and let the tracker allow for it.
        refine_tracks: Join tracks and fill their gaps. A source's results then come once it ends.
        across_cameras: Give each track a `global_id`, which one object has in every source.
        detections: A MOT file of detections for one video, to use in place of a detector.
        batch_size: The most frames in a batch. None chooses by the sources.
        gpu_memory_bytes: The most GPU memory to plan for. None takes what is free.
        latency_budget_seconds: The longest that a live frame waits for a batch to fill.
        options: device, backend, precision, trust_code and plugins, as for `load`, for models that
            do not say otherwise. The precision is "auto" by default. For "int8", `calibration` is
            any recorded sources, and by default those of the first run.
    """

    def __init__(
        self,
        detector: Any = DEFAULT_DETECTOR,
        embedder: Any = DEFAULT_EMBEDDER,
        *,
        stages: Sequence[Stage] = (),
        classes: Sequence[str | int] | None = None,
        tracker: str | None = "default",
        lost_seconds: float | None = None,
        start_score: float | None = None,
        start_frames: int | None = None,
        similar_classes: Sequence[Sequence[str | int]] | None = None,
        camera_motion: bool = False,
        refine_tracks: bool = False,
        across_cameras: bool = False,
        detections: StrPath | None = None,
        batch_size: int | None = None,
        gpu_memory_bytes: int | None = None,
        latency_budget_seconds: float = 0.01,
        **options: Unpack[PipelineKeywords],
    ) -> None:
        if not 0 <= latency_budget_seconds <= 60:
            raise UsageError(f"The latency budget must be 0 to 60 s, not {latency_budget_seconds}.")
        check_keywords(options, KEYWORDS)
        defaults = LoadOptions(precision="auto").updated(options)
        # A device that is missing is refused before any download.
        device = CPU if defaults.device == "auto" else choose_device(defaults.device).device
        calibrator = Calibrator(defaults.calibration, class_names(classes))
        self._preparation = Preparation(device, batch_size, gpu_memory_bytes, calibrator)
        self._lineup = Lineup(
            defaults,
            detector,
            embedder,
            stages=stages,
            classes=classes,
            tracker=tracker,
            lost_seconds=lost_seconds,
            start_score=start_score,
            start_frames=start_frames,
            similar_classes=similar_classes,
            camera_motion=camera_motion,
            refine_tracks=refine_tracks,
            across_cameras=across_cameras,
        )
        self._detections = detections
        self._latency_budget_seconds = latency_budget_seconds
        self._file = PipelineFile()
        self._read_file: Callable[[], PipelineFile] | None = None
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._image_plans: dict[bool, Plan] = {}  # for one image, and for several
        self._calling = ForkAwareLock()
        self._is_closed = False
        # The default detector is fetched only once a source needs it.
        if self._lineup.names_a_detector and detections is None:
            self._lineup.stages_for(())

    @classmethod
    def from_file(cls, path: StrPath, *, trust_code: bool = False, **changes: Any) -> Pipeline:
        """The pipeline of a TOML file, whose sources and outputs are the defaults of `run`."""
        read = functools.partial(PipelineFile.read, Path(path), KEYWORDS, trust_code=trust_code)
        file = read()
        pipeline = cls(**file.pipeline_keywords() | changes, trust_code=trust_code)
        pipeline._file, pipeline._read_file = file, read
        return pipeline

    def run(self, *sources: Any, **options: Unpack[RunKeywords]) -> Run:
        """Load the models for these sources, and return a run to loop over or to wait for.

        Args:
            sources: Video files, images, folders of images, URLs, webcams, `FrameFeed`s and
                iterables of RGB arrays. A `Source` gives any of them settings of its own.

        Keyword Args:
            frames: The frames to read from each source, counted from 0.
            frame_rate: For sources that have none of their own: images, arrays and detections.
            out: Where results go: paths, URLs and `Sink`s.
            events: Likewise, for events alone.
            snapshots: A folder for a JPEG of each event.
            clips: A folder for a video of each event.
            clip_before_seconds: How much a clip shows before its event.
            clip_after_seconds: How much it shows after it.
            rotate: How often output files begin again, such as "1h".
            keep: The age past which rotated files, snapshots and clips are deleted, such as "30d".
            serve: A port, or "HOST:PORT", for the live page, the control routes, /metrics and
                /health. With it, a run may start with no source, and goes on until it is stopped.
            serve_folder: The folder whose files the control routes may add as sources.
            trace: A file for a timeline of the stages.
        """
        self._check_open()
        check_keywords(options, RunKeywords.__annotations__)
        given = with_detections(spread(sources) or self._file.sources(), self._detections)
        check_source_count(len(given))
        inputs = itertools.chain(self._lineup.files(), filter(None, [self._file.path]))
        job = Job(given, inputs, **self._file.run_keywords | options)
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(job.close)
            readers, errors = probe_all(job.readers, job.wanted.start)
            keywords, has_tracker = self._file.run_keywords | options, self._lineup.has_tracker
            final = final_stages(keywords, readers, has_tracker=has_tracker)
            planned, takes_files = readers or expected_cameras(), bool(options.get("serve_folder"))
            stages = self._lineup.stages_for(planned, may_get_detections=takes_files)
            plan = self._preparation.prepare(stages, planned)
            room = room_for(readers or planned[:1], stages, plan)
            budget = self._latency_budget_seconds
            schedule = Schedule(stages, readers, errors, plan, job.wanted, budget, room, final)
            stages = [*stages, *final]
            job.outputs.detector_labels = next((s.adds_labels for s in stages if s.adds_labels), ())
            run = Run(schedule, job, lambda reader: self._lineup.check_can_add(stages, reader))
            unless_started.pop_all()
        if self._read_file and not sources:
            run.follow(self._file, self._read_file)
        self._runs.add(run)
        return run

    def prepare(self, *sources: Any) -> dict[str, Placement]:
        """Build and cache all that a run on these sources needs, and say where each model runs.

        No camera is contacted. With no source, it prepares for one camera of 1080p.
        """
        self._check_open()
        given = with_detections(spread(sources) or self._file.sources(), self._detections)
        readers = [reader_for(each) for each in given or [FrameFeed(live=True)]]
        for reader in readers:
            if not reader.is_paced:
                reader.probe()
        stages = self._lineup.stages_for(readers)
        self._preparation.prepare(stages, readers, waits_for_engines=True)
        models = ((name_of(stage), model) for stage in stages for model in stage.loaded_models())
        return {name: model.placement for name, model in models if model.placement}

    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...]) -> list[FrameResult]: ...
    @overload
    def __call__(self, images: Any) -> FrameResult: ...
    def __call__(self, images: Any) -> FrameResult | list[FrameResult]:
        """The result for one RGB array or image file, untracked. A list of them gives a list."""
        self._check_open()
        is_one = is_one_image(images) or isinstance(images, str | os.PathLike | Source)
        readers = image_readers([images] if is_one else images)
        if not readers:
            return []
        final = final_stages({}, readers, has_tracker=False)
        with self._calling:
            stages = self._lineup.stages_for(readers, tracks=False)
            if (plan := self._image_plans.get(len(readers) == 1)) is None:
                planned = readers[:1] * min(len(readers), 2)
                plan = self._preparation.prepare(stages, planned, footage=readers)
                self._image_plans[len(readers) == 1] = plan
            results = results_for(readers, [*stages, *final], plan)
        return results[0] if is_one else results

    def close(self) -> None:
        """End every run, and free the models that the pipeline loaded."""
        self._is_closed = True
        with contextlib.ExitStack() as closing:
            closing.callback(self._preparation.free_memory)
            closing.callback(self._lineup.close)
            for run in list(self._runs):
                closing.callback(run.close)

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise UsageError("This pipeline has been closed. Make another.")


KEYWORDS = {
    name: hint
    for name, hint in (get_type_hints(Pipeline.__init__) | get_type_hints(PipelineKeywords)).items()
    if name not in ("options", "return")
}


def with_detections(sources: list[Any], detections: StrPath | None) -> list[Any]:
    """A pipeline's own `detections` are those of its one source."""
    if detections is None:
        return sources
    if len(sources) > 1:
        raise UsageError(
            "These detections belong to one video. Name one, or give each Source its own."
        )
    if sources and isinstance(sources[0], Source):
        return [dataclasses.replace(sources[0], detections=detections)]
    return [Source(*sources, detections=detections)]
