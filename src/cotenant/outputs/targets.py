"""Turns `--out` targets into sinks, and finds what is wrong with them before any work is done."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import av

from cotenant.errors import OutputError, UsageError
from cotenant.outputs.formats import json_line, mot_rows
from cotenant.outputs.redis_stream import RedisSink
from cotenant.outputs.sink import Sink
from cotenant.outputs.text import TextSink
from cotenant.outputs.video import VideoSink
from cotenant.pipeline.result import FrameResult, ends_batch, frame_of
from cotenant.video.source import Source
from cotenant.video.urls import is_url

_PLACEHOLDER = "{source}"
_SINKS: dict[str, Callable[[Path], Sink]] = {
    ".jsonl": lambda path: TextSink(path, json_line),
    ".txt": lambda path: TextSink(path, mot_rows),
    ".mp4": VideoSink,
}


class Outputs:
    def __init__(
        self, targets: Sequence[str], sources: Sequence[Source], inputs: Iterable[Path]
    ) -> None:
        """`inputs` are the files that the run reads, which no output may replace."""
        self._taken = {_identity(path): f"the input {path}" for path in inputs}
        self._sinks: list[Sink] = []
        self._unflushed: set[Sink] = set()
        self._by_source: dict[str, list[Sink]] = {source.name: [] for source in sources}
        for target in targets:
            if _PLACEHOLDER in target:
                for source in sources:
                    name = quote(source.short_name) if is_url(target) else source.short_name
                    self._add(target.replace(_PLACEHOLDER, name), [source])
            else:
                self._add(target, sources)

    def claim(self, target: str) -> Path:
        """The path of a file that may be written, and that nothing else in the run uses."""
        path = Path(target).expanduser()
        if other := self._taken.get(_identity(path)):
            raise UsageError(f"The output {target} would overwrite {other}. Choose another name.")
        check_writable(path)
        self._taken[_identity(path)] = "another output"
        return path

    def write(self, result: FrameResult) -> None:
        sinks = self._by_source[result.source]
        if frame_of(result).source.is_live:
            self._unflushed.update(sinks)
        try:
            for sink in sinks:
                sink.write(result)
            while self._unflushed and ends_batch(result):
                sink = self._unflushed.pop()
                sink.flush()
        except (OSError, av.FFmpegError):
            with _explained(sink):
                raise

    @property
    def needs_pictures(self) -> bool:
        return any(isinstance(sink, VideoSink) for sink in self._sinks)

    def redis_sinks(self) -> list[RedisSink]:
        return [sink for sink in self._sinks if isinstance(sink, RedisSink)]

    def __enter__(self) -> Outputs:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.ExitStack() as closing:  # all of them, even if one fails
            for sink in self._sinks:
                closing.callback(_close, sink)

    def _add(self, target: str, sources: Sequence[Source]) -> None:
        sink: Sink
        if is_url(target):
            sink = RedisSink(target)
        elif target == "-":
            sink = TextSink(None, json_line)
        else:
            sink = self._file_sink(target, len(sources))
        self._sinks.append(sink)
        for source in sources:
            self._by_source[source.name].append(sink)

    def _file_sink(self, target: str, source_count: int) -> Sink:
        suffix = Path(target).suffix.lower()
        if suffix not in _SINKS:
            raise UsageError(
                f"Cannot tell the format of the output {target}. "
                f"End it with {', '.join(_SINKS)}, write - for standard output, "
                "or give a redis:// URL."
            )
        if source_count > 1 and suffix != ".jsonl":
            raise UsageError(
                f"Several sources cannot share {target}. Put {_PLACEHOLDER} in its name."
            )
        return _SINKS[suffix](self.claim(target))


def check_writable(path: Path) -> None:
    """Make the folder, and leave any file that is there as it is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            tempfile.TemporaryFile(dir=path.parent).close()
        elif not path.is_fifo():  # its reader would take our closing for the end
            path.open("ab").close()
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _identity(path: Path) -> object:
    """The same for every name of one file, whether by link or by `..`."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _close(sink: Sink) -> None:
    with _explained(sink):
        sink.close()


@contextlib.contextmanager
def _explained(sink: Sink) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, av.FFmpegError) as error:
        raise OutputError(
            f"Cannot write {sink.name}: {error.strerror}. What was written before is kept."
        ) from error
