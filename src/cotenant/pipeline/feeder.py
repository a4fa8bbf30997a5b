"""The threads that decode sources into the inbox."""

import collections
import contextlib
import functools
import itertools
import logging
import os
import threading
from collections.abc import Generator, Sequence

from cotenant.device.stream import CPU, Device
from cotenant.errors import SourceError
from cotenant.pipeline.heap import HeapTrimmer
from cotenant.pipeline.queues import Inbox
from cotenant.pipeline.threads import ThreadGroup
from cotenant.tracing import BusyTime
from cotenant.video.opening import check_source_count
from cotenant.video.source import Frame, Source

log = logging.getLogger(__name__)

_FRAMES_PER_TURN = 8
_GPU_WORKERS = 12  # enough for seven NVDEC engines; more only queue for the GIL


class _Reader:
    def __init__(self, source: Source, device: Device, wanted: range) -> None:
        self.source = source
        # Urgent, or the decoder's small kernels would queue behind the models' and leave it idle.
        self._stream = device.stream(urgent=True)
        self.wanted = wanted[len(range(wanted.start, source.start.frame_index, wanted.step)) :]
        self._frames = self._until_error()
        self.is_over = False
        self.error: SourceError | None = None

    def read(self, count: int) -> list[Frame]:
        with self._stream:
            frames = list(itertools.islice(self._frames, count))
        self.is_over = len(frames) < count
        return frames

    def follow(self) -> Generator[Frame, None, None]:
        """Every frame as it comes, for a thread that does nothing else."""
        with self._stream:
            yield from self._frames

    def close(self) -> None:
        with self._stream:
            self._frames.close()
            self._stream.synchronize()
        # Any memory goes to the next source, since freeing it would stall all the others.
        self._stream.device.recycle(self._stream)

    def _until_error(self) -> Generator[Frame, None, None]:
        try:
            yield from self.source.read(self._stream, self.wanted)
        except SourceError as error:
            self.error = error


class Feeder:
    """Files take turns on a few threads, so that memory depends little on how many there are."""

    def __init__(
        self, inbox: Inbox, threads: ThreadGroup, device: Device, wanted: range, turn_frames: int
    ) -> None:
        self.errors: list[SourceError] = []
        self.busy = BusyTime("decode", threads=0)
        self.dropped: collections.Counter[str] = collections.Counter()
        self._inbox, self._threads, self._device, self._wanted = inbox, threads, device, wanted
        self._turn_frames = min(turn_frames, _FRAMES_PER_TURN)
        self._most_workers = (os.cpu_count() or 1) if device is CPU else _GPU_WORKERS
        self._lock = threading.RLock()  # a signal handler may call `stop` while it is held
        self._sources: dict[str, Source] = {}  # those that have not ended
        self._unwanted: set[str] = set()
        self._files: collections.deque[_Reader] = collections.deque()
        self._workers = 0
        self._decoders: dict[str, str] = {}  # of the sources that have ended
        self._reconnects: dict[str, int] = {}
        self._heap = HeapTrimmer()
        self._is_started = self._is_stopped = False

    def start(self) -> None:
        with self._lock:
            self._is_started = True
            self._launch(list(self._sources.values()))

    def add(self, source: Source) -> bool:
        """False if it is too late."""
        with self._lock:
            if self._is_stopped:
                return False
            check_source_count(len(self._sources) + 1)
            if self._is_started:
                self._launch([source])  # its thread cannot retire it while we hold the lock
            self._sources[source.name] = source
            return True

    def remove(self, name: str) -> None:
        with self._lock:
            if source := self._sources.get(name):
                self._unwanted.add(name)
                source.interrupt()

    def stop(self) -> None:
        """Read no further. The frames that are decoded already still go through."""
        with self._lock:
            self._is_stopped = True
            for name in list(self._sources):
                self.remove(name)

    def sources(self) -> list[Source]:
        with self._lock:
            return list(self._sources.values())

    def decoders(self) -> dict[str, str]:
        with self._lock:
            return self._decoders | {each.name: each.decoder for each in self.sources()}

    def reconnects(self) -> dict[str, int]:
        with self._lock:
            return self._reconnects | {s.name: s.reconnects for s in self.sources() if s.reconnects}

    def _launch(self, sources: Sequence[Source]) -> None:
        for source in sources:
            reader = _Reader(source, self._device, self._wanted)
            if source.is_live:
                serve = functools.partial(self._serve_live, reader)
                self._threads.start(f"live-{source.short_name}", serve)
                continue
            self._files.append(reader)
            if self._workers < self._most_workers:
                self._threads.start(f"decode-{self._workers}", self._serve_files)
                self._workers += 1
                self.busy.threads = max(self.busy.threads, self._workers)

    def _serve_files(self) -> None:
        try:
            while reader := self._next_file():
                is_done = True
                try:
                    if reader.source.name not in self._unwanted:
                        with self.busy.span():
                            self._inbox.put(reader.read(self._turn_frames))
                        is_done = reader.is_over
                finally:
                    self._retire(reader) if is_done else self._files.append(reader)
        except BaseException:
            self.stop()
            while reader := self._take_file():  # there may be no other worker to do it
                self._retire(reader)
            raise

    def _next_file(self) -> _Reader | None:
        self._inbox.wait_for_room()
        return self._take_file()

    def _take_file(self) -> _Reader | None:
        """None tells the worker to end."""
        with self._lock:
            if self._files:
                return self._files.popleft()
            self._workers -= 1
            return None

    def _serve_live(self, reader: _Reader) -> None:
        name, step, expected = reader.source.name, reader.wanted.step, reader.wanted.start
        try:
            with contextlib.closing(reader.follow()) as frames:
                while name not in self._unwanted and (frame := next(frames, None)):
                    skipped, expected = (frame.index - expected) // step, frame.index + step
                    if dropped := skipped + self._inbox.offer(frame):
                        self.dropped[name] += dropped
        finally:
            self._retire(reader)

    def _retire(self, reader: _Reader) -> None:
        source = reader.source
        try:
            reader.close()
        finally:
            with self._lock:
                del self._sources[source.name]
                self._unwanted.discard(source.name)
                self._decoders[source.name] = source.decoder
                if source.reconnects:
                    self._reconnects[source.name] = source.reconnects
                if reader.error:
                    self.errors.append(reader.error)
                    warn_if_endless([reader.error], self.sources())
                if not self._sources:
                    self._is_stopped = True
                    self._inbox.finish()
        if not self._is_stopped:
            self._heap.trim_if_due()


def warn_if_endless(errors: Sequence[SourceError], others: Sequence[Source]) -> None:
    """Errors are raised when the run ends, and with a live source that may be weeks away."""
    if any(source.is_live for source in others):
        for error in errors:
            log.warning("%s", error)
