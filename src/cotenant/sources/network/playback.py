"""Decodes one connection to a camera, a packet at a time."""

import collections
import io
import logging
from collections.abc import Sequence
from typing import Any

import av

from cotenant.data.kept_packets import PacketKeeper
from cotenant.data.rate_limit import RateLimit
from cotenant.data.reader import ShedCause
from cotenant.decoding.decoder import Decoder, SoftwareDecoder
from cotenant.decoding.nvdec import NOT_COPIED, NvdecDecoder, NvdecError
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.stream import Device, Stream
from cotenant.sources.network.footage import Footage
from cotenant.sources.network.helpers import Line
from cotenant.sources.network.messages import Packet, VideoFormat
from cotenant.sources.network.shedding import TAKE, Shedder, Strain, Verdict

log = logging.getLogger(__name__)

# A decoder may hold a frame back, so its verdict travels with it, in the low bits of its stamp.
_MARK_BITS, _UNSTAMPED = 3, 4
_MARKS: dict[ShedCause | None, int] = {None: 0, "pipeline": NOT_COPIED, "max_fps": NOT_COPIED | 2}
_CAUSES = {mark: cause for cause, mark in _MARKS.items()}

_hardware_strain = collections.defaultdict[Device, Strain](Strain)


class Playback:
    """Call `feed`, then parse a `Parcel` with its `hardware`, if any, and then `hand_on`."""

    def __init__(
        self,
        footage: Footage,
        line: Line,
        video: VideoFormat,
        stream: Stream,
        *,
        tries_hardware: bool,
        is_patient: bool,
    ) -> None:
        self.line, self._footage, self._video = line, footage, video
        camera, codec = footage.camera, video.new_codec()
        self.hardware = _hardware_for(codec, video, stream) if tries_hardware else None
        self._decoder: Decoder = self.hardware or SoftwareDecoder(codec, stream, video.look.tagging)
        camera.decoder, self._keeper = self._decoder.name, _keeper_for(video)
        self._shedder = Shedder(
            RateLimit(footage.max_packet_fps),
            camera.frame_rate,
            is_patient=is_patient,
            is_recorded=self._keeper is not None,
            is_reordered=video.reorder_depth > 0,
            strain=_hardware_strain[stream.device] if self.hardware else None,
        )
        self._head: Packet | None = None  # the packet that is being judged
        self._stamped: Packet | None = None  # the first with the latest stamp
        self._first_seconds: float | None = None
        self._arrived_at = 0.0  # of the packet that is being decoded
        self._decoded: Sequence[Any] = ()
        self.is_waiting = False

    @property
    def has_work(self) -> bool:
        line = self.line
        return bool(line.packets or self.is_waiting or line.end or line.is_interrupted)

    @property
    def is_over(self) -> bool:
        has_run_out = bool(self.line.end) and not (self._head or self.line.packets)
        return has_run_out or self.line.is_interrupted or self._footage.is_over

    def feed(self, now: float) -> bool:
        """Give the decoder the next packet that it is to have. False if there is none yet."""
        while (packet := self._head or self._next_packet(now)) and not self._footage.is_over:
            verdict = self._judge(packet, now)
            self.is_waiting = verdict is None
            if verdict is None:
                break
            self._head = None
            if verdict.is_decoded:
                self._decode(packet, _MARKS[verdict.shed_for])
                return True
            if self._footage.count and verdict.shed_for:
                self._footage.shed(verdict.shed_for)
        return False

    def hand_on(self) -> None:
        footage, tick_seconds, arrived_at = (
            self._footage,
            self._video.tick_seconds,
            self._arrived_at,
        )
        frames, self._decoded = self.hardware.collect() if self.hardware else self._decoded, ()
        for frame in frames:
            marked = self._decoder.timestamp(frame) or 0
            stamp, mark = divmod(marked, 1 << _MARK_BITS)
            stamp_seconds = None if mark & _UNSTAMPED else tick_seconds and stamp * tick_seconds
            seconds = footage.clock.seconds(stamp_seconds, arrived_at)
            origin = self._keeper.origin_of(marked, seconds) if self._keeper else None
            if mark & NOT_COPIED:
                footage.shed(_CAUSES[mark & ~_UNSTAMPED] or "pipeline")
            else:
                footage.add(self._decoder.picture(frame), seconds, arrived_at, origin)

    def close(self) -> None:
        self._decoder.close()

    def _next_packet(self, now: float) -> Packet | None:
        while self.line.packets:
            packet = self.line.take()
            if self._video.is_playlist and packet.content and self._footage.is_repeat(packet):
                continue
            self._footage.expect_pictures(packet.arrived_at)
            self._shedder.meet(packet, self._seconds_of(packet), now, self.line.resumed_at)
            self._head = packet
            return packet
        return None

    def _seconds_of(self, packet: Packet) -> float:
        """Since the first packet. Where the stamps stand still, our own clock goes on."""
        seconds = packet.arrived_at
        if tick_seconds := self._video.tick_seconds:
            if self._stamped is None or packet.stamp != self._stamped.stamp:
                self._stamped = packet
            seconds = packet.stamp * tick_seconds + (seconds - self._stamped.arrived_at)
        if self._first_seconds is None:
            self._first_seconds = seconds
        return seconds - self._first_seconds

    def _judge(self, packet: Packet, now: float) -> Verdict | None:
        if not packet.content:
            return TAKE
        has_ended, later = self.line.end is not None, self.line.packets
        is_newest = not (later and later[0].content)
        # The last frame of a connection need not wait, and nor then need the news of its end.
        has_room = (is_newest and has_ended) or self._footage.outlet.has_room()
        return self._shedder.judge(packet, now, has_room=has_room, is_newest=is_newest)

    def _decode(self, packet: Packet, mark: int) -> None:
        marked = packet.stamp << _MARK_BITS | mark | (0 if packet.is_stamped else _UNSTAMPED)
        self._arrived_at = packet.arrived_at
        if self._keeper:
            self._keeper.add(_for_pyav(packet, marked))
        if self.hardware:
            self.hardware.add(packet.content, marked)
            return
        try:
            self._decoded = self._decoder.decode(_for_pyav(packet, marked))
        except av.InvalidDataError:  # damaged on its way; the next key frame mends the picture
            self._decoded = ()


def _for_pyav(packet: Packet, stamp: int) -> Any:
    copy = av.Packet(len(packet.content))  # with the padding that FFmpeg reads into
    if packet.content:
        copy.update(packet.content)
        copy.pts, copy.is_keyframe = stamp, packet.is_keyframe
    return copy


def _hardware_for(codec: Any, video: VideoFormat, stream: Stream) -> NvdecDecoder | None:
    try:
        if isinstance(stream, CudaStream):
            return NvdecDecoder(codec, video.look, stream, is_live=True)
    except NvdecError as error:
        log.debug("Decoding in software: %s", error)
    return None


def _keeper_for(video: VideoFormat) -> PacketKeeper | None:
    if video.header is None:
        return None
    with av.open(io.BytesIO(video.header), "r") as container:
        return PacketKeeper.of(container.streams.video[0])
