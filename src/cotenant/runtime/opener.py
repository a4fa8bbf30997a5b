"""Decides when each source is opened, so that memory does not grow with their number."""

import collections
import math
from collections.abc import Iterator, Sequence

from cotenant.data.reader import Reader
from cotenant.device.stream import Device
from cotenant.runtime.cursor import Cursor
from cotenant.runtime.memory import MOST_OPEN_FILES, decoder_bytes


class Opener:
    """A few files are open at once, and the rest wait, unless they are to be in step.

    One thread at a time may call it.
    """

    def __init__(self, device: Device, wanted: range, room_bytes: float, *, in_step: bool) -> None:
        self._device, self._wanted = device, wanted
        self._room_bytes, self._is_in_step = room_bytes, in_step
        self._waiting: collections.deque[Reader] = collections.deque()
        self._open_bytes: dict[str, int] = {}  # what each source at work takes of the room
        self.most_open_bytes = self.open_files = self._most_open_files = 0

    def open(self, reader: Reader) -> Cursor:
        """At once, as a paced source must be."""
        self._open_bytes[reader.name] = decoder_bytes(reader)
        self.most_open_bytes = max(self.most_open_bytes, sum(self._open_bytes.values()))
        return Cursor(reader, self._device, self._wanted)

    def line_up(self, files: Sequence[Reader]) -> None:
        self._waiting.extend(files)
        # Equal shifts, or files of one length would leave a last few to keep the card half idle.
        count = self.open_files + len(self._waiting)
        self._most_open_files = math.ceil(count / max(math.ceil(count / MOST_OPEN_FILES), 1))

    def open_what_fits(self) -> Iterator[Cursor]:
        while self._waiting and (self._is_in_step or self._has_room_for(self._waiting[0])):
            cursor = self.open(self._waiting.popleft())
            self.open_files += 1
            yield cursor

    def note_closed(self, reader: Reader) -> None:
        del self._open_bytes[reader.name]
        self.open_files -= not reader.is_paced

    def _has_room_for(self, file: Reader) -> bool:
        fits = sum(self._open_bytes.values()) + decoder_bytes(file) <= self._room_bytes
        return self.open_files < self._most_open_files and (fits or not self.open_files)
