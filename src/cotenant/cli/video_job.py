"""Runs a pipeline for `track` or `detect`: outputs, a progress bar, and the summary."""

import argparse
import contextlib
import logging
import re
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cotenant.background import in_background
from cotenant.cli.progress import Progress
from cotenant.cli.video_arguments import described
from cotenant.cluster.cluster import Cluster
from cotenant.errors import CotenantError, UsageError
from cotenant.errors.urls import without_secrets
from cotenant.models.files import files_named
from cotenant.outputs import clips
from cotenant.pipeline.file import MODEL_ROLES, PipelineFile
from cotenant.pipeline.job import Job
from cotenant.pipeline.pipeline import Pipeline, with_detections
from cotenant.pipeline.run import Run
from cotenant.service.server import DEFAULT_PORT

log = logging.getLogger(__name__)

# GNU `timeout` signals both the process and its group, and a wrapper may pass a Ctrl-C on.
_ONE_SIGNAL_SECONDS = 0.5


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a video, an image, a folder of images, an RTSP or HTTP URL, or a webcam",
    )
    add(
        "--out",
        action="append",
        metavar="TARGET",
        help="*.jsonl, *.csv, *.parquet, *.txt (MOT), *.json (COCO), *.mp4, "
        "redis://HOST/DB?stream=NAME, "
        "mqtt://HOST/TOPIC, http://HOST/PATH (a webhook), rtsp://HOST/PATH, or - for standard "
        "output (the default); {source} stands for each source's name; may be repeated",
    )
    add("--events", action="append", metavar="TARGET", help="as --out, for events alone")
    add("--snapshots", metavar="FOLDER", help="save a JPEG of each event")
    add("--clips", metavar="FOLDER", help="save a video of each event")
    for side in ("before", "after"):
        add(
            f"--clip-{side}",
            dest=f"clip_{side}_seconds",
            type=float,
            metavar="SECONDS",
            help=f"how much a clip shows {side} its event (default: {clips.DEFAULT_SECONDS:g})",
        )
    add("--rotate", metavar="TIME", help="begin new output files this often, such as 1h or 1d")
    add(
        "--keep",
        metavar="TIME",
        help="delete rotated files, snapshots and clips that are older, such as 30d "
        "(default: delete nothing)",
    )
    add("--trace", metavar="FILE", help="write a timeline for ui.perfetto.dev")
    add(
        "--serve",
        nargs="?",
        const=str(DEFAULT_PORT),
        metavar="[HOST:]PORT",
        help="serve a live page, control routes, /metrics and /health "
        f"(default: 127.0.0.1:{DEFAULT_PORT}); it may start with no source",
    )
    add("--serve-folder", metavar="FOLDER", help="let the control routes add the files in it")
    add(
        "--ray",
        nargs="?",
        const="",
        metavar="ADDRESS",
        help="share the sources between the GPUs of a Ray cluster (default: start one here)",
    )
    add("--ray-workers", type=int, metavar="N", help="default: one for each GPU")


def run_job(file: PipelineFile, arguments: argparse.Namespace) -> int:
    _check_ray(arguments)
    keywords, sources = file.pipeline_keywords(), file.sources()
    options = {"out": [] if "events" in file.run_keywords else ["-"]} | file.run_keywords
    # A mistake in the outputs is reported before any model is fetched.
    given = with_detections(sources, keywords.get("detections"))
    Job(given, _inputs(file), **options).close()

    progress = Progress(options.get("frames") or slice(None))
    place: Any = {"address": arguments.ray or None, "workers": arguments.ray_workers}
    with Pipeline(**keywords) if arguments.ray is None else Cluster(**place, **keywords) as runner:
        run = runner.run(*sources, **options | {"out": [*options["out"], progress]})
        if file.path:
            run.follow(file, lambda: described(arguments))
        with _stopping_on_signals(run) as signals, _reloading_on_signal(run):
            try:
                run.wait()
            finally:
                log.info("%s", run.summary())
    # A signal is how a camera's run ends, but it leaves a file unfinished.
    return 128 + signals[0] if signals and not progress.is_all_live else 0


def _inputs(file: PipelineFile) -> Iterator[Path]:
    roles = (file.settings.get(role, {}) for role in MODEL_ROLES)
    for table in (file.settings, *roles, *file.settings.get("stages", ())):
        yield from files_named(table.values())
    yield from filter(None, [file.path])


def _check_ray(arguments: argparse.Namespace) -> None:
    if arguments.ray is None:
        if arguments.ray_workers is not None:
            raise UsageError("--ray-workers needs --ray.")
    elif not re.fullmatch(r"|auto|(ray://)?[\w.:\[\]-]+:\d+", arguments.ray):
        raise UsageError(
            f"--ray takes HOST:PORT or auto, not {without_secrets(arguments.ray)}. "
            "If that is a source, put it before --ray."
        )
    elif arguments.trace:
        raise UsageError("--trace follows one process, so leave out it or --ray.")


@contextlib.contextmanager
def _reloading_on_signal(run: Run) -> Iterator[None]:
    """SIGHUP, which other services take for this, stops a run when its terminal closes."""
    if not hasattr(signal, "SIGUSR1") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def reload() -> None:
        try:
            log.info("%s", run.reload())
        except CotenantError as error:
            log.warning("No source has changed. %s", error)

    before = signal.signal(signal.SIGUSR1, lambda *_: in_background(reload, is_daemon=True))
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before or signal.SIG_DFL)


@contextlib.contextmanager
def _stopping_on_signals(run: Run) -> Iterator[list[int]]:
    """The first signal lets the frames in flight finish. A later one has its usual effect."""
    received: list[int] = []
    times: list[float] = []
    hang_up = getattr(signal, "SIGHUP", None)

    def stop(number: int, _: object) -> None:
        times.append(now := time.monotonic())
        if not received:
            received.append(number)
            run.stop()
        elif now - times[0] > _ONE_SIGNAL_SECONDS and number != hang_up:
            restore()
            signal.raise_signal(number)

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hang_up and signal.getsignal(hang_up) != signal.SIG_IGN:  # as it is under `nohup`
        numbers.append(hang_up)
    is_allowed = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in numbers if is_allowed}
    try:
        yield received
    finally:
        restore()
