"""Turns a camera's packets into frames, whose numbers and times go on rising across connections."""

import collections
from collections.abc import Callable

from cotenant.data.frame import Frame
from cotenant.data.kept_packets import Origin
from cotenant.data.reader import Outlet, Reader, ShedCause
from cotenant.sources.network.clock import Clock
from cotenant.sources.network.messages import Packet
from cotenant.sources.network.outages import Outage
from cotenant.vision.picture import Picture

_NO_PICTURE_SECONDS = 30  # longer than cameras leave between key frames
_SUSPECT_SECONDS = 3
_NO_PICTURES = "it sends no pictures that can be decoded"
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
        self._pictured_at = self._counted_at = 0.0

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
        self._pictured_at = self._counted_at = 0.0

    def is_repeat(self, packet: Packet) -> bool:
        """Each connection to a playlist starts some segments back."""
        key = packet.stamp, len(packet.content)
        if key in self._earlier_packets:
            return True
        self._recent_packets.append(key)
        return False

    def expect_pictures(self, arrived_at: float) -> None:
        """Note a packet, and report it if they have long given no frames."""
        if not self._pictured_at:
            self._pictured_at = self._counted_at = arrived_at
        if arrived_at - self._pictured_at > _NO_PICTURE_SECONDS:
            raise Outage(_NO_PICTURES)
        if arrived_at - self._counted_at > _SUSPECT_SECONDS:
            self.camera.problem = _NO_PICTURES  # until its next frame

    def add(
        self, picture: Picture, seconds: float, arrived_at: float, origin: Origin | None
    ) -> None:
        index, self._pictured_at = self._count(arrived_at), arrived_at
        if index in self._wanted:
            frame = Frame(self.camera, index, seconds, picture, arrived_at, origin=origin)
            if self.camera.problem:
                self._on_recovery(frame)
            self.outlet.add(frame)

    def shed(self, cause: ShedCause, arrived_at: float) -> None:
        if cause != "decoder":  # which waits for a key frame, and some cameras send only one
            self._pictured_at = arrived_at
        if self._count(arrived_at) in self._wanted:
            self.outlet.note_shed(cause)

    def _count(self, arrived_at: float) -> int:
        self._counted_at = arrived_at
        self._next_index += 1
        return self._next_index - 1
