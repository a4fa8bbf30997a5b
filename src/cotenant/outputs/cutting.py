"""Makes an MP4 of some of a source's frames, from its own packets where they may be used."""

import io
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import av
import numpy as np

from cotenant.data.frame import Frame
from cotenant.data.kept_packets import KeptPacket, Origin, PacketGroup, PacketKeeper
from cotenant.decoding.decoder import SoftwareDecoder
from cotenant.device.stream import CPU
from cotenant.outputs.h264 import TIME_BASE, Encoder, FrameSize, video_frame
from cotenant.vision.marks import Mark
from cotenant.vision.picture import Picture


@dataclass(frozen=True, slots=True)
class Moment:
    """A frame that the stages have seen."""

    seconds: float
    place: Origin | Future[Origin]  # the source's packet, or one that a `Recorder` is making
    edits: tuple[Mark, ...] = ()  # that the packet lacks
    size: FrameSize | None = None  # of the picture that they were made for

    @property
    def origin(self) -> Origin:
        return self.place.result() if isinstance(self.place, Future) else self.place

    @property
    def can_be_first(self) -> bool:
        """A frame that is shown before its group's key frame needs the group before."""
        return self.seconds >= (self.origin.group.packets[0].seconds or 0)


class Recorder:
    """Makes packets for pictures that have none, with their edits made."""

    def __init__(self, frame_rate: float) -> None:
        self._frame_rate = frame_rate
        self._encoder: Encoder | None = None

    def add_frame(self, frame: Frame) -> Origin:
        return self.add(video_frame(frame.read_picture(), frame.edits), frame.time_seconds)

    def add(self, frame: av.VideoFrame, seconds: float) -> Origin:
        if self._encoder is None:
            size = frame.width, frame.height
            self._encoder = Encoder(
                lambda: av.open(io.BytesIO(), "w", "mp4"), size, self._frame_rate
            )
            self._keeper = PacketKeeper(self._encoder.video)
        (packet,) = self._encoder.encode(frame, seconds)
        self._keeper.add(packet)
        origin = self._keeper.origin_of(packet.pts, seconds)
        assert origin
        return origin


def cut(
    moments: Sequence[Moment], end_seconds: float, frame_rate: float, *, is_edited: bool
) -> bytes:
    """From the first moment or the key frame before it. It never shows what follows the last.

    Of a source that is edited it has only these moments, since no stage has seen the others.
    """
    by_format = itertools.groupby(moments, lambda each: id(each.origin.group.template))
    takes = [take for _, each in by_format if (take := list(each))[0].seconds <= end_seconds]
    is_recorded = isinstance(moments[0].place, Future)
    if len(takes) == 1 and (is_recorded or not is_edited):
        return _as_mp4(takes[0], _packets(takes[0], end_seconds), frame_rate)
    recorder = Recorder(frame_rate)
    again = [
        Moment(seconds, recorder.add(frame, seconds))
        for take in takes
        for seconds, frame in _pictures(take, end_seconds, frame_rate)
    ]
    if not again:
        raise av.InvalidDataError(0, "none of its frames can be decoded")
    return _as_mp4(again, _packets(again, end_seconds), frame_rate)


def _packets(take: Sequence[Moment], end_seconds: float) -> list[tuple[KeptPacket, bool]]:
    """In the order of decoding, each with whether it is a key frame's."""
    first, last = take[0].origin.group, take[-1].origin
    key_seconds = first.packets[0].seconds or 0
    found: list[tuple[KeptPacket, bool]] = []
    for group, position, packet in _walk(first, last.group):
        if packet.seconds is None:  # either it gives no frame, or it has not yet
            is_past = group is last.group and packet.stamp > last.packet.stamp
        elif group is first and packet.seconds < key_seconds:
            continue  # it is made from the group before
        else:
            is_past = packet.seconds > take[-1].seconds
        if is_past and found:
            break
        found.append((packet, position == 0))
    times = [np.inf if packet.seconds is None else packet.seconds for packet, _ in found]
    count = 1
    for _ in range(2):  # the last frame may need a later one, and then those between are wanted too
        count = max((at + 1 for at, each in enumerate(times) if each <= end_seconds), default=count)
        end_seconds = max((each for each in times[:count] if each < np.inf), default=end_seconds)
    return found[:count]


def _walk(first: PacketGroup, last: PacketGroup) -> Iterator[tuple[PacketGroup, int, KeptPacket]]:
    group: PacketGroup | None = first
    while group:
        for position, packet in enumerate(group.packets):
            yield group, position, packet
        group = None if group is last else group.next


def _as_mp4(
    take: Sequence[Moment], packets: Sequence[tuple[KeptPacket, bool]], frame_rate: float
) -> bytes:
    """The stamps are made from the frames' times, which rise even where the source's do not."""
    shown_at = list(_stamps([packet for packet, _ in packets]))
    decoded_at = list(itertools.accumulate(sorted(shown_at), lambda last, at: max(last + 1, at)))
    delay = max(each - shown for each, shown in zip(decoded_at, shown_at, strict=True))
    with av.open(content := io.BytesIO(), "w", "mp4") as output:
        video: Any = output.add_stream_from_template(take[0].origin.group.template, opaque=True)
        video.time_base = TIME_BASE
        if not video.codec_context.width:  # a camera need not tell it before its first frame
            video.codec_context.width, video.codec_context.height = take[0].size or (0, 0)
        for (kept, is_keyframe), pts, dts in zip(packets, shown_at, decoded_at, strict=True):
            packet = av.Packet(kept.content)
            packet.stream, packet.time_base, packet.is_keyframe = video, TIME_BASE, is_keyframe
            packet.pts, packet.dts = pts, dts - delay
            packet.duration = round(1 / frame_rate / TIME_BASE)
            output.mux(packet)
    return content.getvalue()


def _stamps(packets: Sequence[KeptPacket]) -> Iterator[int]:
    shown = [(each.seconds, each.stamp) for each in packets if each.seconds is not None]
    zero_seconds, first_stamp = min(shown, default=(0, 0))
    stamp = 0
    for position, packet in enumerate(packets):
        if packet.seconds is None and packet.stamp < first_stamp:
            yield position - len(packets)  # the source hides it, and so does a time below 0
        elif packet.seconds is None:
            yield (stamp := stamp + 1)
        else:
            yield (stamp := round((packet.seconds - zero_seconds) / TIME_BASE))


def _pictures(
    take: Sequence[Moment], end_seconds: float, frame_rate: float
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each moment's time, and its picture with its edits made."""
    packets, stream = _packets(take, end_seconds), CPU.stream()
    wanted = {each.origin.packet: each for each in take if each.seconds <= end_seconds}
    content = io.BytesIO(_as_mp4(take, packets, frame_rate))
    with av.open(content, "r", "mp4", {"ignore_editlist": "1"}) as container:
        decoder = SoftwareDecoder.of(container.streams.video[0], stream)
        for position, packet in enumerate(container.demux()):
            packet.pts = position  # by which each frame finds its own edits
            try:
                frames = decoder.decode(packet)
            except av.InvalidDataError:  # as it was when it first came
                continue
            for frame in frames:
                if frame.pts is not None and (moment := wanted.pop(packets[frame.pts][0], None)):
                    data, layout = decoder.picture(frame)
                    layout = layout.stretched(*moment.size) if moment.size else layout
                    yield moment.seconds, video_frame(Picture(data, layout), moment.edits)
