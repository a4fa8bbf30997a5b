"""The size that a video file's own structure says it has, which FFmpeg does not tell."""

import os
import struct
import uuid
from typing import BinaryIO

_HEAD_BYTES = 1 << 16
_EBML, _SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")
_ASF = uuid.UUID("75b22630-668e-11cf-a6d9-00aa0062ce6c").bytes_le
ASF_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_ASF_IS_BROADCAST = 1
_UNKNOWN_RIFF_SIZE = 0x7FFF0000  # or more, from one that writes to a pipe
_FLV_SIZE = b"\x00\x08filesize\x00"


def declared_bytes(file: BinaryIO) -> int | None:
    """Of Matroska, WMV, FLV and AVI. None for others, and where the writer could not say."""
    head = file.read(_HEAD_BYTES)
    if head.startswith(_EBML) and (start := head.find(_SEGMENT) + len(_SEGMENT)) > len(_SEGMENT):
        length, size = _ebml_size(head[start : start + 8])
        return start + length + size if size else None
    if head.startswith(_ASF) and 0 < (start := head.find(ASF_PROPERTIES)) < len(head) - 92:
        size, flags = struct.unpack_from("<40xQ40xI", head, start)
        return None if flags & _ASF_IS_BROADCAST else size or None
    if head.startswith(b"FLV") and 0 < (start := head.find(_FLV_SIZE)) < len(head) - 20:
        (stated,) = struct.unpack_from(">d", head, start + len(_FLV_SIZE))
        return int(stated) if 0 < stated < 2**53 else None
    if head.startswith(b"RIFF") and head[8:12] == b"AVI ":
        size = int.from_bytes(head[4:8], "little")  # which some writers take to include these 8
        return size if 0 < size < _UNKNOWN_RIFF_SIZE else None
    return None


def has_index_last(head: bytes) -> bool:
    """Whether these are the first bytes of an MP4 that cannot be read without seeking back."""
    at = 0
    while head[at + 4 : at + 8] in (b"ftyp", b"free", b"wide", b"skip", b"uuid"):
        at += max(int.from_bytes(head[at : at + 4], "big"), 8)
    return head[at + 4 : at + 8] == b"mdat"


def broken_at(file: BinaryIO) -> int | None:
    """In a file that states no size, the place where the chain of its parts breaks, if it does."""
    is_matroska = file.read(len(_EBML)) == _EBML
    file.seek(0)
    if not is_matroska:
        return _broken_fragment_at(file)
    return None if declared_bytes(file) else _cut_element_at(file)


def _broken_fragment_at(file: BinaryIO) -> int | None:
    size, at, is_fragmented = file.seek(0, os.SEEK_END), 0, False
    while at + 8 <= size:
        file.seek(at)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        length = {0: size - at, 1: long_length}.get(length, length)
        is_fragmented = is_fragmented or kind == b"moof"
        if not kind.isalnum() or not 8 <= length <= size - at:
            return at if is_fragmented else None
        at += length
    return None


def _cut_element_at(file: BinaryIO) -> int | None:
    """An element of unknown size is entered, and any other is stepped over."""
    size, at = file.seek(0, os.SEEK_END), 0
    while at < size:
        file.seek(at)
        header = file.read(12)
        if (name_length := 9 - header[0].bit_length()) > 4:
            return None  # a hole, which the time stamps will show
        length, content = _ebml_size(header[name_length:])
        if (end := at + name_length + length + content) > size:
            return at
        at = end
    return None


def _ebml_size(field: bytes) -> tuple[int, int]:
    """The length of the field itself, and the size that it holds, or 0 if that is unknown."""
    length = 9 - int.from_bytes(field[:1], "big").bit_length()  # told by its leading zeros
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(field[:length], "big") & unknown
    return length, 0 if size == unknown else size
