"""Turns a camera's packets into frames, whose numbers and times go on rising across connections."""

import collections
import math
from collections.abc import Callable

from cotenant.data.frame import Frame
from cotenant.data.kept_packets import Origin
from cotenant.data.rate_limit import RateLimit
from cotenant.data.reader import Outlet, Reader, ShedCause
from cotenant.sources.network.clock import Clock
from cotenant.sources.network.messages import Packet
from cotenant.sources.network.outages import NO_PICTURES, Outage
from cotenant.vision.picture import Picture

_NO_PICTURE_SECONDS = 30  # longer than cameras leave between key frames
_SUSPECT_SECONDS = 3
_PACKETS_REMEMBERED = 4096  # more than three segments of a playlist hold


class Footage:
    def __init__(
        self, camera: Reader, wanted: range, outlet: Outlet, on_recovery: Callable[[Frame], None]
    ) -> None:
        self.camera, self.outlet, self.clock = camera, outlet, Clock(camera.start.time_seconds)
        self._wanted, self._on_recovery = wanted, on_recovery
        self._next_index = self._first_index = camera.start.frame_index
        self._recent_packets = collections.deque[tuple[int, int]](maxlen=_PACKETS_REMEMBERED)
        self._earlier_packets: set[tuple[int, int]] = set()
        # When the first packet came that has been followed by no picture, and by no count.
        self._unpictured_since = self._uncounted_since = math.inf
        # With a step, `max_fps` chooses among the wanted frames, which packets do not tell.
        max_fps, has_step = camera.settings.max_fps, wanted.step > 1
        self.max_packet_fps = None if has_step else max_fps
        self._limit = RateLimit(max_fps if has_step else None)

    @property
    def is_over(self) -> bool:
        return self._next_index >= self._wanted.stop

    @property
    def count(self) -> int:
        """The frames of this connection so far."""
        return self._next_index - self._first_index

    def begin_connection(self) -> None:
        self.clock.forget_stamp()
        self._first_index, self._earlier_packets = self._next_index, set(self._recent_packets)
        self._unpictured_since = self._uncounted_since = math.inf

    def is_repeat(self, packet: Packet) -> bool:
        """Each connection to a playlist starts some segments back."""
        key = packet.stamp, len(packet.content)
        if key in self._earlier_packets:
            return True
        self._recent_packets.append(key)
        return False

    def expect_pictures(self, arrived_at: float) -> None:
        """Note a packet, and report it if they have long given no frames."""
        if arrived_at < self._unpictured_since:
            self._unpictured_since = arrived_at
        elif arrived_at - self._unpictured_since > _NO_PICTURE_SECONDS:
            raise Outage(NO_PICTURES)
        if arrived_at < self._uncounted_since:
            self._uncounted_since = arrived_at
        elif arrived_at - self._uncounted_since > _SUSPECT_SECONDS:
            self.camera.problem = NO_PICTURES  # until its next frame

    def add(
        self, picture: Picture, seconds: float, arrived_at: float, origin: Origin | None
    ) -> None:
        index, self._unpictured_since = self._count(), math.inf
        if index in self._wanted:
            frame = Frame(self.camera, index, seconds, picture, arrived_at, origin=origin)
            if self.camera.problem:
                self._on_recovery(frame)
            if self._limit.takes(seconds, self.camera.frame_rate):
                self.outlet.add(frame)
            else:
                self.outlet.note_shed("max_fps")

    def shed(self, cause: ShedCause) -> None:
        if cause != "decoder":  # which waits for a key frame, and some cameras send only one
            self._unpictured_since = math.inf
        if self._count() in self._wanted:
            self.outlet.note_shed(cause)

    def _count(self) -> int:
        self._uncounted_since = math.inf
        self._next_index += 1
        return self._next_index - 1
