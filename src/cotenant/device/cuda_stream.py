"""A non-blocking CUDA stream, with its memory, ordering and graph capture."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cotenant.device.driver import (
    EVENT_BLOCKING_SYNC,
    EVENT_DISABLE_TIMING,
    DeviceAddress,
    EventHandle,
    StreamHandle,
)
from cotenant.device.stream import Array, Stream
from cotenant.errors import DeviceError

if TYPE_CHECKING:
    from cotenant.device.gpu import Gpu

_CAPTURE_TRIES = 3
_QUICK_UPLOAD_BYTES = 64 << 10  # up to which the driver never waits for the stream


class CaptureError(DeviceError):
    """Work cannot be recorded as a CUDA graph. It can still be launched in the plain way."""

    __str__ = Exception.__str__  # with no advice, since the user has nothing to fix


class CudaStream(Stream):
    device: Gpu

    def __init__(self, device: Gpu, *, urgent: bool) -> None:
        self.device = device
        self.urgent = urgent
        self.xp = device.cupy
        self._driver = device.driver
        self.for_cupy = self._new_cupy_stream(priority=-1 if urgent else 0)
        self.handle: StreamHandle = self.for_cupy.ptr
        self._marker = self._driver.create_event(EVENT_DISABLE_TIMING)
        self.sleeping_marker = self._sleeping_event()
        self._idle_markers: list[EventHandle] = []

    def _new_cupy_stream(self, priority: int) -> Any:
        if self.xp.__version__.startswith("13."):  # whose own streams have no priority
            handle = self._driver.create_stream(priority)
            return self.xp.cuda.ExternalStream(handle, self.device.index)
        return self.xp.cuda.Stream(non_blocking=True, priority=priority)

    def __enter__(self) -> CudaStream:
        self.device.__enter__()
        self.for_cupy.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.for_cupy.__exit__(None, None, None)
        self.device.__exit__(kind, error, trace)

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        # TensorRT and ONNX Runtime require an address even of an array with nothing in it.
        memory = self.device.pool.malloc(max(math.prod(shape), 1) * np.dtype(dtype).itemsize)
        return self.xp.ndarray(shape, dtype, memory)

    def view(
        self,
        address: DeviceAddress,
        shape: Sequence[int],
        dtype: DTypeLike,
        *,
        owner: object,
        strides: Sequence[int] | None = None,
    ) -> Array:
        """An array over memory that `owner` keeps alive."""
        cuda = self.xp.cuda
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = cuda.UnownedMemory(address, size, owner, self.device.index)
        return self.xp.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0), strides)

    def copy(self, destination: int, source: int, size: int) -> None:
        """Queue a copy between two addresses, each on the host or the GPU."""
        if size:
            self._driver.copy(destination, source, size, self.handle)

    def _queue_copy(self, destination: int, source: int, size: int) -> None:
        """For a copy that does not wait. It keeps the GIL, which it would have to queue for."""
        self._driver.copy_holding_gil(destination, source, size, self.handle)

    def gather(self, whole: Array, parts: Sequence[Array]) -> None:
        """Queue copies of contiguous arrays, from the host or the GPU, end to end into `whole`.

        The stream must be idle.
        """
        at = whole.data.ptr
        for part in filter(lambda each: each.size, parts):
            address = part.ctypes.data if isinstance(part, np.ndarray) else part.data.ptr
            self._queue_copy(at, address, part.nbytes)
            at += part.nbytes

    def upload(self, array: NDArray[Any]) -> Array:
        # The driver has read pageable memory by the time that the call returns.
        array = np.asarray(array, order="C")
        uploaded = self.empty(array.shape, array.dtype)
        if 0 < array.nbytes <= _QUICK_UPLOAD_BYTES:
            self._queue_copy(uploaded.data.ptr, array.ctypes.data, array.nbytes)
        else:
            self.copy(uploaded.data.ptr, array.ctypes.data, array.nbytes)
        return uploaded

    def download(self, array: Array) -> NDArray[Any]:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        if not array.flags.c_contiguous:
            array = array.copy()
        pinned = self.xp.cuda.alloc_pinned_memory(array.nbytes)
        self._queue_copy(pinned.ptr, array.data.ptr, array.nbytes)
        return np.frombuffer(pinned, array.dtype, array.size).reshape(array.shape)

    def wait_for(self, other_handle: StreamHandle) -> None:
        """Hold back our later work until what the other stream has queued is done."""
        self._driver.record_event(self._marker, other_handle)
        self._driver.stream_wait_event(self.handle, self._marker, 0)

    def precede(self, other_handle: StreamHandle) -> None:
        """Hold back the other stream's later work until what we have queued is done."""
        self._driver.record_event(self._marker, self.handle)
        self._driver.stream_wait_event(other_handle, self._marker, 0)

    def synchronize(self, *, spin: bool = False) -> None:
        marker = self._marker if spin else self.sleeping_marker
        self._driver.record_event(marker, self.handle)
        self._driver.synchronize_event(marker)

    def fence(self) -> Callable[[], None]:
        with self.device:
            marker = self._idle_markers.pop() if self._idle_markers else self._sleeping_event()
            self._driver.record_event(marker, self.handle)

        def wait() -> None:
            self._driver.synchronize_event(marker)
            self._idle_markers.append(marker)

        return wait

    def _sleeping_event(self) -> EventHandle:
        return self._driver.create_event(EVENT_DISABLE_TIMING | EVENT_BLOCKING_SYNC)

    def capture(self, enqueue: Callable[[], object]) -> Callable[[], None]:
        """Record what `enqueue` queues, and return a function that queues it again."""
        for _ in range(_CAPTURE_TRIES - 1):  # native code on another thread may have spoilt it
            with contextlib.suppress(CaptureError):
                return self._capture(enqueue)
        return self._capture(enqueue)

    def _capture(self, enqueue: Callable[[], object]) -> Callable[[], None]:
        with self.device.undisturbed():
            try:
                try:
                    self.for_cupy.begin_capture(self.xp.cuda.runtime.streamCaptureModeThreadLocal)
                    enqueue()
                finally:
                    # Even one that broke as it began must be ended before the stream works again.
                    graph = self.for_cupy.end_capture()
            except Exception as error:
                raise CaptureError(str(error).strip().partition("\n")[0]) from error
        return lambda: self._driver.launch_graph(graph.graphExec, self.handle)

    def close(self) -> None:
        self.free_unused()
        self.device.recycle(self)

    def free_unused(self) -> None:
        with self, self.device.exclusive:
            self.synchronize()
            self.device.pool.free_all_blocks(self.for_cupy)
            self.xp.get_default_memory_pool().free_all_blocks(self.for_cupy)
