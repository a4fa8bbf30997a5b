"""The threads that decode sources into the inbox."""

import collections
import functools
import os
import threading
from collections.abc import Sequence
from typing import get_args

from cotenant.data.frame import Frame
from cotenant.data.reader import Reader, ShedCause
from cotenant.device.stream import CPU
from cotenant.errors import UsageError
from cotenant.runtime.cursor import Cursor
from cotenant.runtime.heap import HeapTrimmer
from cotenant.runtime.in_step import check_one_clock
from cotenant.runtime.memory import MOST_OPEN_FILES, check_cameras_fit, check_fit_in_step
from cotenant.runtime.opener import Opener
from cotenant.runtime.outlet import InboxOutlet, ShedCounts
from cotenant.runtime.pacer import Pacer
from cotenant.runtime.queues import Inbox
from cotenant.runtime.source_errors import SourceErrors
from cotenant.runtime.stage import Plan
from cotenant.runtime.threads import ThreadGroup
from cotenant.tracing import BusyTime

MAX_SOURCES = 512

_FRAMES_PER_TURN = 8


class Feeder:
    """Each paced source has a thread. The files that are open take turns on a few others."""

    def __init__(
        self,
        inbox: Inbox,
        threads: ThreadGroup,
        plan: Plan,
        wanted: range,
        errors: SourceErrors,
        room_bytes: float,
    ) -> None:
        self._inbox, self._threads, self._errors = inbox, threads, errors
        self.busy = BusyTime("decode", threads=0)
        self.shed: ShedCounts = {cause: collections.Counter() for cause in get_args(ShedCause)}
        self._opener = Opener(plan.device, wanted, room_bytes, in_step=plan.in_step)
        self._turn_frames = min(plan.frames_per_batch, _FRAMES_PER_TURN)
        self._most_workers = (os.cpu_count() or 1) if plan.device is CPU else MOST_OPEN_FILES
        self._lock = threading.RLock()  # a signal handler may call `stop` while it is held
        self._moved = threading.Condition(self._lock)  # the pace, or what is wanted
        self._pacer = (
            Pacer(self._moved, _FRAMES_PER_TURN, self._is_wanted) if plan.in_step else None
        )
        self._readers: dict[str, Reader] = {}  # those that have not ended
        self._unwanted: set[str] = set()
        self._files: collections.deque[Cursor] = collections.deque()
        self._room_bytes, self._workers = room_bytes, 0
        self._decoders: dict[str, str] = {}  # of the sources that have ended
        self._reconnects: collections.Counter[str] = collections.Counter()
        self._heap = HeapTrimmer()
        self._is_started = self._is_stopped = self._stays_open = False

    def start(self) -> None:
        with self._lock:
            self._is_started = True
            self._launch(list(self._readers.values()))

    def add(self, reader: Reader) -> bool:
        """False if it is too late."""
        with self._lock:
            if self._is_stopped:
                return False
            check_source_count(len(self._readers) + 1)
            if self._pacer:
                check_one_clock([*self._readers.values(), reader])
            if self._is_started:
                check_cameras_fit([*self._readers.values(), reader], self._room_bytes)
                if self._pacer:
                    check_fit_in_step([*self._readers.values(), reader], self._room_bytes)
                self._launch([reader])  # its thread cannot retire it while we hold the lock
            self._readers[reader.name] = reader
            return True

    def remove(self, name: str) -> None:
        with self._lock:
            if reader := self._readers.get(name):
                self._unwanted.add(name)
                reader.interrupt()
                self._moved.notify_all()

    def keep_open(self) -> None:
        self._stays_open = self._errors.is_endless = True

    def stop(self) -> None:
        """Read no further. The frames that are decoded already still go through."""
        with self._lock:
            was_stopped, self._is_stopped = self._is_stopped, True
            for name in list(self._readers):
                self.remove(name)
            if not (self._readers or was_stopped):
                self._inbox.finish()

    def readers(self) -> list[Reader]:
        with self._lock:
            return list(self._readers.values())

    def decoders(self) -> dict[str, str]:
        with self._lock:
            return self._decoders | {each.name: each.decoder for each in self.readers()}

    def reconnects(self) -> dict[str, int]:
        with self._lock:
            current = collections.Counter({each.name: each.reconnects for each in self.readers()})
            return dict(self._reconnects + current)

    @property
    def most_open_bytes(self) -> int:
        return self._opener.most_open_bytes

    def _is_wanted(self, reader: Reader) -> bool:
        return reader.name not in self._unwanted

    def _launch(self, readers: Sequence[Reader]) -> None:
        for reader in readers:
            if self._pacer:
                self._pacer.begin(reader)
            if reader.is_paced:
                serve = functools.partial(self._serve_paced, self._opener.open(reader))
                self._threads.start(f"live-{reader.short_name}", serve)
        self._opener.line_up([reader for reader in readers if not reader.is_paced])
        self._start_files()
        self._moved.notify_all()

    def _start_files(self) -> None:
        for cursor in self._opener.open_what_fits():
            self._files.append(cursor)
            if self._workers < min(self._most_workers, self._opener.open_files):
                self._threads.start(f"decode-{self._workers}", self._serve_files)
                self._workers += 1
                self.busy.threads = max(self.busy.threads, self._workers)

    def _serve_files(self) -> None:
        try:
            while cursor := self._next_file():
                is_done = True
                try:
                    if self._is_wanted(cursor.reader):
                        with self.busy.span():
                            self._put(cursor.read(self._turn_frames))
                        is_done = cursor.is_over
                finally:
                    self._retire(cursor) if is_done else self._files.append(cursor)
        except BaseException:
            self.stop()
            while cursor := self._take_file():  # there may be no other worker to do it
                self._retire(cursor)
            raise

    def _next_file(self) -> Cursor | None:
        self._inbox.wait_for_room()
        return self._take_file()

    def _take_file(self) -> Cursor | None:
        """None tells the worker to end."""
        with self._lock:
            if self._pacer and (due := self._pacer.take_due(self._files)):
                return due
            if self._files:
                return self._files.popleft()
            self._workers -= 1
            return None

    def _put(self, frames: list[Frame], *, is_urgent: bool = False) -> None:
        self._inbox.put(frames, is_urgent=is_urgent)
        if self._pacer:
            self._pacer.note(frames)

    def _serve_paced(self, cursor: Cursor) -> None:
        is_wanted = functools.partial(self._is_wanted, cursor.reader)

        def put_in_turn(frame: Frame) -> None:
            if self._pacer:
                self._pacer.wait_until_due(cursor)
            self._inbox.wait_for_room()
            self._put([frame], is_urgent=True)

        try:
            if is_wanted():
                outlet = InboxOutlet(cursor.reader, self._inbox, self.shed, put_in_turn, is_wanted)
                cursor.deliver(outlet)
        finally:
            self._retire(cursor)

    def _retire(self, cursor: Cursor) -> None:
        reader = cursor.reader
        try:
            cursor.close()
        finally:
            with self._lock:
                del self._readers[reader.name]
                self._opener.note_closed(reader)
                self._unwanted.discard(reader.name)
                if self._pacer:
                    self._pacer.end(reader)
                self._decoders[reader.name] = reader.decoder
                if reader.reconnects:
                    self._reconnects[reader.name] += reader.reconnects
                if cursor.error:
                    self._errors.add(cursor.error, self.readers())
                self._inbox.end(reader.name, str(cursor.error) if cursor.error else None)
                if not self._readers and (self._is_stopped or not self._stays_open):
                    self._is_stopped = True
                    self._inbox.finish()
                self._start_files()
        if not self._is_stopped:
            self._heap.trim_if_due()


def check_source_count(count: int) -> None:
    if count > MAX_SOURCES:
        raise UsageError(
            f"{count} sources are past the limit of {MAX_SOURCES} for one pipeline. "
            "Split them between runs, or between workers with Ray."
        )
