"""Turns what the user names into sources."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cotenant.background import in_background
from cotenant.errors import SourceError, UsageError
from cotenant.video import images
from cotenant.video.camera import Camera
from cotenant.video.feed import FrameFeed, source_of
from cotenant.video.files import VideoFile
from cotenant.video.images import ImageSource
from cotenant.video.source import Source, check_frame_rate
from cotenant.video.urls import is_url

log = logging.getLogger(__name__)

MAX_SOURCES = 512
_PROBED_AT_ONCE = 32


class Names:
    """Keeps the names of a run's sources distinct, even from those that have ended."""

    def __init__(self, sources: Sequence[Source] = ()) -> None:
        # Each name that is taken, with the last number given to a repeat of it.
        self._names = {source.name.casefold(): 1 for source in sources}
        self._short_names = {source.short_name.casefold(): 1 for source in sources}

    def __contains__(self, name: str) -> bool:
        return name.casefold() in self._names

    def source_for(self, given: Any, frame_rate: float | None = None) -> Source:
        """Nothing is opened yet, and a video's own rate will stand."""
        source = given if isinstance(given, Source) else _source_at(given)
        source.name = _claim(source.name, self._names, "#")
        source.short_name = _claim(source.short_name, self._short_names, "-")
        source.frame_rate = frame_rate or source.frame_rate
        return source


def name_sources(given: Sequence[Any], frame_rate: float | None = None) -> list[Source]:
    """Sources with distinct names."""
    if frame_rate is not None:
        check_frame_rate(frame_rate)
    names = Names()
    return [names.source_for(each, frame_rate) for each in given]


def check_source_count(count: int) -> None:
    if count > MAX_SOURCES:
        raise UsageError(
            f"{count} sources are past the limit of {MAX_SOURCES} for one pipeline. "
            "Split them between runs, or between workers with Ray."
        )


def probe(source: Source) -> SourceError | None:
    """The reason that `source` cannot be read, if there is one."""
    try:
        source.probe()
    except SourceError as error:
        return error
    return None


def probe_all(
    sources: Sequence[Source],
    first_frame: int,
    probe: Callable[[Source], SourceError | None] = probe,
) -> tuple[list[Source], list[SourceError]]:
    """The sources that can be read, and the errors of the rest. Raises if there are only errors."""
    room, probes = threading.Semaphore(_PROBED_AT_ONCE), []
    for source in sources:
        room.acquire()
        probes.append(in_background(probe, source))
        probes[-1].add_done_callback(lambda _: room.release())
    errors = [each.result() for each in probes]
    readable = [source for source, error in zip(sources, errors, strict=True) if not error]
    failures = [error for error in errors if error]
    if not readable:
        raise_all(failures)
    for source in readable:
        if source.frame_count and source.frame_count <= first_frame:
            log.warning("%s ends before frame %d, so it gives nothing.", source.name, first_frame)
    return readable, failures


def raise_all(errors: Sequence[SourceError]) -> None:
    if errors:
        raise SourceError("\n".join(map(str, errors)))


def _source_at(given: Any) -> Source:
    if isinstance(given, FrameFeed):
        return source_of(given)
    if isinstance(given, int):
        return Camera.webcam(f"/dev/video{given}")
    if not isinstance(given, str | os.PathLike):
        raise UsageError(
            f"A source is a path, a URL or a FrameFeed, not a {type(given).__name__}. "
            "Push arrays into a FrameFeed."
        )
    name, path = os.fspath(given), Path(given).expanduser()
    if is_url(name):
        return Camera.at(name)
    if name.startswith(("/dev/video", "/dev/v4l/")):
        return Camera.webcam(name)
    if name.isdecimal() and not path.exists():
        return _source_at(int(name))
    is_images = path.is_dir() or path.suffix.lower() in images.SUFFIXES
    source = ImageSource(name, path) if is_images else VideoFile(name, path)
    source.location = str(path.absolute())
    return source


def _claim(name: str, taken: dict[str, int], separator: str) -> str:
    free, key = name, name.casefold()
    while free.casefold() in taken:
        taken[key] += 1
        free = f"{name}{separator}{taken[key]}"
    taken[free.casefold()] = 1
    return free
