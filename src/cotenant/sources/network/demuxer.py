"""The program of a helper process: it connects to cameras, and passes on their packets.

FFmpeg needs a thread for each camera, which takes the GIL for each packet. Here that starves no
model, and a stream that crashes FFmpeg ends no run.
"""

import contextlib
import io
import math
import pickle
import queue
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import av

from cotenant.decoding.appearance import Appearance
from cotenant.decoding.decoder import CODEC_OPTIONS
from cotenant.sources.network.address import Connection, frame_rate_of, outages
from cotenant.sources.network.disposable import disposal_test
from cotenant.sources.network.messages import (
    MOST_HELD_BYTES,
    Connect,
    End,
    Gather,
    Packet,
    Taken,
    VideoFormat,
    write_messages,
)
from cotenant.sources.network.outages import NO_PICTURES, SILENCE_SECONDS, Outage, Oversized
from cotenant.vision.picture import MAX_FRAME_PIXELS

_WATCH_SECONDS = 0.1
_CLOSING_SECONDS = 0.5
_HEARTBEAT = -1, None  # for no connection: it shows only that this process is not frozen
_FORMATS_WITHOUT_STAMPS = frozenset({"mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc"})

_outbox: queue.SimpleQueue[tuple[int, object]] = queue.SimpleQueue()


def serve() -> None:
    """Until the standard input is closed. Every message comes with its connection's number."""
    receivers: dict[int, _Receiver] = {}
    hung_up: list[_Receiver] = []
    sender = _Sender()
    threading.Thread(target=_watch_for_silence, args=[receivers], daemon=True).start()
    with contextlib.suppress(EOFError):
        while True:
            number, request = pickle.load(sys.stdin.buffer)
            if isinstance(request, Connect):
                receivers[number] = _Receiver(number, request)
            elif isinstance(request, Gather):
                sender.gather_seconds = request.seconds
            elif isinstance(request, Taken):
                receivers[number].taken_bytes = request.byte_count
            else:
                receivers[number].closed.set()
                hung_up = [each for each in (*hung_up, receivers.pop(number)) if each.is_alive()]
    deadline = time.monotonic() + _CLOSING_SECONDS
    for receiver in hung_up:  # a camera allows few clients, so it should hear that we have gone
        receiver.join(deadline - time.monotonic())


class _Sender(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.gather_seconds = 0.0
        self.start()

    def run(self) -> None:
        # Not `sys.stdout`, which PYTHONUNBUFFERED makes a file that may write only a part.
        with contextlib.suppress(BrokenPipeError), open(1, "wb", closefd=False) as pipe:
            while True:
                messages = [_outbox.get()]
                messages += [_outbox.get() for _ in range(_outbox.qsize())]
                write_messages(pipe, messages)
                time.sleep(self.gather_seconds)


def _watch_for_silence(receivers: dict[int, "_Receiver"]) -> None:
    """FFmpeg's own timeout is held off by anything that a server sends, with pictures or not."""
    while True:
        time.sleep(_WATCH_SECONDS)
        _outbox.put(_HEARTBEAT)
        for receiver in list(receivers.values()):
            if time.monotonic() > receiver.silent_at:
                receiver.end(Outage("the stream fell silent"))


class _Receiver(threading.Thread):
    def __init__(self, number: int, request: Connect) -> None:
        super().__init__(daemon=True)
        self._number, self._request = number, request
        self.closed = threading.Event()
        self.silent_at = math.inf  # when, if no packet has come by then
        self.taken_bytes = self._sent_bytes = 0
        self.start()

    def run(self) -> None:
        try:
            connection = self._request.address.connect(self.closed)
            with connection.container, outages():
                self._pass_on_packets(connection)
        except Exception as error:
            unforeseen = Outage(f"reading it failed with {type(error).__name__}")  # and no URL
            self.end(error if isinstance(error, Outage) else unforeseen)
            return
        hls = connection.hls
        is_finished = hls and hls.has_ended
        self.end(None if is_finished else (hls and hls.failure) or Outage("the stream ended"))

    def end(self, error: Outage | None) -> None:
        self._send(End(error))
        self.closed.set()

    def _send(self, message: object) -> None:
        if not self.closed.is_set():
            _outbox.put((self._number, message))

    def _pass_on_packets(self, connection: Connection) -> None:
        video, hls = connection.video(), connection.hls
        codec, tick_seconds = video.codec_context, float(video.time_base)
        if codec.width * codec.height > MAX_FRAME_PIXELS:
            raise Oversized(f"its frames of {codec.width} by {codec.height} are past the limit")
        codec.options = codec.options | CODEC_OPTIONS
        has_stamps = connection.container.format.name not in _FORMATS_WITHOUT_STAMPS
        is_disposable, stamp, last_dts = disposal_test(codec), 0, None
        has_had_key = is_described = False
        self.silent_at = time.monotonic() + (hls.silence_seconds if hls else SILENCE_SECONDS)
        for packet in self._packets_of(video):
            arrived_at, self.silent_at = time.monotonic(), math.inf
            if is_described and _changes_format(packet, codec):
                raise Outage("its format has changed")
            dts = packet.dts if has_stamps else None
            step = 0.0 if dts is None or last_dts is None else max(dts - last_dts, 0) * tick_seconds
            stamp = stamp + 1 if not has_stamps else stamp if packet.pts is None else packet.pts
            last_dts, content = dts, bytes(packet) if packet.size else b""
            kind = packet.is_keyframe, is_disposable(content), packet.pts is not None
            self._send(Packet(content, stamp, step, arrived_at, *kind))
            has_had_key = has_had_key or packet.is_keyframe
            if has_had_key and not is_described:
                is_described = self._describe(connection, packet, has_stamps)
            self._sent_bytes += packet.size
            while self._sent_bytes - self.taken_bytes > MOST_HELD_BYTES:
                if has_had_key and not is_described:  # nobody would ever take them
                    raise Outage(NO_PICTURES)
                if self.closed.wait(0.01):
                    return
            self.silent_at = time.monotonic() + (hls.silence_seconds if hls else SILENCE_SECONDS)

    def _packets_of(self, video: Any) -> Iterator[Any]:
        """If PyAV passed over the other streams, sound alone would keep us from hanging up."""
        for packet in video.container.demux():
            if self.closed.is_set():
                return
            if packet.stream is video:
                yield packet
                if not packet.size and packet.dts is None:
                    return  # the end, past which PyAV trips on a stream that came late

    def _describe(self, connection: Connection, packet: Any, has_stamps: bool) -> bool:
        """Send the format, if this packet completes a frame."""
        video, hls = connection.video(), connection.hls
        codec = video.codec_context
        try:
            frames = codec.decode(packet)
        except av.InvalidDataError:  # damaged on its way; a later key frame will do
            return False
        if frames:
            look = Appearance.of(frames[0]).within(video)
            # Without stamps, packets that are reordered do not tell their frames.
            is_cut = self._request.wants_header and (has_stamps or not codec.has_b_frames)
            self._send(
                VideoFormat(
                    codec.name,
                    codec.extradata,
                    look,
                    frame_rate_of(video),
                    float(video.time_base) if has_stamps else None,
                    codec.reorder_depth,
                    is_playlist=hls is not None,
                    is_finished_playlist=bool(hls and hls.has_ended),
                    header=_header(video, look) if is_cut else None,
                )
            )
        return bool(frames)


def _changes_format(packet: Any, codec: Any) -> bool:
    """FLV and MP4 announce a new format beside the packets, where the decoder would not see it."""
    return (
        packet.has_sidedata("new_extradata")
        and bytes(packet.get_sidedata("new_extradata")) != codec.extradata
    )


def _header(video: Any, look: Appearance) -> bytes | None:
    """NUT keeps a stream's parameters exactly as they are, but only MP4 can tell of a turn."""
    # A stream with start codes has no container that tells one, so its packets must.
    has_start_codes = (video.codec_context.extradata or b"").startswith(b"\0\0")
    needs_turn = (look.quarter_turns or look.is_mirrored) and not has_start_codes
    file = io.BytesIO()
    try:
        with av.open(file, "w", "mp4" if needs_turn else "nut") as container:
            copy: Any = container.add_stream_from_template(video, opaque=True)
            # FFmpeg has not seen the size if we joined long before a key frame.
            copy.codec_context.width, copy.codec_context.height = look.width, look.height
            filler = av.Packet(1)  # FFmpeg opens no file without a packet
            filler.stream, filler.pts, filler.dts, filler.duration = copy, 0, 0, 1
            container.mux(filler)
    except (ValueError, av.FFmpegError):
        return None
    return file.getvalue()
