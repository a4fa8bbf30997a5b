"""WMV counts its frames in the file, which FFmpeg does not tell."""

import struct
from collections.abc import Callable
from typing import Any

from cotenant.decoding.file_size import ASF_PROPERTIES

ReadBytes = Callable[[int, int], bytes]  # from a place in the file, at most so many

COUNTED_TO = 256
_REACH_BYTES = 1 << 17  # two of the largest blocks
_PREROLL_AT = 80  # in the properties: what was added to every time, in milliseconds


def frame_count_at(packet: Any, read_bytes: ReadBytes) -> int | None:
    """The count in this packet's heading, if that can be found."""
    head = read_bytes(0, _REACH_BYTES)
    if ASF_PROPERTIES not in head or packet.pos is None or packet.dts is None:
        return None
    at = head.index(ASF_PROPERTIES) + _PREROLL_AT
    time = (packet.dts + int.from_bytes(head[at : at + 4], "little")) % 2**32
    blocks = read_bytes(packet.pos, _REACH_BYTES)
    # After the count come an offset of 4 bytes, a length of 1, the frame's size and its time.
    at = blocks.find(struct.pack("<II", packet.size, time)) - 6
    return blocks[at] if at >= 0 and not any(blocks[at + 1 : at + 5]) else None
