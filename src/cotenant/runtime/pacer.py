"""Holds back the sources that are ahead of the slowest, in a run whose sources are in step."""

import collections
import logging
import threading
from collections.abc import Callable, Iterable

from cotenant.data.frame import Frame
from cotenant.data.reader import Reader
from cotenant.runtime.cursor import Cursor
from cotenant.runtime.in_step import Pace

log = logging.getLogger(__name__)

_REMINDER_SECONDS = 30.0


class Pacer:
    def __init__(
        self, moved: threading.Condition, lead_frames: int, is_wanted: Callable[[Reader], bool]
    ) -> None:
        """Notify `moved` when a source ceases to be wanted, or a file is opened."""
        self._moved, self._lead_frames, self._is_wanted = moved, lead_frames, is_wanted
        self._pace = Pace()

    def begin(self, reader: Reader) -> None:
        with self._moved:
            self._pace.begin(reader)

    def note(self, frames: Iterable[Frame]) -> None:
        with self._moved:
            self._pace.note(frames)
            self._moved.notify_all()

    def end(self, reader: Reader) -> None:
        with self._moved:
            self._pace.end([reader.name])
            self._moved.notify_all()

    def take_due(self, files: collections.deque[Cursor]) -> Cursor | None:
        """Wait until one of them may be read. None once other threads have taken them all."""
        with self._moved:
            while files:
                if due := self._first_due(files):
                    files.remove(due)
                    return due
                self._moved.wait()
            return None

    def wait_until_due(self, cursor: Cursor) -> None:
        with self._moved:
            if not self._moved.wait_for(lambda: self._first_due([cursor]), _REMINDER_SECONDS):
                log.warning("%s is waiting for the other sources to catch up.", cursor.reader.name)
                self._moved.wait_for(lambda: self._first_due([cursor]))

    def _first_due(self, cursors: Iterable[Cursor]) -> Cursor | None:
        """One that is no further ahead than the lead allows, or that is to be closed."""
        slowest = self._pace.slowest()
        for cursor in cursors:
            reader = cursor.reader
            limit = slowest + self._lead_frames / reader.frame_rate
            if self._pace.reached(reader.name) <= limit or not self._is_wanted(reader):
                return cursor
        return None
