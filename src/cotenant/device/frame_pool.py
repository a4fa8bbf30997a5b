"""The GPU memory of decoded frames, which all sources share."""

from __future__ import annotations

import contextlib
import threading
import time
from typing import TYPE_CHECKING, Any

from cotenant.device.stream import Array

if TYPE_CHECKING:
    from cotenant.device.gpu import Gpu

# The driver rounds each allocation up to 2 MiB, which would add a quarter to a frame of 1080p.
_SLAB_BYTES = 32 << 20
_RESERVE_BYTES = 96 << 20  # for the models' scratch arrays, and for the next decoder
_PATIENCE_SECONDS, _RETRY_SECONDS = 2.0, 0.002


class _Scarce(Exception):
    """The pool could grow only into the reserve."""


class FramePool:
    """On a full card it waits for frames in flight to come back, and takes more only if none do."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._cuda = gpu, gpu.cupy.cuda
        self._blocks = self._cuda.MemoryPool(self._carve)
        self._slab: Any = None
        self._carved_bytes, self._carving = 0, threading.Lock()
        self._caller = threading.local()

    def buffers(self, count: int, size: int) -> list[Array]:
        """Bytes that pass to any stream once let go, so no queued work may still use them then."""
        self._caller.must_grow, give_up_at = False, time.monotonic() + _PATIENCE_SECONDS
        while True:
            # A pool keeps each stream's blocks apart.
            with contextlib.suppress(_Scarce), self._cuda.Stream.null:
                blocks = [self._blocks.malloc(size) for _ in range(count)]
                break
            time.sleep(_RETRY_SECONDS)
            # Decided before the next try, so that it takes the frames that have just come back.
            self._caller.must_grow = not self._blocks.used_bytes() or time.monotonic() > give_up_at
        return [self._gpu.cupy.ndarray((size,), "uint8", block) for block in blocks]

    def total_bytes(self) -> int:
        return self._blocks.total_bytes()

    def idle_bytes(self) -> int:
        return self._blocks.free_bytes()

    def free_idle(self) -> None:
        self._blocks.free_all_blocks()
        with self._carving:
            self._slab = None

    def _carve(self, size: int) -> Any:
        """A new block for CuPy's pool. A slab is freed with the last of its blocks."""
        with self._carving:
            if self._slab is None or self._carved_bytes + size > self._slab.size:
                self._slab, self._carved_bytes = self._new_slab(size), 0
            address = self._slab.ptr + self._carved_bytes
            self._carved_bytes += size
            block = self._cuda.UnownedMemory(address, size, self._slab, self._gpu.index)
        return self._cuda.MemoryPointer(block, 0)

    def _new_slab(self, block_bytes: int) -> Any:
        size = max(_SLAB_BYTES // block_bytes, 1) * block_bytes
        is_scarce = self._gpu.driver.free_and_total_bytes()[0] < size + _RESERVE_BYTES
        if is_scarce and not self._caller.must_grow:
            raise _Scarce
        return self._cuda.Memory(size)
