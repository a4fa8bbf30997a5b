"""A video file as a source."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

import av
from av.container import InputContainer

from cotenant.data.reader import Reader
from cotenant.data.source import Source
from cotenant.decoding.decoder import LENIENT_METADATA
from cotenant.decoding.file_size import broken_at, declared_bytes
from cotenant.errors import SourceError
from cotenant.sources.recording import Recording
from cotenant.vision.picture import Picture

Found = TypeVar("Found")


class VideoFile(Recording):
    is_on_disk = True

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path.stem)
        self._path = path
        # To another process, /dev/stdin is another file.
        self.location = str(path.resolve() if path.is_relative_to("/dev") else path.absolute())
        self._version: tuple[int, ...] | None = None

    @classmethod
    def of(cls, source: Source) -> Reader | None:
        is_path = isinstance(source.url, str | os.PathLike)
        return cls(os.fspath(source.url), Path(source.url).expanduser()) if is_path else None

    def files(self) -> list[Path]:
        return [self._path]

    def probe(self) -> None:
        if not self._path.exists():
            raise SourceError(f"There is no file {self.name}. Check the path.")
        if not self._path.stat().st_size:
            raise SourceError(f"{self.name} is empty. Copy or record it again.")
        self._version = self._version_now()
        super().probe()

    def read_again(self, frame_index: int, time_seconds: float) -> Picture:
        if self._version not in (None, self._version_now()):
            raise SourceError(
                f"The picture of frame {frame_index} of {self.name} is gone, since the file has "
                "changed. Read `image` as each result arrives."
            )
        return super().read_again(frame_index, time_seconds)

    def states_its_length(self, format_name: str) -> bool:
        return self._inspect(declared_bytes) is not None

    def read_bytes(self, position: int, count: int) -> bytes:
        def read(file: BinaryIO) -> bytes:
            file.seek(position)
            return file.read(count)

        return self._inspect(read) or b""

    def known_faults(self) -> list[str]:
        declared = self._inspect(declared_bytes) or 0
        if declared > (size := self._inspect(lambda file: file.seek(0, os.SEEK_END)) or declared):
            return [f"was cut short to {size:,} of its {declared:,} bytes"]
        place = self._inspect(broken_at)
        return [] if place is None else [f"is cut short or damaged from byte {place:,}"]

    def open_container(self) -> InputContainer:
        # The protocol is named so that a colon in the file's name is not taken for one.
        return av.open(f"file:{self._path}", "r", **LENIENT_METADATA)

    def _inspect(self, measure: Callable[[BinaryIO], Found]) -> Found | None:
        try:
            with self._path.open("rb") as file:
                return measure(file)
        except OSError:  # it was moved while it was read
            return None

    def _version_now(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_size, status.st_mtime_ns
