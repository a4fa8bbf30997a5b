"""Reads a finished recording, wherever it lies."""

import collections
import contextlib
import logging
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import Any

import av
from av.container import InputContainer

from cotenant.data.frame import Frame
from cotenant.data.kept_packets import PacketKeeper
from cotenant.data.reader import EVERY_FRAME, Reader
from cotenant.decoding.appearance import Appearance, orientation_of
from cotenant.decoding.checking import CheckingDecoder
from cotenant.decoding.decoder import Decoder, ZeroedPacket
from cotenant.decoding.nvdec import NvdecDecoder, NvdecError
from cotenant.decoding.packets import Packets
from cotenant.decoding.timeline import BlindTimeline, Timeline, UnexplainedGap
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.stream import CPU, Stream
from cotenant.errors import SourceError
from cotenant.sources.rereading import count_to
from cotenant.vision.picture import Picture

log = logging.getLogger(__name__)


# Only these have an index by which a stamp leads to one frame. MPEG-TS may hold a stamp twice.
_SEEKABLE = frozenset({"mov", "matroska", "avi"})
_UNKNOWN_COUNT = 1 << 30  # the frames that FFmpeg declares in an AVI that it writes to a pipe
_SPARE_SECONDS = 0.25  # by which a whole recording may fall short of its stated length


class Recording(Reader):
    """A subclass says how the container is opened. It is open only while it is probed or read."""

    is_on_disk = False  # so reading it waits for no writer or server

    def __init__(self, name: str, short_name: str) -> None:
        super().__init__(name, short_name)
        self.lead_seconds = 0.0  # known to be missing before the first frame
        self._origin: int | None = None  # the stamp of time 0
        self._can_seek = False

    @abstractmethod
    def open_container(self) -> contextlib.AbstractContextManager[InputContainer]:
        """The recording from its start. Several may be open at once, in different threads.

        FFmpeg's errors, from opening or from reading, become `SourceError` once they leave it.
        """

    def states_its_length(self, format_name: str) -> bool:
        """Whether the container's duration is the writer's word, and not FFmpeg's guess."""
        return format_name in ("matroska", "hls")

    def may_lack_segments(self) -> bool:
        """Whether a gap in a playlist's time, at the packet last read, may be a missing segment."""
        return True

    def read_bytes(self, position: int, count: int) -> bytes:
        """Part of the file, beside the pass that is reading it. Empty if that cannot be done."""
        return b""

    def known_faults(self) -> list[str]:
        """Clauses for the error at its end, on what is wrong that the packets do not show."""
        return []

    def probe(self) -> None:
        with self.open_video() as video:
            decoder = CheckingDecoder(video, CPU.stream())
            packets, timeline = self._timeline(video, decoder)
            frames = _decoded(packets, decoder, timeline)
            first = next(frames, None)
            if first is None:
                raise SourceError(f"{self.name} has no frames. It may be cut short: copy it again.")
            self._look, self._lacks_start = Appearance.of(first), timeline.index > 0
            self._origin = timeline.origin
            self.frame_size = self._look.within(video).shown_size
            if orientation_of(first):  # the next has it too, if it is the container's
                next(frames, None)
            self._is_turned_within = decoder.has_held_a_turn
            is_plain = not (packets.is_shuffled or self._is_turned_within)
            self._can_seek = packets.format in _SEEKABLE and is_plain

    def read(self, stream: Stream, wanted: range = EVERY_FRAME) -> Generator[Frame, None, None]:
        if isinstance(stream, CudaStream):
            given = -1
            try:
                for frame in self.frames(lambda v: self._hardware_decoder(v, stream), wanted):
                    given = frame.index
                    yield frame
                return
            except (NvdecError, UnexplainedGap) as error:
                log.info("%s is decoded in software: %s.", self.name, str(error).rstrip("."))
            wanted = wanted[len(range(wanted.start, given + 1, wanted.step)) :]
        yield from self.frames(lambda video: CheckingDecoder(video, stream), wanted)

    def read_again(self, frame_index: int, time_seconds: float) -> Picture:
        picture = self._seek(time_seconds) or count_to(self, frame_index)
        if picture is None:
            raise SourceError(f"{self.name} has no picture for frame {frame_index}.")
        return picture

    def frames(self, make_decoder: Callable[[Any], Decoder], wanted: range) -> Iterator[Frame]:
        """One pass over the recording, and then the error for what it lacks."""
        with self.open_video() as video, contextlib.closing(make_decoder(video)) as decoder:
            self.decoder = decoder.name
            packets, timeline = self._timeline(video, decoder)
            keeper, origin = PacketKeeper.of(video) if self.keeps_packets else None, None
            faults = []
            for frame in _decoded(packets, decoder, timeline, keeper):
                if decoder.has_held_a_turn:  # a clip's packets might lack it
                    origin = None
                elif keeper:
                    origin = keeper.origin_of(decoder.timestamp(frame), timeline.seconds)
                if decoder.has_held_a_turn or not timeline.is_in_order:
                    self._can_seek = False
                if timeline.index in wanted:
                    picture = decoder.picture(frame)
                    yield Frame(self, timeline.index, timeline.seconds, picture, origin=origin)
                if timeline.index + 1 >= wanted.stop:
                    break
            else:
                faults = [*self._shortfall(video, packets, timeline), *self.known_faults()]
            if damage := timeline.describe(wanted):
                faults.append(f"is damaged: {', and '.join(damage)}")
            if faults:
                raise SourceError(
                    f"{self.name} {'. It '.join(faults)}. The results of the frames that it has "
                    "are kept. Copy or record it again."
                )

    @contextlib.contextmanager
    def open_video(self) -> Iterator[Any]:
        try:
            with self.open_container() as container:
                video = container.streams.best("video")
                # FFmpeg would show a song's cover, or a text file, as video.
                is_cover = video and video.disposition & av.stream.Disposition.attached_pic
                if video is None or is_cover or container.format.name == "tty":
                    raise SourceError(f"{self.name} has no video in it. Name a video or an image.")
                if video.codec_context is None:
                    raise SourceError(f"FFmpeg has no decoder for {self.name}. Convert it first.")
                yield video
        except (av.FFmpegError, EOFError) as error:
            raise SourceError(
                f"Cannot read {self.name}: {getattr(error, 'strerror', error)}. It is cut short, "
                "damaged or not a video. Copy or record it again."
            ) from None

    def _hardware_decoder(self, video: Any, stream: CudaStream) -> Decoder:
        if self._lacks_start:
            raise NvdecError("its first frames are missing")
        if self._is_turned_within:
            raise NvdecError("its frames say how they are turned, which NVDEC does not tell")
        return NvdecDecoder(video.codec_context, self._look.within(video), stream)

    def _timeline(self, video: Any, decoder: Decoder) -> tuple[Packets, Timeline]:
        self.check_size(video.codec_context.width, video.codec_context.height)
        rate = video.guessed_rate or video.average_rate
        self.frame_rate = float(rate) if rate else self.frame_rate
        self.frame_count = video.frames if 0 < video.frames < _UNKNOWN_COUNT else None
        packets = Packets(
            video,
            self.frame_rate,
            may_lack_segments=self.may_lack_segments,
            read_bytes=self.read_bytes,
            takes_turns=self.is_on_disk and isinstance(decoder, NvdecDecoder),
        )
        if decoder.sees_damage:
            return packets, Timeline(packets, self.lead_seconds)
        return packets, BlindTimeline(packets, self._origin)

    def _seek(self, time_seconds: float) -> Picture | None:
        if self._origin is None or not self._can_seek:
            return None
        with self.open_video() as video, contextlib.suppress(av.FFmpegError):
            decoder = CheckingDecoder(video, CPU.stream())
            stamp = self._origin + round(time_seconds / video.time_base)
            video.container.seek(stamp, stream=video)
            for frame in video.container.decode(video):
                if frame.pts is None or frame.pts >= stamp:
                    is_right = frame.pts == stamp and not frame.is_corrupt
                    return decoder.picture(frame) if is_right else None
        return None

    def _shortfall(self, video: Any, packets: Packets, timeline: Timeline) -> list[str]:
        count, seconds = timeline.index + 1, timeline.seconds + timeline.period
        ending = f"is cut short: it ends after {count} frames"
        reached, declared = max(seconds, packets.end_seconds), 0.0
        spare = 2 * timeline.period
        if count < video.frames < _UNKNOWN_COUNT:  # in a whole file too, if an edit list hides some
            # For AVI, FFmpeg scales the duration to what is left.
            ticks = video.frames if packets.format == "avi" else video.duration or 0
            declared = ticks * packets.tick_seconds
        elif packets.format != "avi" and self.states_its_length(packets.format):
            declared = (video.container.duration or 0) / av.time_base
            spare = max(spare, _SPARE_SECONDS)
            if packets.format == "hls":  # whose stamps start anywhere
                start = (video.container.start_time or 0) / av.time_base
                reached = max(seconds, packets.end_seconds - start)
        if reached < declared - spare:
            return [f"{ending}, at {seconds:.1f} s of {declared:.1f}"]
        is_cut = packets.ends_in_mid_packet and packets.format not in ("mpegts", "hls")
        return [f"{ending}, in the middle of one"] if is_cut else []


def _decoded(
    packets: Packets, decoder: Decoder, timeline: Timeline, keeper: PacketKeeper | None = None
) -> Iterator[Any]:
    """The decoder's frames, with the timeline at each in turn."""
    sees_damage, is_shuffled = decoder.sees_damage, packets.is_shuffled
    has_stamps = packets.format not in ("h264", "hevc")
    in_order = collections.deque[int]()  # the stamps that shuffled frames take in turn
    for packet in packets.read(looks_ahead=sees_damage):
        if keeper:
            keeper.add(packet)
        try:
            frames = decoder.decode(packet)
        except (av.FFmpegError, ZeroedPacket) as error:
            timeline.note_failure(packet.pts, is_ruined=isinstance(error, ZeroedPacket))
            continue
        if is_shuffled and packet.size:
            in_order.append(packet.pts)
        for frame in frames:
            if is_shuffled:
                while sees_damage and frame.key_frame and in_order and in_order[0] < frame.pts:
                    in_order.popleft()  # its packet gave no frame
                stamp = in_order.popleft() if in_order else None
            else:
                stamp = decoder.timestamp(frame) if has_stamps else None
            if timeline.place(stamp, sees_damage and decoder.is_flawed(frame)):
                yield frame
    timeline.finish()
