"""`cotenant.Run`."""

from __future__ import annotations

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from cotenant.data.batch import Batch
from cotenant.data.frame import Frame
from cotenant.data.reader import Reader
from cotenant.data.result import FrameResult
from cotenant.errors import SourceError, UsageError
from cotenant.lifetime import release_with
from cotenant.pipeline.file import PipelineFile
from cotenant.pipeline.job import Job
from cotenant.pipeline.manager import Manager
from cotenant.pipeline.roster import Roster
from cotenant.runtime.producer import Producer
from cotenant.runtime.sink import Sink
from cotenant.runtime.summary import Summary
from cotenant.service.control import Reloaded

# A program that keeps every result must not keep every picture. Older ones are decoded again.
_PICTURES_KEPT = 32


class Run:
    """The results of `Pipeline.run`: each source's in order, and the sources interleaved.

    Work begins with the first `next`, loop or `wait`. A source that cannot be read does not stop
    the others: its error is raised after their results. Any thread may call any method.
    """

    def __init__(self, producer: Producer, job: Job, accept: Callable[[Reader], None]) -> None:
        """`accept` raises for a source that the run cannot serve, and keeps its models alive."""
        self._producer, self._job = producer, job
        self._roster = roster = Roster(producer, job, accept)
        delivery = _Delivery(producer, job, roster)
        self._release = release_with(self, delivery.close)
        self._unread, self._taking = threading.Event(), threading.RLock()
        self._results = results_of(delivery.batches(), self._unread)
        self._was_left = False
        job.start(delivery)
        self._manager: Manager | None = None
        if job.service:
            job.service.control = self._manager = Manager(roster, job, job.service.monitor)
        if not job.readers:
            roster.keep_open()

    def __iter__(self) -> Iterator[FrameResult]:
        """Leaving the loop ends the run."""
        try:
            yield from iter(self._next, None)
        except GeneratorExit:
            self._was_left = True
            self.close()
            raise

    def __next__(self) -> FrameResult:
        if (result := self._next()) is None:
            raise StopIteration
        return result

    @property
    def page_url(self) -> str | None:
        """Where `serve` shows the live page. It holds the token for the pictures and routes."""
        return self._job.page_url

    def wait(self) -> Summary:
        """Run to the end, for the sake of the outputs."""
        with self._taking:
            self._begin_taking()
            sinks = self._job.outputs.sinks()
            if sinks and not any(sink.needs_empty_frames for sink in sinks):
                for reader in self._producer.readers():
                    reader.may_skip_empty_frames = True
            self._unread.set()
            collections.deque(self._results, maxlen=0)
        return self.summary()

    def add(self, source: Any) -> str:
        """Read one more source, and return the name that its results will have."""
        reader = self._job.reader_for(source)
        reader.probe()
        self._roster.accept(reader)
        self._roster.admit(reader)
        return reader.name

    def change(self, name: str, **settings: Any) -> None:
        """Give a source other lines, zones, max_dwell_seconds, region, anchor or picture_size.

        It keeps its tracks and its other settings. A line or zone that keeps its name keeps its
        counts.
        """
        self._roster.change(name, settings)

    def remove(self, name: str) -> None:
        """Read no more of a source. Its frames in flight still give results."""
        self._roster.remove(name)

    def reload(self) -> Reloaded:
        """Read a served run's pipeline file again, and change the sources that changed in it.

        Call it from another thread than the one that takes the results.
        """
        if self._manager is None:
            raise UsageError("Only a served run can read its file again. Start it with serve=.")
        return self._manager.reload()

    def follow(self, file: PipelineFile, read: Callable[[], PipelineFile]) -> None:
        """Tell `reload` that the sources are those of `file`, and how to read it again."""
        if self._manager:
            self._manager.follow(file, read)

    def stop(self) -> None:
        """Read no more frames, and end once those in flight are done."""
        self._job.outputs.note_stopped(self._producer.readers())
        self._producer.stop()

    def close(self) -> None:
        """End now, dropping the frames in flight. Letting go of the run does the same."""
        self._release()

    def summary(self) -> Summary:
        return self._producer.summary()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _next(self) -> FrameResult | None:
        with self._taking:
            self._begin_taking()
            return next(self._results, None)

    def _begin_taking(self) -> None:
        if (taker := threading.current_thread()) is not self._roster.taker:
            self._roster.taker = taker
            for reader in self._producer.readers():
                reader.taker = taker  # a feed must not make this thread wait for itself
        if self._was_left:
            raise UsageError(
                "This run ended when a loop over it was left. To take some results now and the "
                "rest later, call next(run)."
            )


class _Delivery:
    """Passes batches through the sinks. It is apart from the run so that it can outlive it."""

    def __init__(self, producer: Producer, job: Job, roster: Roster) -> None:
        self._producer, self._job, self._roster = producer, job, roster
        self.readers, self.summary = producer.readers, producer.summary
        self._is_closed = False

    def has_live_source(self) -> bool:
        return self._job.has_live_source

    def sinks(self) -> Sequence[Sink]:
        return self._job.outputs.sinks()

    def batches(self) -> Generator[Batch, None, None]:
        with contextlib.closing(self), contextlib.closing(self._producer.batches()) as batches:
            try:
                for batch in batches:
                    self._roster.deliver(batch)
                    yield batch
            except SourceError:
                self._finish(has_failed_source=True)
                raise
            self._finish(has_failed_source=False)

    def close(self) -> None:
        self._is_closed = True
        with contextlib.closing(self._job), contextlib.closing(self._roster):
            self._producer.close()

    def _finish(self, *, has_failed_source: bool) -> None:
        if not self._is_closed:  # closing from another thread ends the batches too
            self._job.outputs.finish(has_failed_source=has_failed_source)


def results_of(
    batches: Iterable[Batch], unread: threading.Event | None = None
) -> Iterator[FrameResult]:
    """Only the newest frames keep their pictures. Once `unread` is set, no result is made."""
    recent: collections.deque[weakref.ref[Frame]] = collections.deque()
    for batch in batches:
        results = None if unread and unread.is_set() else iter(batch)
        for frame in batch.frames:
            recent.append(weakref.ref(frame))
            if len(recent) > _PICTURES_KEPT and (old := recent.popleft()()):
                old.picture = None
            if results:
                yield next(results)
