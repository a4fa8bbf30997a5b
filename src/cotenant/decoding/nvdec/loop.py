"""The work that is done for every picture, compiled so that it needs no GIL.

Nothing here may be called before `library.nvcuvid()`, which supplies the external functions.
"""

import functools
from typing import Any

import numba
import numpy as np
from numba import int32, types, uint64
from numba.extending import intrinsic

from cotenant.decoding.nvdec.library import (
    MAP_SETTINGS,
    PACKET,
    PICTURE_TO_DECODE,
    PICTURE_TO_SHOW,
    struct,
)
from cotenant.decoding.zeros import has_zeroed_slice
from cotenant.jit import compiled, compiled_callback

SLOTS = 64  # of the rings of time stamps and of buffers
NOT_COPIED = 1  # in a live packet's time stamp: its picture is needed only to decode others
NO_BUFFER = -1  # beside CUDA's error codes
ROW_ALIGNMENT = 512  # the most that the driver pads a row to, in bytes
_FEWEST_PACED = 4  # packets in a call, for it to wait even for a picture that nobody wants
_DAMAGED, _CONCEALED = 8, 9  # of cuvidDecodeStatus

# What Python and the callbacks share. Addresses are held as integers.
SESSION = struct(
    parser=np.uint64,
    decoder=np.uint64,
    own_stream=np.uint64,
    stream=np.uint64,  # that of the call under way
    marker=np.uint64,  # an event to wait on
    error=(np.int64, 1),
    is_live=np.int64,
    surface_to_copy=np.int64,  # of a picture that is waiting for its copy, or -1
    surface_passed_over=np.int64,  # of the last packet's picture if it is not copied, or -1
    surfaces_being_read=np.int64,  # a bit for each
    has_length_prefixes=np.int64,
    is_hevc=np.int64,
    is_damaged=(np.int64, 1),
    status=(np.int32, 48),  # CUVIDGETDECODESTATUS, which begins with the status
    packet=(np.uint8, PACKET.itemsize),
    map_settings=(np.uint8, MAP_SETTINGS.itemsize),
    mapped=(np.uint64, 1),
    row_bytes=(np.uint32, 1),
    rows=np.uint32,
    buffer_bytes=np.uint64,
    picture_count=(np.int64, 1),
    copy_count=np.int64,
    buffers=(np.uint64, SLOTS),  # zero once filled
    timestamps=(np.int64, SLOTS),
)

_external = types.ExternalFunction
_parse_packet = _external("cuvidParseVideoData", int32(uint64, uint64))
_decode = _external("cuvidDecodePicture", int32(uint64, uint64))
_map = _external("cuvidMapVideoFrame64", int32(uint64, int32, uint64, uint64, uint64))
_get_status = _external("cuvidGetDecodeStatus", int32(uint64, int32, uint64))
_unmap = _external("cuvidUnmapVideoFrame64", int32(uint64, uint64))
_copy = _external("cuMemcpyDtoDAsync_v2", int32(uint64, uint64, uint64, uint64))
_record_event = _external("cuEventRecord", int32(uint64, uint64))
_wait_for_event = _external("cuEventSynchronize", int32(uint64))


@intrinsic
def _as_pointer(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@compiled(nogil=True)
def parse(packets: Any) -> None:
    """Feed packets to their sessions, and wait until the pictures that come out are copied.

    A packet is five int64: its session's address, flags, time stamp, and its content's address and
    size. They are in a plain buffer, which is the quickest for Numba to take in.
    """
    rows = np.frombuffer(packets, np.int64).reshape(-1, 5)
    for address, flags, timestamp, start, size in rows:
        session = _session_at(address)
        session.stream = _session_at(rows[0, 0]).own_stream  # the driver has few queues for many
        if not session.error[0]:
            _feed(session, numba.carray(_as_pointer(start), size, np.uint8), flags, timestamp)
    # A copy waits for its picture, so all are started first, for the card to decode side by side.
    for address in rows[:, 0]:
        _copy_picture(_session_at(address))
    for address in rows[::-1, 0]:  # the last copy is the only one to wait for
        _finish_copies(_session_at(address))
    # Or unwanted pictures would pile up in the card, and hold back all the wanted ones behind them.
    if len(rows) >= _FEWEST_PACED:
        _await_passed_over(_session_at(rows[-1, 0]))


@compiled(nogil=True)
def finish(address: int) -> None:
    """Copy out the last picture of a session whose decoder is about to go."""
    _copy_picture(_session_at(address))
    _finish_copies(_session_at(address))


@compiled()
def _session_at(address: int) -> Any:
    return numba.carray(_as_pointer(address), 1, SESSION)[0]


@compiled()
def _feed(session: Any, content: Any, flags: int, timestamp: int) -> None:
    if session.has_length_prefixes:
        has_zeros = not session.is_live and has_zeroed_slice(content, session.is_hevc != 0)
        if not to_start_codes(content) or has_zeros:
            session.is_damaged[0] = 1
    packet, session.surface_passed_over = session.packet.view(PACKET), -1
    packet[0].flags, packet[0].byte_count, packet[0].timestamp = flags, len(content), timestamp
    packet[0].address = content.ctypes.data if len(content) else np.uint64(0)
    error = _parse_packet(session.parser, packet.ctypes.data)
    session.error[0] = session.error[0] or error


@compiled()
def _copy_picture(session: Any) -> None:
    """Queue the copy of the picture that is waiting for one, if there is any."""
    surface, session.surface_to_copy = session.surface_to_copy, -1
    if not _mapped(session, surface):
        return
    mapped, row_bytes = session.mapped, session.row_bytes
    status = session.status  # which not every card can give for every codec
    has_status = not session.is_live and not _get_status(
        session.decoder, surface, status.ctypes.data
    )
    if has_status and _DAMAGED <= status[0] <= _CONCEALED:
        session.is_damaged[0] = 1
    slot, size = session.copy_count % SLOTS, np.uint64(row_bytes[0] * session.rows)
    if session.buffers[slot] and size <= session.buffer_bytes:
        session.error[0] = _copy(session.buffers[slot], mapped[0], size, session.stream)
        session.error[0] = session.error[0] or _record_event(session.marker, session.stream)
        session.buffers[slot] = 0
        session.copy_count += 1
        session.surfaces_being_read |= 1 << surface
    else:
        session.error[0] = NO_BUFFER
    _unmap(session.decoder, mapped[0])


@compiled()
def _await_passed_over(session: Any) -> None:
    if _mapped(session, session.surface_passed_over):
        # The driver converts it on this stream, into memory that the next call uses on another.
        session.error[0] = _record_event(session.marker, session.stream)
        session.surfaces_being_read |= 1 << session.surface_passed_over
        _unmap(session.decoder, session.mapped[0])
        _finish_copies(session)


@compiled()
def _mapped(session: Any, surface: int) -> bool:
    """Wait for a picture, and map it."""
    if surface < 0 or session.error[0]:
        return False
    mapped, row_bytes, settings = session.mapped, session.row_bytes, session.map_settings
    session.error[0] = _map(
        session.decoder, surface, mapped.ctypes.data, row_bytes.ctypes.data, settings.ctypes.data
    )
    return not session.error[0]


@compiled()
def _finish_copies(session: Any) -> None:
    if session.surfaces_being_read:
        error = _wait_for_event(session.marker)
        session.error[0] = session.error[0] or error
        session.surfaces_being_read = 0


@compiled()
def to_start_codes(packet: Any) -> bool:
    """MP4 puts a 4-byte length before each unit of H.264 or HEVC, where NVDEC wants 0 0 0 1.

    Return whether the lengths are sound.
    """
    at, is_sound = 0, True
    while at + 4 <= len(packet):
        length = 0
        for index in range(4):
            length = length << 8 | packet[at + index]
            packet[at + index] = index == 3
        at += 4 + length
        is_sound = is_sound and length > 0 and at <= len(packet)
    return is_sound


def _on_decode(session_pointer: Any, picture_pointer: Any) -> int:
    session, pictures = numba.carray(session_pointer, 1)[0], numba.carray(picture_pointer, 1)
    if session.surface_to_copy == pictures[0].surface:
        _copy_picture(session)
    # The decoder is not ordered by our stream, and could overwrite what is yet to be copied.
    if session.surfaces_being_read >> pictures[0].surface & 1:
        _finish_copies(session)
    session.error[0] = session.error[0] or _decode(session.decoder, pictures.ctypes.data)
    return int(not session.error[0])


def _on_display(session_pointer: Any, picture_pointer: Any) -> int:
    session, picture = numba.carray(session_pointer, 1)[0], numba.carray(picture_pointer, 1)[0]
    session.timestamps[session.picture_count[0] % SLOTS] = picture.timestamp
    session.picture_count[0] += 1
    _copy_picture(session)
    settings = session.map_settings.view(MAP_SETTINGS)
    settings[0].is_progressive = picture.is_progressive
    settings[0].is_top_field_first = picture.is_top_field_first
    settings[0].is_unpaired_field = picture.repeated_fields < 0
    settings[0].stream = session.stream
    if session.is_live and picture.timestamp & NOT_COPIED:
        session.surface_passed_over = picture.surface
    else:
        session.surface_to_copy = picture.surface
    if not session.is_live:  # a file's pictures are decoded ahead, so this one is ready
        _copy_picture(session)
    return int(not session.error[0])


@functools.cache
def callbacks() -> tuple[Any, Any]:
    """C functions for the parser: one to decode a picture, and one to copy it out."""

    def for_c(function: Any, picture: np.dtype[Any]) -> Any:
        pointers = (types.CPointer(numba.from_dtype(each)) for each in (SESSION, picture))
        return compiled_callback(function, int32(*pointers))

    return for_c(_on_decode, PICTURE_TO_DECODE), for_c(_on_display, PICTURE_TO_SHOW)
