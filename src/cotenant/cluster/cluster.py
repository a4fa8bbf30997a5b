"""`cotenant.Cluster`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from typing import Any

from typing_extensions import Unpack

from cotenant.backends.options import LoadOptions
from cotenant.cluster.connection import connected, start_workers
from cotenant.cluster.dispatch import Dispatcher
from cotenant.cluster.messages import Order, check_can_travel
from cotenant.cluster.shipping import packed, send_code_of
from cotenant.cluster.supply import Supply
from cotenant.data.reader import Reader
from cotenant.device.stream import CPU
from cotenant.errors import UsageError, check_keywords
from cotenant.lifetime import release_with
from cotenant.pipeline.job import Job, RunKeywords, expected_cameras, spread
from cotenant.pipeline.lineup import Lineup, accept
from cotenant.pipeline.pipeline import KEYWORDS, Pipeline
from cotenant.pipeline.reporting import final_stages
from cotenant.pipeline.run import Run
from cotenant.runtime.planning import make_plan
from cotenant.runtime.stage import PICTURE, Stage
from cotenant.sources.opening import probe_all


class Cluster:
    """A `Pipeline` on each GPU of a Ray cluster, with the sources shared out between them.

    Args:
        address: That of a running cluster. None starts Ray on this machine.
        workers: How many pipelines. None gives one for each GPU or, without GPUs, each machine.
        options: Those of `Pipeline`. Models are given by path or name, and are sent to the workers.
    """

    def __init__(
        self, *, address: str | None = None, workers: int | None = None, **options: Any
    ) -> None:
        check_keywords(options, KEYWORDS)
        if workers is not None and workers < 1:
            raise UsageError(f"The number of workers must be 1 or more, not {workers}.")
        if options.get("detections") is not None:
            raise UsageError("A cluster has many sources, so give each Source its own detections.")
        self._device = str(options.get("device", "auto"))
        if ":" in self._device:
            raise UsageError(f"Ray gives each worker its GPU, so write cuda, not {self._device}.")
        self._lineup = _lineup_of(options)
        # The gathered stages run here, where all results meet.
        stages = [stage for stage in options.get("stages", ()) if stage.place != "gathered"]
        self._worker_count = workers
        supply = [Supply(self._lineup.gathered)] if self._lineup.gathered else []
        here = dict.fromkeys(("refine_tracks", "across_cameras"), False)
        self._options = packed(options | here | {"stages": [*stages, *supply]})
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._is_closed = False
        stack = contextlib.ExitStack()
        self._ray = stack.enter_context(connected(address))
        send_code_of(stages, self._ray)
        self._disconnect = release_with(self, stack.close)

    def run(
        self,
        *sources: Any,
        image_interval_seconds: float | None = None,
        **options: Unpack[RunKeywords],
    ) -> Run:
        """As `Pipeline.run`. A video file must be at the same path on every machine.

        Args:
            image_interval_seconds: Workers send a picture of each source this often, in video
                time, or with 0 every picture. By default, as often as the outputs ask.
                A file's other pictures are decoded here if read.
        """
        if self._is_closed:
            raise UsageError("This cluster has been closed. Make another.")
        check_keywords(options, RunKeywords.__annotations__)
        if options.get("trace"):
            raise UsageError("A trace follows one process, so a cluster cannot write one.")
        job = Job(spread(sources), self._lineup.files(), **options)
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(job.close)
            readers, errors = probe_all(job.readers, job.wanted.start, _measure)
            final = final_stages(options, readers, has_tracker=self._lineup.has_tracker)
            gathered = self._lineup.open(self._lineup.gathered, readers)
            for stage in gathered:
                stage.prepare(make_plan(readers or expected_cameras(), CPU, None))
            intervals = [sink.picture_interval_seconds for sink in job.outputs.sinks()]
            intervals += [image_interval_seconds, *(0 for s in gathered if PICTURE in s.reads)]
            interval = min((each for each in intervals if each is not None), default=None)
            order = self._ray.put(Order(self._options, job.wanted, interval))
            actors = start_workers(self._ray, self._worker_count, self._device)
            dispatcher = Dispatcher(self._ray, actors, order, readers, errors, gathered, final)
            run = Run(dispatcher, job, functools.partial(self._accept, [*gathered, *final]))
            unless_started.pop_all()
        self._runs.add(run)
        return run

    def close(self) -> None:
        """End every run, and Ray too if it was started here."""
        self._is_closed = True
        with contextlib.ExitStack() as closing:
            closing.callback(self._disconnect)
            closing.callback(self._lineup.close)
            for run in list(self._runs):
                closing.callback(run.close)

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _accept(self, gathered: list[Stage], reader: Reader) -> None:
        check_can_travel(reader)
        accept(gathered, reader)


def _measure(reader: Reader) -> None:
    check_can_travel(reader)
    reader.measure()


def _lineup_of(options: dict[str, Any]) -> Lineup:
    """That of a `Pipeline` with these keywords."""
    given = inspect.signature(Pipeline).bind(**options)
    given.apply_defaults()
    names = inspect.signature(Lineup).parameters.keys() - {"options"}
    return Lineup(LoadOptions(device="cpu"), **{name: given.arguments[name] for name in names})
