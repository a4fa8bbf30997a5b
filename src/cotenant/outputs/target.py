"""What the outputs share that a user names by a path or a URL."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import av

from cotenant.data.batch import Batch
from cotenant.data.json_lines import event_line
from cotenant.errors import OutputError
from cotenant.output_file import OutputFile, move_aside
from cotenant.runtime.sink import RunView, Sink


@dataclass(frozen=True)
class Target:
    text: str = field(repr=False)  # as written; it may hold a password
    path: Path | None  # of a file that has been claimed for it
    is_for_events: bool  # whether it gets events alone, in place of results

    def json_lines(self, batch: Batch) -> list[bytes]:
        return list(map(event_line, batch.events)) if self.is_for_events else batch.json_lines()


class TargetSink(Sink):
    """It touches its target only at the first result, so a run that fails early loses nothing."""

    serves_many_sources = False
    serves_events = False
    inputs: Sequence[Path] = ()  # the files that it reads
    detector_labels: Sequence[str] | None = None  # set before it opens, if they are known here

    def __init__(self, target: Target) -> None:
        self.target, self.name = target, str(target.path or "standard output")
        self.is_file_untouched = target.path is not None
        self._path = target.path and target.path.absolute()  # the program may change its folder
        self._old_version = self._path and _version_of(self._path)
        self._run: RunView | None = None

    @property
    def is_in_live_run(self) -> bool:
        return bool(self._run and self._run.has_live_source())

    def open(self, run: RunView) -> None:
        self._run = run

    @property
    def waiting_count(self) -> int:
        """How many messages have yet to reach a server."""
        return 0

    def begin_closing(self) -> None:
        """No more will be written. A sink that waits for a server starts its wait, and returns."""

    @property
    def is_draining(self) -> bool:
        """After `begin_closing`, whether `close` would still wait for a server."""
        return False

    def end_file(self) -> None:
        """Finish the file, if one is open. The next batch begins another."""

    def close(self) -> None:
        self.end_file()

    def rotate(self) -> None:
        if self._path and self._path.is_file():  # and not a pipe
            self.end_file()
            if not self.is_file_untouched:
                with explained(self):
                    move_aside(self._path)

    def write_empty(self) -> None:
        """There were no results, so those of an earlier run must not stand. It may be closed."""
        with explained(self), contextlib.closing(self._open_file()) as file:
            file.write(self._empty_content())

    def _header(self) -> bytes:
        return b""

    def _empty_content(self) -> bytes:
        return b""

    def _open_file(self, *, may_rotate: bool = False) -> OutputFile:
        """What a live source gave cannot be made again, so its file is never replaced."""
        assert self._path
        self.is_file_untouched, is_live = False, self.is_in_live_run
        if not is_live and _version_of(self._path) not in (None, self._old_version):
            raise OutputError(
                f"Another run has written {self.name} since this one began. Choose another name."
            )
        return OutputFile(
            self._path, keeps_old=is_live, may_rotate=may_rotate and is_live, header=self._header()
        )


def _version_of(path: Path) -> tuple[int, int] | None:
    """None if it holds nothing that could be lost."""
    status = path.stat() if path.is_file() else None
    return (status.st_mtime_ns, status.st_size) if status and status.st_size else None


class ClosedPipeError(OutputError):
    """The program that read an output has left."""


@contextlib.contextmanager
def explained(sink: Sink) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise ClosedPipeError(
            f"The program that read {sink.name} left before the end. Check that program."
        ) from None
    except (OSError, av.FFmpegError) as error:
        raise OutputError(
            f"Cannot write {sink.name}: {error.strerror}. What was written before is kept."
        ) from error
