"""The software decoder for a recording, which tells the frames that are partly wrong."""

import errno
from collections.abc import Sequence
from typing import Any

import av
import numpy as np

from cotenant.decoding.decoder import SoftwareDecoder
from cotenant.decoding.nvdec import NvdecError
from cotenant.decoding.nvdec.headers import stream_headers
from cotenant.decoding.zeros import has_zeroed_slice
from cotenant.device.stream import Stream


class CheckingDecoder(SoftwareDecoder):
    sees_damage = True

    def __init__(self, video: av.VideoStream, stream: Stream) -> None:
        codec = video.codec_context
        super().__init__(codec, stream, lambda look: look.within(video))
        if codec.name == "h264":
            codec.thread_count = 1  # with more, FFmpeg neither notices nor mends a broken slice
        self._is_hevc, self._zeroed = codec.name == "hevc", set[int]()
        self._is_av1 = codec.codec.canonical_name == "av1"
        try:
            self._has_lengths = stream_headers(codec.name, codec.extradata)[1]
        except NvdecError:
            self._has_lengths = False

    def decode(self, packet: Any) -> Sequence[Any]:
        # No unit of AV1 starts with 0, yet its decoder passes over such a packet in silence.
        if self._is_av1 and packet.size and not memoryview(packet)[0]:
            raise av.InvalidDataError(errno.EINVAL, "The packet is zeroed")
        is_checked = self._has_lengths and packet.size
        if is_checked and has_zeroed_slice(np.frombuffer(packet, np.uint8), self._is_hevc):
            self._zeroed.add(packet.pts)
        return super().decode(packet)

    def is_flawed(self, frame: Any) -> bool:
        return frame.is_corrupt or frame.pts in self._zeroed
