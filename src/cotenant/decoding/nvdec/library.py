"""NVCUVID's library and structures. Fields that we leave at zero are `unused`."""

import ctypes
import functools
import sys
from typing import Any

import numpy as np
from llvmlite.binding import load_library_permanently

from cotenant.device.driver import LIBRARY_NAME as DRIVER_LIBRARY
from cotenant.errors import CotenantError

CODECS = {"h264": 4, "hevc": 8, "vp9": 10, "av1": 11}
END_OF_STREAM, HAS_TIMESTAMP, END_OF_PICTURE = 1, 2, 8
CHROMA_420 = 1
NV12, P016 = 0, 1
USE_VIDEO_ENGINES = 4

_OUT_OF_MEMORY = 2


class NvdecError(CotenantError):
    """The hardware cannot decode this stream. Software may."""


def struct(**fields: Any) -> np.dtype[Any]:
    """A field is a type, or a type and a count."""
    # NumPy 1 takes a count of 1 for no array at all, unless it is given as a shape.
    described = [
        (name, kind[0], kind[1:]) if isinstance(kind, tuple) else (name, kind)
        for name, kind in fields.items()
    ]
    return np.dtype(described, align=True)


_ulong, _address = np.dtype(ctypes.c_ulong), np.uint64

# CUVIDPARSERPARAMS
PARSER_SETTINGS = struct(
    codec=np.int32,
    surface_count=np.uint32,
    clock_rate=np.uint32,
    tolerated_damage_percent=np.uint32,
    display_delay=np.uint32,
    unused=(np.uint32, 5),
    user_data=_address,
    on_sequence=_address,
    on_decode=_address,
    on_display=_address,
    unused_end=(_address, 8),
)
# CUVIDEOFORMAT, as far as we read it
SEQUENCE = struct(
    codec=np.int32,
    frame_rate=(np.uint32, 2),
    is_progressive=np.uint8,
    extra_luma_bits=np.uint8,
    extra_chroma_bits=np.uint8,
    min_surface_count=np.uint8,
    coded_width=np.uint32,
    coded_height=np.uint32,
    shown=(np.int32, 4),  # left, top, right, bottom
    chroma_format=np.int32,
)
# CUVIDDECODECREATEINFO
DECODER_SETTINGS = struct(
    width=_ulong,
    height=_ulong,
    surface_count=_ulong,
    codec=np.int32,
    chroma_format=np.int32,
    flags=_ulong,
    extra_bits=_ulong,
    unused=(_ulong, 4),
    unused_crop=(np.int16, 4),
    output_format=np.int32,
    unused_deinterlacing=np.int32,
    output_width=_ulong,
    output_height=_ulong,
    output_surface_count=_ulong,
    unused_end=(_address, 7),
)
# CUVIDSOURCEDATAPACKET
PACKET = struct(flags=_ulong, byte_count=_ulong, address=_address, timestamp=np.int64)
# CUVIDPICPARAMS, as far as we read it
PICTURE_TO_DECODE = struct(unused=(np.int32, 2), surface=np.int32)
# CUVIDPARSERDISPINFO
PICTURE_TO_SHOW = struct(
    surface=np.int32,
    is_progressive=np.int32,
    is_top_field_first=np.int32,
    repeated_fields=np.int32,
    timestamp=np.int64,
)
# CUVIDPROCPARAMS
MAP_SETTINGS = struct(
    is_progressive=np.int32,
    unused_second_field=np.int32,
    is_top_field_first=np.int32,
    is_unpaired_field=np.int32,
    unused=(np.uint64, 5),
    stream=_address,
    unused_end=(_address, 25),
)


@functools.cache
def nvcuvid() -> ctypes.CDLL:
    name = "nvcuvid.dll" if sys.platform == "win32" else "libnvcuvid.so.1"
    try:
        library = ctypes.CDLL(name)
    except OSError as error:
        raise NvdecError(f"cannot load {name}") from error
    for each in (DRIVER_LIBRARY, name):  # so that compiled code finds their functions by name
        load_library_permanently(each)
    return library


def filled(structure: np.dtype[Any], **fields: Any) -> Any:
    record = np.zeros(1, structure)
    for name, value in fields.items():
        record[name] = value
    return record


def create(function: Any, settings: Any) -> int:
    handle = ctypes.c_void_p()
    if error := function(ctypes.byref(handle), ctypes.c_void_p(settings.ctypes.data)):
        cause = "has no decoder or memory left for" if error == _OUT_OF_MEMORY else "cannot decode"
        raise NvdecError(f"this GPU {cause} it ({function.__name__} gave the error {error})")
    return handle.value or 0
