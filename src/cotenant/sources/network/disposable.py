"""Tells the packets that no other frame is decoded from, and that can be left out at no cost."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

_START_CODE = re.compile(b"\0\0\1(.)", re.DOTALL)
_H264_TYPES = (1, 5, 7, 8)  # slices and parameter sets, by the low five bits of a unit's header
_H264_IS_REFERRED_TO = 0x60  # the bits of nal_ref_idc


def disposal_test(codec: Any) -> Callable[[bytes], bool]:
    if codec.name != "h264":
        is_intra_only = bool(codec.codec.intra_only)
        return lambda _: is_intra_only
    extradata = codec.extradata or b""
    has_lengths = extradata.startswith(b"\1") and len(extradata) > 4
    return functools.partial(is_disposable_h264, (extradata[4] & 3) + 1 if has_lengths else 0)


def is_disposable_h264(length_bytes: int, content: bytes) -> bool:
    """Each unit follows a length of `length_bytes`, or with none, a start code."""
    for header in _unit_headers(length_bytes, content):
        if header & 31 in _H264_TYPES:
            return not header & _H264_IS_REFERRED_TO
    return False


def _unit_headers(length_bytes: int, content: bytes) -> Iterator[int]:
    if not length_bytes:
        yield from (found[1][0] for found in _START_CODE.finditer(content))
        return
    at = length_bytes
    while at < len(content):
        yield content[at]
        at += int.from_bytes(content[at - length_bytes : at], "big") + length_bytes
