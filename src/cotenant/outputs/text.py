"""Lines of text, to a file or to standard output."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from cotenant.outputs.sink import Sink
from cotenant.pipeline.result import FrameResult

_FLUSH_SECONDS = 1.0  # of video, so that a file read at speed costs few system calls
_BUFFER_BYTES = 1 << 17


class TextSink(Sink):
    """Writes to a file, or to standard output if there is no path."""

    def __init__(self, path: Path | None, render: Callable[[FrameResult], bytes]) -> None:
        self.name = str(path or "standard output")
        self._path = path
        self._render = render
        self._file: BinaryIO | None = None
        self._flush_due: dict[str, float] = {}  # by source

    def write(self, result: FrameResult) -> None:
        if self._file is None:
            self._file = self._path.open("wb", _BUFFER_BYTES) if self._path else sys.stdout.buffer
        self._file.write(self._render(result))
        if result.time_seconds >= self._flush_due.get(result.source, 0.0):
            self._file.flush()
            self._flush_due[result.source] = result.time_seconds + _FLUSH_SECONDS

    def flush(self) -> None:
        if self._file:
            self._file.flush()

    def close(self) -> None:
        if self._file:
            self._file.close() if self._path else self._file.flush()
