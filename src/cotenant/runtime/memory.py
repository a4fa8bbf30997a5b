"""Divides a card's memory between models, frames in flight, and the decoders of sources."""

import itertools
import math
import os
from collections.abc import Iterable, Sequence

from cotenant.data.reader import Reader
from cotenant.errors import DeviceError

USUAL_FRAME_SIZE = (1920, 1080)
CONTEXT_BYTES = 600 << 20  # CUDA's own, with the libraries' kernels
BUILDER_BYTES = 2 << 30  # of the process that builds an engine
WORKSPACE_BYTES = 512 << 20  # that a kernel of an engine may ask for
MOST_OPEN_FILES = 12  # enough for the seven decoders of the largest card; more only take memory

_MOST_BATCH = 256
_MOST_BATCH_PIXELS = 32 * 640 * 640  # larger batches gain no speed, and take gigabytes
_BYTES_FOR_EACH_BATCH_PIXEL = 400  # of the budget; a small network needs about a sixth of that
_BATCHES_IN_FLIGHT = 6
_FRAMES_SHARE = 0.3
_FRAMES_IN_A_DECODER = 22  # its surfaces, its own state, and the frames that wait to leave it
_SPARE_BYTES = 128 << 20


def builders_at_once(gpu_bytes: int) -> int:
    """A builder spends most of its time compiling on one core. Many at once slow each other."""
    return 2 if gpu_bytes >= 5 * BUILDER_BYTES and (os.cpu_count() or 1) >= 4 else 1


def largest_batch(size: tuple[int, int], gpu_bytes: int) -> int:
    """For a model with inputs of this size. A power of two, so that it seldom changes."""
    pixels = min(gpu_bytes // _BYTES_FOR_EACH_BATCH_PIXEL or math.inf, _MOST_BATCH_PIXELS)
    return min(2 ** int(math.log2(max(pixels / math.prod(size), 1))), _MOST_BATCH)


def fitting_batch(frames: int, readers: Sequence[Reader], gpu_bytes: int) -> int:
    while frames > 1 and frames_bytes(frames, readers) > _FRAMES_SHARE * gpu_bytes:
        frames //= 2
    return frames


def frames_bytes(frames_per_batch: int, readers: Iterable[Reader]) -> int:
    return _BATCHES_IN_FLIGHT * frames_per_batch * max(map(_picture_bytes, readers), default=0)


def most_frames_in_flight(
    frames_per_batch: int, sizes: Iterable[tuple[int, int]], spare_bytes: float
) -> float:
    """Those that were planned for, and as many more as the memory that is left over holds."""
    frame_bytes = max(map(_bytes_at, sizes), default=1)
    return _BATCHES_IN_FLIGHT * frames_per_batch + max(spare_bytes, 0) / frame_bytes


def decoder_bytes(reader: Reader) -> int:
    return _FRAMES_IN_A_DECODER * _picture_bytes(reader)


def room_for_sources(gpu_bytes: int, models_bytes: int, in_flight_bytes: int) -> int:
    return gpu_bytes - CONTEXT_BYTES - models_bytes - in_flight_bytes - _SPARE_BYTES


def cameras_that_fit(cameras: Sequence[Reader], room_bytes: float) -> int:
    """The first always does, since these are estimates and a small card should be given its try."""
    totals = itertools.accumulate(map(decoder_bytes, cameras))
    return max(sum(total <= room_bytes for total in totals), min(len(cameras), 1))


def check_cameras_fit(readers: Sequence[Reader], room_bytes: float) -> None:
    """A camera cannot wait its turn, as a file can."""
    cameras = [reader for reader in readers if reader.is_live]
    if (count := cameras_that_fit(cameras, room_bytes)) < len(cameras):
        raise DeviceError(
            f"{len(cameras)} cameras need about {sum(map(decoder_bytes, cameras)) >> 20} MiB of "
            f"GPU memory, and the models and frames leave {max(int(room_bytes), 0) >> 20}. The "
            f"first {count} would fit. Name fewer, use their smaller streams, or allow more memory."
        )


def check_fit_in_step(readers: Sequence[Reader], room_bytes: float) -> None:
    """Each has its decoder open, and about as many frames again that wait for the slowest."""
    files = [reader for reader in readers if not reader.is_live]
    totals = list(itertools.accumulate(2 * decoder_bytes(reader) for reader in files))
    if len(files) > 1 and totals[-1] > max(room_bytes, 0):
        count = sum(total <= room_bytes for total in totals)
        raise DeviceError(
            f"These {len(files)} sources are compared with each other, so they must all be read at "
            f"once. That needs about {totals[-1] >> 20} MiB of memory, and there is room for "
            f"{max(int(room_bytes), 0) >> 20}, or the first {count}. Name fewer, scale them down, "
            "or allow more memory."
        )


def host_bytes() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _picture_bytes(reader: Reader) -> int:
    return reader.has_pictures * _bytes_at(reader.frame_size or USUAL_FRAME_SIZE)


def _bytes_at(size: tuple[int, int]) -> int:
    """In 4:2:0, with its rows padded as decoders pad them."""
    width, height = size
    return -(-width // 256) * 256 * height * 3 // 2
