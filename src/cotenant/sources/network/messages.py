"""What passes between a pipeline and the helper processes that read its cameras."""

import io
import itertools
import pickle
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import av
import numpy as np

from cotenant.decoding.appearance import Appearance
from cotenant.sources.network.address import Address
from cotenant.sources.network.outages import Outage

MOST_HELD_BYTES = 64 << 20  # of one camera's packets; past that, its helper waits

_LENGTH_BYTES = 8


class Connect(NamedTuple):
    address: Address
    wants_header: bool


class Taken(NamedTuple):
    byte_count: int  # of packets, since the connection began


class Gather(NamedTuple):
    seconds: float  # for which a helper collects packets before it passes them on


class HangUp:
    pass


class Packet(NamedTuple):
    content: Any  # bytes, or a view of them; none at the end of the stream, to flush the decoder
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


Messages = list[tuple[int, Any]]  # each with its connection's number


def write_messages(pipe: IO[bytes], messages: Messages) -> None:
    """The packets' contents follow the pickle, so that their reader need not copy them."""
    contents = [each.content for _, each in messages if isinstance(each, Packet)]
    rest = [(n, each[1:] if isinstance(each, Packet) else each) for n, each in messages]
    parts = [pickle.dumps((rest, list(map(len, contents)))), *contents]
    length = sum(map(len, parts)).to_bytes(_LENGTH_BYTES, "little")
    pipe.write(b"".join([length, *parts]))
    pipe.flush()


def read_messages(pipe: io.BufferedReader) -> Messages:
    """Raises `EOFError` at the end. The contents are views of one buffer."""
    body = np.empty(int.from_bytes(pipe.read(_LENGTH_BYTES), "little"), np.uint8).data
    if pipe.readinto(body) < len(body):
        raise EOFError
    rest, sizes = pickle.loads(body)
    ends = itertools.accumulate(sizes, initial=len(body) - sum(sizes))
    contents = (body[start:end] for start, end in itertools.pairwise(ends))
    return [(n, Packet(next(contents), *each) if type(each) is tuple else each) for n, each in rest]
