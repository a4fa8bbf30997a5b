"""Reads packets before they are needed. An error still comes after those that preceded it."""

import collections
import threading
from collections.abc import Iterator
from typing import Any

import av

_PACKETS_IN_A_TURN = 32
_LONGEST_WAIT_SECONDS = 0.05  # so that a file on a stalled disk does not stop the others

_turn = threading.Lock()


def delayed(packets: Iterator[Any], count: int) -> Iterator[Any]:
    waiting = collections.deque[Any]()
    try:
        for packet in packets:
            waiting.append(packet)
            if len(waiting) > count:
                yield waiting.popleft()
    except av.FFmpegError:
        yield from waiting
        raise
    yield from waiting


def in_turns(packets: Iterator[Any]) -> Iterator[Any]:
    """One thread at a time reads a run of packets.

    PyAV gives up the GIL five times for each, so threads that read at once keep waking each other.
    """
    while True:
        run: list[Any] = []
        try:
            _read_run(packets, run)
        except av.FFmpegError:
            yield from run
            raise
        if not run:
            return
        yield from run


def _read_run(packets: Iterator[Any], run: list[Any]) -> None:
    has_turn = _turn.acquire(timeout=_LONGEST_WAIT_SECONDS)
    try:
        for packet in packets:
            run.append(packet)
            if len(run) == _PACKETS_IN_A_TURN:
                return
    finally:
        if has_turn:
            _turn.release()
