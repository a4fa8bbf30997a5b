"""The threads that decode sources into the inbox."""

import collections
import functools
import logging
import math
import os
import threading
from collections.abc import Iterable, Sequence
from typing import get_args

from cotenant.data.frame import Frame
from cotenant.data.reader import Reader, ShedCause
from cotenant.device.stream import CPU
from cotenant.errors import UsageError
from cotenant.runtime.cursor import Cursor
from cotenant.runtime.heap import HeapTrimmer
from cotenant.runtime.in_step import Pace, check_one_clock
from cotenant.runtime.memory import (
    MOST_OPEN_FILES,
    check_cameras_fit,
    check_fit_in_step,
    decoder_bytes,
)
from cotenant.runtime.outlet import InboxOutlet, ShedCounts
from cotenant.runtime.queues import Inbox
from cotenant.runtime.source_errors import SourceErrors
from cotenant.runtime.stage import Plan
from cotenant.runtime.threads import ThreadGroup
from cotenant.tracing import BusyTime

log = logging.getLogger(__name__)

MAX_SOURCES = 512

_FRAMES_PER_TURN = 8
_REMINDER_SECONDS = 30.0


class Feeder:
    """A few files are open at once, and take turns on a few threads. The rest wait unopened.

    Sources that are to be in step are all open, and none is read far ahead of the slowest.
    """

    def __init__(
        self,
        inbox: Inbox,
        threads: ThreadGroup,
        plan: Plan,
        wanted: range,
        errors: SourceErrors,
        room_bytes: float,
    ) -> None:
        self._errors, device = errors, plan.device
        self.busy = BusyTime("decode", threads=0)
        self.shed: ShedCounts = {cause: collections.Counter() for cause in get_args(ShedCause)}
        self._inbox, self._threads, self._device, self._wanted = inbox, threads, device, wanted
        self._turn_frames = min(plan.frames_per_batch, _FRAMES_PER_TURN)
        self._most_workers = (os.cpu_count() or 1) if device is CPU else MOST_OPEN_FILES
        self._lock = threading.RLock()  # a signal handler may call `stop` while it is held
        self._pace = Pace() if plan.in_step else None
        self._moved = threading.Condition(self._lock)  # the pace, or what is wanted
        self._readers: dict[str, Reader] = {}  # those that have not ended
        self._unwanted: set[str] = set()
        self._files: collections.deque[Cursor] = collections.deque()
        self._unopened: collections.deque[Reader] = collections.deque()
        self._open_bytes: dict[str, int] = {}  # what each source at work takes of the room
        self._room_bytes, self.most_open_bytes = room_bytes, 0
        self._open_files = self._most_open_files = self._workers = 0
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
            if self._pace:
                check_one_clock([*self._readers.values(), reader])
            if self._is_started:
                check_cameras_fit([*self._readers.values(), reader], self._room_bytes)
                if self._pace:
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

    def _launch(self, readers: Sequence[Reader]) -> None:
        for reader in readers:
            if self._pace:
                self._pace.begin(reader)
            if reader.is_paced:
                serve = functools.partial(self._serve_paced, self._open(reader))
                self._threads.start(f"live-{reader.short_name}", serve)
            else:
                self._unopened.append(reader)
        # Equal shifts, or files of one length would leave a last few to keep the card half idle.
        count = self._open_files + len(self._unopened)
        self._most_open_files = math.ceil(count / max(math.ceil(count / MOST_OPEN_FILES), 1))
        self._open_what_fits()
        self._moved.notify_all()

    def _open_what_fits(self) -> None:
        while self._unopened and (self._pace or self._open_files < self._most_open_files):
            needed = sum(self._open_bytes.values()) + decoder_bytes(self._unopened[0])
            if self._open_files and needed > self._room_bytes and not self._pace:
                return
            self._files.append(self._open(self._unopened.popleft()))
            self._open_files += 1
            if self._workers < min(self._most_workers, self._open_files):
                self._threads.start(f"decode-{self._workers}", self._serve_files)
                self._workers += 1
                self.busy.threads = max(self.busy.threads, self._workers)

    def _open(self, reader: Reader) -> Cursor:
        self._open_bytes[reader.name] = decoder_bytes(reader)
        self.most_open_bytes = max(self.most_open_bytes, sum(self._open_bytes.values()))
        return Cursor(reader, self._device, self._wanted)

    def _serve_files(self) -> None:
        try:
            while cursor := self._next_file():
                is_done = True
                try:
                    if cursor.reader.name not in self._unwanted:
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
            while self._pace and self._files:
                if due := self._due(self._files):
                    self._files.remove(due)
                    return due
                self._moved.wait()
            if self._files:
                return self._files.popleft()
            self._workers -= 1
            return None

    def _due(self, cursors: Iterable[Cursor]) -> Cursor | None:
        """The first that is at most a turn ahead of the slowest source, or that is to be closed."""
        assert self._pace
        slowest = self._pace.slowest()
        for cursor in cursors:
            name, lead = cursor.reader.name, _FRAMES_PER_TURN / cursor.reader.frame_rate
            if self._pace.reached(name) <= slowest + lead or name in self._unwanted:
                return cursor
        return None

    def _wait_until_due(self, cursor: Cursor) -> None:
        with self._moved:
            if not self._moved.wait_for(lambda: self._due([cursor]), _REMINDER_SECONDS):
                log.warning("%s is waiting for the other sources to catch up.", cursor.reader.name)
                self._moved.wait_for(lambda: self._due([cursor]))

    def _put(self, frames: list[Frame], *, is_urgent: bool = False) -> None:
        self._inbox.put(frames, is_urgent=is_urgent)
        if self._pace:
            with self._moved:
                self._pace.note(frames)
                self._moved.notify_all()

    def _serve_paced(self, cursor: Cursor) -> None:
        def is_wanted() -> bool:
            return cursor.reader.name not in self._unwanted

        def put_in_turn(frame: Frame) -> None:
            if self._pace:
                self._wait_until_due(cursor)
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
                del self._readers[reader.name], self._open_bytes[reader.name]
                self._open_files -= not reader.is_paced
                self._unwanted.discard(reader.name)
                if self._pace:
                    self._pace.end([reader.name])
                    self._moved.notify_all()
                self._decoders[reader.name] = reader.decoder
                if reader.reconnects:
                    self._reconnects[reader.name] += reader.reconnects
                if cursor.error:
                    self._errors.add(cursor.error, self.readers())
                self._inbox.end(reader.name, str(cursor.error) if cursor.error else None)
                if not self._readers and (self._is_stopped or not self._stays_open):
                    self._is_stopped = True
                    self._inbox.finish()
                self._open_what_fits()
        if not self._is_stopped:
            self._heap.trim_if_due()


def check_source_count(count: int) -> None:
    if count > MAX_SOURCES:
        raise UsageError(
            f"{count} sources are past the limit of {MAX_SOURCES} for one pipeline. "
            "Split them between runs, or between workers with Ray."
        )
