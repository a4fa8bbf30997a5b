"""What passes between a pipeline and the helper processes that read its cameras."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import av

from cotenant.decoding.appearance import Appearance
from cotenant.sources.network.address import Address
from cotenant.sources.network.outages import Outage

MOST_HELD_BYTES = 64 << 20  # of one camera's packets; past that, its helper waits


class Connect(NamedTuple):
    address: Address
    wants_header: bool


class Taken(NamedTuple):
    byte_count: int  # of packets, since the connection began


class HangUp:
    pass


class Packet(NamedTuple):
    content: bytes  # none at the end of the stream, to flush the decoder
    stamp: int  # in ticks; the packet's number if the stream has no stamps
    step_seconds: float  # since the packet before, in the order of decoding
    arrived_at: float  # on `time.monotonic`, which all processes share
    is_keyframe: bool
    is_disposable: bool  # no other frame is decoded from it
    is_stamped: bool = True  # or else it has the stamp of the packet before


@dataclass(frozen=True)
class VideoFormat:
    """It is sent once a first frame has been decoded, since only that shows the appearance."""

    codec_name: str
    extradata: bytes | None
    look: Appearance
    frame_rate: float | None
    tick_seconds: float | None  # None if the stream has no stamps
    reorder_depth: int  # how many frames its decoder holds back
    is_playlist: bool
    is_finished_playlist: bool
    header: bytes | None  # a short file that FFmpeg can take the format from, for clips

    def new_codec(self) -> Any:
        codec: Any = av.CodecContext.create(self.codec_name, "r")
        codec.extradata, codec.reorder_depth = self.extradata, self.reorder_depth
        codec.width, codec.height = self.look.width, self.look.height  # not all packets say
        if self.codec_name == "rawvideo":
            codec.pix_fmt = self.look.pixel_format
        return codec


class End(NamedTuple):
    error: Outage | None  # None if the server ended its playlist
