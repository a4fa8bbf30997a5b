"""Starts the helper processes that read cameras, and shares the cameras between them."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import pickle
import subprocess
import threading
import time
from typing import Any

from cotenant.children import Watchdog, start_child
from cotenant.lifetime import SharedThread, join_unless_parked
from cotenant.locks import ForkAwareLock
from cotenant.sources.network import demuxer
from cotenant.sources.network.messages import (
    MOST_HELD_BYTES,
    Connect,
    End,
    Gather,
    HangUp,
    Messages,
    Packet,
    Taken,
    VideoFormat,
    read_messages,
)
from cotenant.sources.network.outages import SILENCE_SECONDS, Outage

# How many cameras share a helper. After each crash or freeze they move to smaller company, so that
# one which keeps causing it ends up alone.
_COMPANY_SIZES = (32, 4, 1)
_PIPE_BYTES = 1 << 20
# Each write wakes this process, so the more helpers there are, the longer each gathers packets.
_WRITES_A_SECOND, _SHORTEST_GATHER_SECONDS, _LONGEST_GATHER_SECONDS = 500, 0.004, 0.016
_MOST_VIEWS = 32  # in a line; each keeps the packets of other cameras in memory too
_STARTING_SECONDS = 30.0  # for its imports, on a busy machine
_ENDING_SECONDS = 1.0
_STALL_SECONDS = 1.0  # if packets are older when they are read, this process has stood still

_helpers: list[_Helper] = []  # those with a camera
_lock = ForkAwareLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.clear)


class Line:
    """One connection to a camera, as the pipeline's process sees it."""

    def __init__(self, helper: _Helper, number: int) -> None:
        self._helper, self._number = helper, number
        self.packets = collections.deque[Packet]()
        self.format: VideoFormat | None = None
        self.end: End | None = None  # set after the last packet has come
        self.news = threading.Event()  # whoever reads the line may put its own here
        self.is_interrupted = False
        self.resumed_at = 0.0  # when this process last went on after standing still
        self._taken_bytes = self._reported_bytes = 0

    def take(self) -> Packet:
        packet = self.packets.popleft()
        self._taken_bytes += len(packet.content)
        if self._taken_bytes - self._reported_bytes > MOST_HELD_BYTES // 8:
            self._reported_bytes = self._taken_bytes
            self._helper.tell(self._number, Taken(self._taken_bytes))
        return packet

    def interrupt(self) -> None:
        self.is_interrupted = True
        self.news.set()

    def close(self) -> None:
        self._helper.hang_up(self._number)


class Seat:
    """A camera's place in a helper, which it keeps from one connection to the next."""

    def __init__(self) -> None:
        self._helper: _Helper | None = None
        self._crash_count = 0

    def connect(self, request: Connect) -> Line:
        if self._helper and self._helper.has_ended:
            self._crash_count += 1
            self.close()
        self._helper = self._helper or self._find_helper()
        return self._helper.connect(request)

    def close(self) -> None:
        helper, self._helper = self._helper, None
        if helper is None:
            return
        with _lock:
            helper.seat_count -= 1
            if is_empty := not helper.seat_count:
                _helpers.remove(helper)
                _share_writes()
        if is_empty:
            helper.close()

    def _find_helper(self) -> _Helper:
        size = _COMPANY_SIZES[min(self._crash_count, len(_COMPANY_SIZES) - 1)]
        with _lock:
            with_room = (h for h in _helpers if h.seat_count < h.size == size and not h.has_ended)
            if (helper := next(with_room, None)) is None:
                _helpers.append(helper := _Helper(size))
                _share_writes()
            helper.seat_count += 1
        return helper


def _share_writes() -> None:
    seconds = max(len(_helpers) / _WRITES_A_SECOND, _SHORTEST_GATHER_SECONDS)
    for helper in _helpers:
        helper.tell(-1, Gather(min(seconds, _LONGEST_GATHER_SECONDS)))


class _Helper:
    def __init__(self, size: int) -> None:
        self.size, self.seat_count, self.has_ended = size, 0, False
        self._lines: dict[int, Line] = {}
        self._numbers, self._telling = itertools.count(), threading.RLock()
        # Pipes leave nothing behind, and keep the cameras' passwords off any command line.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        try:
            try:
                self._process: Any = start_child(demuxer.serve, **pipes, pipesize=_PIPE_BYTES)
            except PermissionError:  # Linux limits each user's large pipes
                self._process = start_child(demuxer.serve, **pipes)
        except OSError as error:
            raise Outage(f"the process to read it cannot start ({error.strerror})") from None
        self._watchdog = Watchdog(self._process, _STARTING_SECONDS)
        self._thread = SharedThread(target=self._listen, name="cotenant-receive", daemon=True)
        self._thread.start()

    def connect(self, request: Connect) -> Line:
        with self._telling:
            number = next(self._numbers)
            line = self._lines[number] = Line(self, number)
            self.tell(number, request)
            if self.has_ended:
                self._end_lines()
        return line

    def hang_up(self, number: int) -> None:
        with self._telling:
            del self._lines[number]
            self.tell(number, HangUp())

    def tell(self, number: int, request: object) -> None:
        with self._telling, contextlib.suppress(OSError):  # if it has died, `_listen` finds out
            self._process.stdin.write(pickle.dumps((number, request)))
            self._process.stdin.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._thread.join(_ENDING_SECONDS)
        self._process.kill()
        join_unless_parked(self._thread)

    def _listen(self) -> None:
        with self._process.stdout as pipe, contextlib.suppress(Exception):
            while True:  # until it ends, or writes what is no message
                self._sort(read_messages(pipe))
                self._watchdog.seconds_left = SILENCE_SECONDS
        self._watchdog.close()
        self._process.kill()
        self._process.wait()
        with self._telling:
            self.has_ended = True
            self._end_lines()

    def _sort(self, messages: Messages) -> None:
        now, told = time.monotonic(), []
        for number, message in messages:
            if (line := self._lines.get(number)) is None or line.end:
                continue
            if isinstance(message, Packet):
                if now - message.arrived_at > _STALL_SECONDS:
                    line.resumed_at = now
                if len(line.packets) >= _MOST_VIEWS:
                    message = message._replace(content=bytearray(message.content))
                line.packets.append(message)
            elif isinstance(message, VideoFormat):
                line.format = message
            else:
                line.end = message
            told.append(line)
        for news in {line.news for line in told}:
            news.set()

    def _end_lines(self) -> None:
        status = self._process.returncode
        fate = "froze" if self._watchdog.has_killed else f"ended with the status {status}"
        end = End(Outage(f"the process that read it {fate}"))
        self._sort([(number, end) for number in self._lines])
