"""One source as it is being read: its stream, its place, and which of its frames are taken."""

import contextlib
import itertools
from collections.abc import Generator, Iterator

from cotenant.data.frame import Frame
from cotenant.data.rate_limit import RateLimit
from cotenant.data.reader import Outlet, Reader
from cotenant.device.stream import Device
from cotenant.errors import SourceError


class Cursor:
    def __init__(self, reader: Reader, device: Device, wanted: range) -> None:
        self.reader = reader
        # Urgent, or the decoder's small kernels would queue behind the models' and leave it idle.
        self._stream = device.stream(urgent=True)
        self.wanted = wanted[len(range(wanted.start, reader.start.frame_index, wanted.step)) :]
        self._frames = self._until_error()
        self._limit = RateLimit(reader.settings.max_fps)
        self.is_over = False
        self.error: SourceError | None = None

    def read(self, count: int) -> list[Frame]:
        """Up to `count` frames. Those that are skipped count too, so that a turn is short."""
        with self._stream:
            frames = list(itertools.islice(self._frames, count))
        self.is_over = len(frames) < count
        rate = self.reader.frame_rate
        return [frame for frame in frames if self._limit.takes(frame.time_seconds, rate)]

    def deliver(self, outlet: Outlet) -> None:
        """Every frame as it comes, for a thread that does nothing else."""
        with self._noting_error(), self._stream:
            self.reader.deliver(self._stream, self.wanted, outlet)

    def close(self) -> None:
        with self._stream:
            self._frames.close()
            self._stream.synchronize()
        # Any memory goes to the next source, since freeing it would stall all the others.
        self._stream.device.recycle(self._stream)

    def _until_error(self) -> Generator[Frame, None, None]:
        with self._noting_error():
            yield from self.reader.read(self._stream, self.wanted)

    @contextlib.contextmanager
    def _noting_error(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            self.error = error
        except Exception as error:  # it ends the run, and no output may take the source for whole
            self.error = SourceError(f"Reading {self.reader.name} failed: {error}")
            raise
