"""The software decoder for a recording, which tells the frames that are partly wrong."""

from collections.abc import Sequence
from typing import Any

import av
import numpy as np

from cotenant.decoding.decoder import SoftwareDecoder, ZeroedPacket
from cotenant.decoding.nvdec import NvdecError
from cotenant.decoding.nvdec.headers import stream_headers
from cotenant.decoding.zeros import has_zeroed_slice
from cotenant.device.stream import Stream

# Their packets are never all zeros, yet a decoder may pass over such a one in silence.
_NEVER_ZERO = frozenset({"av1", "ffv1", "flv1", "h264", "hevc", "mpeg1video", "mpeg2video"})
_LEAST_BYTES = 3  # less is the filler that stands for a dropped frame in AVI


class CheckingDecoder(SoftwareDecoder):
    sees_damage = True

    def __init__(self, video: av.VideoStream, stream: Stream) -> None:
        codec = video.codec_context
        super().__init__(codec, stream, lambda look: look.within(video))
        if codec.name == "h264":
            codec.thread_count = 1  # with more, FFmpeg neither notices nor mends a broken slice
        self._is_hevc, self._zeroed = codec.name == "hevc", set[int]()
        self._is_never_zero = codec.codec.canonical_name in _NEVER_ZERO
        try:
            self._has_lengths = stream_headers(codec.name, codec.extradata)[1]
        except NvdecError:
            self._has_lengths = False

    def decode(self, packet: Any) -> Sequence[Any]:
        if self._is_never_zero and packet.size >= _LEAST_BYTES and not any(memoryview(packet)):
            raise ZeroedPacket
        is_checked = self._has_lengths and packet.size
        if is_checked and has_zeroed_slice(np.frombuffer(packet, np.uint8), self._is_hevc):
            self._zeroed.add(packet.pts)
        return super().decode(packet)

    def is_flawed(self, frame: Any) -> bool:
        return frame.is_corrupt or frame.pts in self._zeroed
