"""Reads a recording's packets, and notes the signs that some were lost.

FFmpeg steps over a hole in silence, and a gap in time alone may be a variable frame rate.
"""

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import av

from cotenant.decoding.asf import COUNTED_TO, ReadBytes, frame_count_at
from cotenant.decoding.reading_ahead import delayed, in_turns

_STAMPS_KEPT = 1024  # more than lie between two key frames
_TIGHTLY_PACKED = frozenset({"matroska", "asf", "flv"})
_FRAMING_BYTES = 48  # the most that such a format puts round a packet
_FLV_FRAMING_BYTES = 24
_AVI_CHUNK_HEADER_BYTES = 8
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
_MOST_SEARCHED = 1 << 24
_FLAG_REACH = 3  # a parser may put the flag for lost bytes this many packets early
_SHORTEST_SEGMENT_SECONDS = 0.3

GAP_PERIODS = 1.5  # a step in time that is longer has room for another frame
NEARBY_FRAMES = 16  # the furthest that a codec moves a frame from its place


class Packets:
    def __init__(
        self,
        video: Any,
        frame_rate: float,
        *,
        may_lack_segments: Callable[[], bool],
        read_bytes: ReadBytes,
        takes_turns: bool,
    ) -> None:
        self._video, self._read_bytes = video, read_bytes
        self._may_lack_segments, self._takes_turns = may_lack_segments, takes_turns
        self.format: str = video.container.format.name.partition(",")[0]
        # AVI stamps packets in the order of decoding, which FFmpeg mends for older codecs only.
        self.is_shuffled = self.format == "avi" and video.codec_context.name in ("h264", "hevc")
        self.tick_seconds = float(video.time_base)
        self.period_ticks = 1 / frame_rate / self.tick_seconds
        self.stamps = collections.deque[int | None](maxlen=_STAMPS_KEPT)  # of the latest
        self.breaks = collections.deque[int](maxlen=_STAMPS_KEPT)  # stamps near lost bytes
        self.end_seconds = 0.0  # of any stream, except in MP4
        self.ends_in_mid_packet = False
        self.lost_at_start = 0  # frames, where the container counts them
        self._last: Any = None
        self._framing_bytes = _FLV_FRAMING_BYTES if self.format == "flv" else _FRAMING_BYTES
        self._position = self._bytes_since = self._block_bytes = self._entry = self._shift = 0
        self._payload_since = 0
        self._dts: int | None = None
        self._since_flag = _FLAG_REACH + 1
        self._longest_step = GAP_PERIODS * self.period_ticks

    def read(self, *, looks_ahead: bool) -> Iterator[Any]:
        """Those of the video, and then an empty one to flush a decoder, even if reading fails."""
        packets = self._listed() if self.format == "mov" else self._found()
        # ASF shows a hole only some packets later, and in MP4 later ones may belong in the hole.
        if looks_ahead and self.format in ("asf", "mov"):
            packets = delayed(packets, NEARBY_FRAMES)
        try:
            yield from packets
        except av.FFmpegError:
            yield av.Packet()
            raise
        yield av.Packet()

    def _demuxed(self, *streams: Any) -> Iterator[Any]:
        packets = self._video.container.demux(*streams)
        # It ends with an empty one, past which PyAV trips on a stream that came late.
        packets = itertools.takewhile(lambda each: each.size or each.dts is not None, packets)
        packets = (each for each in packets if each.size)
        return in_turns(packets) if self._takes_turns else packets

    def _listed(self) -> Iterator[Any]:
        """MP4 has a table of its packets, so even one that is ruined arrives."""
        for packet in self._demuxed(self._video):
            self.stamps.append(packet.pts)
            self.ends_in_mid_packet = packet.is_corrupt
            yield packet

    def _found(self) -> Iterator[Any]:
        ticks = [float(stream.time_base or 0) for stream in self._video.container.streams]
        index, follows_loss = self._video.index, self._loss_check()
        for packet in self._demuxed():
            if packet.stream_index == index:
                if follows_loss(packet) and packet.dts is not None:
                    self.breaks.append(packet.dts)
                if self.is_shuffled:
                    packet.pts = packet.dts
                self.stamps.append(packet.pts)
            stamp = packet.dts if packet.pts is None or self.format == "avi" else packet.pts
            end_seconds = ((stamp or 0) + (packet.duration or 0)) * ticks[packet.stream_index]
            self.end_seconds = max(self.end_seconds, end_seconds)
            self.ends_in_mid_packet = packet.is_corrupt
            self._bytes_since += packet.size + self._framing_bytes
            self._payload_since += packet.size
            if packet.stream_index == index:
                yield packet

    def _loss_check(self) -> Callable[[Any], bool]:
        if self.format == "avi":
            return self._follows_indexed_packets
        if self.format == "asf":
            return lambda packet: self._follows_stray_bytes(packet) | self._skips_a_count(packet)
        has_alpha = "alpha_mode" in map(str.lower, self._video.metadata)  # kept beside its packets
        is_tight = self.format in _TIGHTLY_PACKED and not has_alpha
        return self._follows_stray_bytes if is_tight else self._follows_lost_packets

    def _follows_stray_bytes(self, packet: Any) -> bool:
        """Whether more of the file was passed over than its packets and their framing explain."""
        distance = (packet.pos or 0) - self._position
        if distance <= 0:  # several may share one place
            return False
        slack = distance - self._bytes_since if self._position else 0
        overlaps = bool(self._position) and distance < self._payload_since
        if self.format == "asf" and self._position:  # which tells only the block that it begins in
            self._block_bytes = math.gcd(self._block_bytes, distance)
        self._position, self._bytes_since, self._payload_since = packet.pos, 0, 0
        if self.format == "flv":  # whose packets lie end to end, so a cut shows either way
            return slack > 0 or overlaps
        return slack > self._block_bytes + _FRAMING_BYTES

    def _skips_a_count(self, packet: Any) -> bool:
        """One lost block of ASF leaves no more bytes unexplained than padding does."""
        last, self._last = self._last, packet
        if last is None:
            lost = (frame_count_at(packet, self._read_bytes) or 1) - 1
            # A piece of a broadcast begins at any count, but its time does not agree.
            if abs((packet.dts or 0) / self.period_ticks - lost) <= 2:
                self.lost_at_start = lost
            return False
        if (packet.dts or 0) - (last.dts or 0) <= GAP_PERIODS * self.period_ticks:
            return False
        before, count = (frame_count_at(each, self._read_bytes) for each in (last, packet))
        return before is not None and count is not None and (count - before) % COUNTED_TO > 1

    def _follows_indexed_packets(self, packet: Any) -> bool:
        """AVI's stamps only count the packets that were found, so they are put right here."""
        entries, first = self._video.index_entries, self._entry
        at = (packet.pos or 0) - _AVI_CHUNK_HEADER_BYTES
        while self._entry < len(entries) and entries[self._entry].pos < at:
            self._entry += 1
        is_past_loss = False
        if self._entry < len(entries) and entries[self._entry].pos == at and packet.dts is not None:
            if is_past_loss := self._entry > first:
                self._shift = entries[self._entry].timestamp - packet.dts
            self._entry += 1
        if self._shift and packet.dts is not None:
            packet.dts += self._shift
            packet.pts = None if packet.pts is None else packet.pts + self._shift
        return is_past_loss

    def _follows_lost_packets(self, packet: Any) -> bool:
        self._since_flag = 0 if packet.is_corrupt else self._since_flag + 1
        if packet.dts is None:
            return False
        last, self._dts = self._dts, packet.dts
        is_out_of_step, distance = False, 0
        if self.format == "mpegts" and packet.pos:
            distance, self._position = packet.pos - (self._position or packet.pos), packet.pos
            is_out_of_step = all(distance % size for size in _TRANSPORT_PACKET_BYTES)
        step = 0 if last is None else packet.dts - last
        if step <= GAP_PERIODS * self.period_ticks:
            return False
        if distance > 0:  # zeros leave the rest in step, and the flag may not tell of them
            passed = self._read_bytes(self._position - distance, min(distance, _MOST_SEARCHED))
            is_out_of_step = is_out_of_step or bytes(max(_TRANSPORT_PACKET_BYTES)) in passed
        if self.format != "hls" or not packet.is_keyframe:
            self._longest_step = max(self._longest_step, step)
            # Where two files were joined there is a flag too, but then a key frame follows.
            return is_out_of_step or (self._since_flag <= _FLAG_REACH and not packet.is_keyframe)
        is_long = step > max(self._longest_step, _SHORTEST_SEGMENT_SECONDS / self.tick_seconds)
        return is_long and self._may_lack_segments()
