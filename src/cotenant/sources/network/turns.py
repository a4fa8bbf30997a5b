"""Lets cameras take turns at decoding, a packet each, so that all are served alike.

Those that the GPU decodes share a thread, and one compiled call for each round. The rest share
a few threads, since with one each they would leave the stages neither the GIL nor a core.
"""

import concurrent.futures
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from cotenant.decoding.nvdec import Parcel
from cotenant.device.stream import Device
from cotenant.lifetime import SharedThread
from cotenant.sources.network.playback import Playback

_GROUP_SIZE = 32  # one thread could not keep all of a large card's decoders busy
_SOFTWARE_THREADS = max((os.cpu_count() or 1) // 2, 4)
_RETRY_SECONDS = 0.004  # for a packet that waits for room

_groups: list["_Group"] = []
_lock = threading.Lock()
# With one group at a time in Python, a stage queues for the GIL behind one and not behind all.
_turnstile = threading.Lock()


def play(playback: Playback, device: Device) -> None:
    """Return when the connection is over, or raise what went wrong with it."""
    own = _Group(device, playback)
    outcome = own.add(playback)
    # The first frame starts the hardware, which is slow, and must not hold up other cameras.
    while not outcome.done() and playback.hardware and not playback.hardware.has_started:
        own.play_round()
    if not outcome.done():
        outcome = _join_group(playback, device)
    try:
        outcome.result()
    finally:
        del outcome  # or its error's traceback forms a cycle, which keeps the decoder alive


def _join_group(playback: Playback, device: Device) -> concurrent.futures.Future[None]:
    with _lock:
        if (group := _group_for(playback, device)) is None:
            _groups.append(group := _Group(device, playback))
            SharedThread(target=_serve, args=[group], name="cotenant-live", daemon=True).start()
        return group.add(playback)


def _group_for(playback: Playback, device: Device) -> "_Group | None":
    """None calls for a new one."""
    in_software = playback.hardware is None
    alike = [each for each in _groups if each.device is device and each.in_software == in_software]
    if in_software:
        return min(alike, key=len) if len(alike) >= _SOFTWARE_THREADS else None
    return next((each for each in alike if len(each) < _GROUP_SIZE), None)


def _serve(group: "_Group") -> None:
    while True:
        with _lock:
            if not len(group):
                _groups.remove(group)
                return
        try:
            with group.device:
                group.play_round()
        except Exception as error:  # of the GPU, and so of them all
            group.end_all(error)


class _Group:
    def __init__(self, device: Device, first: Playback) -> None:
        self.device, self.in_software = device, first.hardware is None
        self._news, self._is_waiting = threading.Event(), False
        self._in_python: Any = contextlib.nullcontext() if self.in_software else _turnstile
        self._outcomes: dict[Playback, concurrent.futures.Future[None]] = {}

    def __len__(self) -> int:
        return len(self._outcomes)

    def add(self, playback: Playback) -> concurrent.futures.Future[None]:
        outcome = self._outcomes[playback] = concurrent.futures.Future()
        playback.line.news = self._news
        self._news.set()
        return outcome

    def play_round(self) -> None:
        self._news.wait(_RETRY_SECONDS if self._is_waiting else None)
        self._news.clear()
        with self._in_python:
            now, due = time.monotonic(), [each for each in list(self._outcomes) if each.has_work]
            fed = self._those_that(lambda each: each.feed(now), due)
            parcel = Parcel(each.hardware for each in fed if each.hardware)
        parcel.parse()
        with self._in_python:
            self._those_that(Playback.hand_on, fed)
        if any(each.line.packets for each in fed):
            self._news.set()
        self._is_waiting = any(each.is_waiting for each in due)
        for playback in [each for each in due if each.is_over and each in self._outcomes]:
            self._outcomes.pop(playback).set_result(None)

    def end_all(self, error: Exception) -> None:
        for playback in list(self._outcomes):
            self._outcomes.pop(playback).set_exception(error)

    def _those_that(
        self, step: Callable[[Playback], Any], playbacks: Iterable[Playback]
    ) -> list[Playback]:
        """Take the step for each. An error ends that camera's connection alone."""
        chosen = []
        for playback in playbacks:
            try:
                if step(playback):
                    chosen.append(playback)
            except Exception as error:
                self._outcomes.pop(playback).set_exception(error)
        return chosen
