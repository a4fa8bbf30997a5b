"""One run of a pipeline over its sources."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import threading
import time
import weakref
from collections.abc import Generator, Sequence
from typing import Any, Protocol

from cotenant.device.stream import Device
from cotenant.errors import DeviceError, UsageError, unknown
from cotenant.lifetime import release_with
from cotenant.pipeline.batch import Batch, Plan, Stage
from cotenant.pipeline.feeder import Feeder, warn_if_endless
from cotenant.pipeline.queues import Channel, Inbox
from cotenant.pipeline.result import FrameResult
from cotenant.pipeline.summary import Summary
from cotenant.pipeline.threads import ThreadGroup
from cotenant.tracing import BusyTime
from cotenant.video.opening import Names, raise_all
from cotenant.video.source import Frame, Source
from cotenant.video.urls import without_secrets

# A program that keeps every result must not keep every picture. Older ones are decoded again.
_PICTURES_KEPT = 32


class Producer(Protocol):
    """What makes a run's results: threads in this process, or workers elsewhere."""

    labels: Sequence[str]
    device: Device  # where the frames' pictures are

    def batches(self) -> Generator[Batch, None, None]: ...

    def sources(self) -> list[Source]:
        """Those that have not ended."""

    def add(self, source: Source) -> bool:
        """False if it is too late."""

    def remove(self, name: str) -> None: ...

    def stop(self) -> None: ...

    def close(self) -> None: ...

    def summary(self) -> Summary: ...


class Schedule:
    """A thread for each stage, joined by bounded queues."""

    def __init__(
        self,
        stages: Sequence[Stage],
        sources: Sequence[Source],
        labels: Sequence[str],
        plan: Plan,
        wanted: range,
        latency_budget_seconds: float,
    ) -> None:
        self._stages, self.labels, self.device = stages, labels, plan.device
        self._inbox = Inbox(plan.frames_per_batch, latency_budget_seconds)
        self._channels = [Channel() for _ in stages]
        self._threads = ThreadGroup(on_failure=self._abandon)
        self.feeder = Feeder(self._inbox, self._threads, plan.device, wanted, plan.frames_per_batch)
        self._busy = [BusyTime(stage.name) for stage in stages]
        self._output_busy = BusyTime("output")
        self._frame_count = 0
        self._started_at = self._ended_at = 0.0
        for source in sources:
            self.add(source)

    def batches(self) -> Generator[Batch, None, None]:
        self._started_at = time.perf_counter()
        warn_if_endless(self.feeder.errors, self.sources())
        try:
            self._start()
            for batch in self._channels[-1]:
                self._frame_count += len(batch.frames)
                with self._output_busy.span():
                    yield batch
        finally:
            self._ended_at = time.perf_counter()
            self.close()
        if self._threads.error:
            raise self._threads.error
        raise_all(self.feeder.errors)

    def sources(self) -> list[Source]:
        return self.feeder.sources()

    def add(self, source: Source) -> bool:
        return self.feeder.add(source)

    def remove(self, name: str) -> None:
        self.feeder.remove(name)

    def stop(self) -> None:
        self.feeder.stop()

    def close(self) -> None:
        self._abandon()
        self._threads.join()

    def summary(self) -> Summary:
        busy = [self.feeder.busy, *self._busy, self._output_busy]
        models = [(stage.name, model) for stage in self._stages for model in stage.models]
        depths = [len(self._inbox), *map(len, self._channels)]
        sources, gpu_bytes = self.sources(), 0
        with contextlib.suppress(DeviceError):  # a run that a failed GPU ended has a summary too
            gpu_bytes = self.device.used_bytes()
        return Summary(
            frames=self._frame_count,
            seconds=self._started_at and (self._ended_at or time.perf_counter()) - self._started_at,
            stage_seconds={each.name: each.seconds / max(each.threads, 1) for each in busy},
            placements={name: model.placement for name, model in models if model.placement},
            decoders=self.feeder.decoders(),
            dropped_frames=dict(self.feeder.dropped),
            reconnects=self.feeder.reconnects(),
            problems={each.name: problem for each in sources if (problem := each.problem)},
            active_sources=tuple(source.name for source in sources),
            queue_depths={each.name: depth for each, depth in zip(busy[1:], depths, strict=True)},
            gpu_bytes=gpu_bytes,
            notes=tuple(note for _, model in models for note in model.notes),
        )

    def _start(self) -> None:
        for position, stage in enumerate(self._stages):
            self._threads.start(stage.name, functools.partial(self._serve, position))
        self.feeder.start()

    def _serve(self, position: int) -> None:
        for batch in self._channels[position - 1] if position else self._inbox:
            with self._busy[position].span():
                self._stages[position].process(batch)
            self._channels[position].put(batch)
        self._channels[position].finish()

    def _abandon(self) -> None:
        self.feeder.stop()
        self._inbox.finish(discard=True)
        for channel in self._channels:
            channel.finish(discard=True)


class Run:
    """The results of `Pipeline.run`: each source's in order, and the sources interleaved.

    A source that cannot be read does not stop the others. Its error is raised after their results.
    Any thread may call `add`, `remove`, `stop` and `summary`.
    """

    def __init__(self, producer: Producer, owner: object) -> None:
        self._producer = producer
        self._owner = owner  # so that the models outlive the run
        self._names, self._naming = Names(producer.sources()), threading.Lock()
        self._results = _results(producer)
        self._release = release_with(self, producer.close)

    def __iter__(self) -> Run:
        return self

    def __next__(self) -> FrameResult:
        return next(self._results)

    def add(self, source: Any) -> str:
        """Read one more source, and return the name that its results will have."""
        with self._naming:
            named = self._names.source_for(source)
        named.probe()
        if not self._producer.add(named):
            raise UsageError(f"This run has ended, so it cannot take {named.name}. Start another.")
        return named.name

    def remove(self, name: str) -> None:
        """Read no more of a source. Its frames in flight still give results."""
        name = without_secrets(os.fspath(name))
        if name not in self._names:
            raise UsageError(unknown("source", name, [s.name for s in self._producer.sources()]))
        self._producer.remove(name)

    def stop(self) -> None:
        """Read no more frames, and end once those in flight are done."""
        self._producer.stop()

    def close(self) -> None:
        """End now, dropping the frames in flight. Letting go of the run does the same."""
        self._release()

    def summary(self) -> Summary:
        return self._producer.summary()


def producer_of(run: Run) -> Producer:
    """For the parts of Cotenant that take whole batches."""
    return run._producer


def _results(producer: Producer) -> Generator[FrameResult, None, None]:
    recent: collections.deque[weakref.ref[Frame]] = collections.deque()
    with contextlib.closing(producer.batches()) as batches:
        for batch in batches:
            labels, device = producer.labels, producer.device
            rows = itertools.starmap(slice, itertools.pairwise(batch.offsets.tolist()))
            while batch.frames:
                frame = batch.frames.pop(0)  # the result alone decides how long it lives
                recent.append(weakref.ref(frame))
                old = recent.popleft()() if len(recent) > _PICTURES_KEPT else None
                if old and not old.keeps_picture:
                    old.picture = None
                result = FrameResult(frame, batch.objects[next(rows)], labels, device)
                result._ends_batch = not batch.frames
                yield result
