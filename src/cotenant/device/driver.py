"""The few CUDA driver calls that Cotenant needs. It uses the standard library alone."""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any, NewType

from cotenant.errors import DeviceError

# Plain integers at run time. Zero is no context, or no address.
ContextHandle = NewType("ContextHandle", int)
StreamHandle = NewType("StreamHandle", int)
EventHandle = NewType("EventHandle", int)
DeviceAddress = NewType("DeviceAddress", int)

LIBRARY_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

NOT_INITIALIZED = 3
# After one of these, every CUDA call in the process fails.
STICKY_ERRORS = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})

NO_CONTEXT = ContextHandle(0)
NO_ADDRESS = DeviceAddress(0)
LEGACY_STREAM = StreamHandle(1)
EVENT_BLOCKING_SYNC = 1
EVENT_DISABLE_TIMING = 2

_STREAM_NON_BLOCKING = 1
_POINTER_CONTEXT = 1
_POINTER_DEVICE_ORDINAL = 9
_COMPUTE_CAPABILITY_MAJOR = 75
_COMPUTE_CAPABILITY_MINOR = 76


class CudaError(DeviceError):
    """A driver call failed."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Driver:
    """Calls raise `CudaError`."""

    push_context: Callable[[ContextHandle], None]
    set_context: Callable[[ContextHandle], None]
    record_event: Callable[[EventHandle, StreamHandle], None]
    synchronize_event: Callable[[EventHandle], None]
    stream_wait_event: Callable[[StreamHandle, EventHandle, int], None]
    copy_between_contexts: Callable[
        [DeviceAddress, ContextHandle, DeviceAddress, ContextHandle, int, StreamHandle], None
    ]

    def __init__(self) -> None:
        name = LIBRARY_NAME
        try:
            self._library = ctypes.CDLL(name)
        except OSError as error:
            raise DeviceError(f"no NVIDIA driver is installed ({name} does not load)") from error
        # Calls that never wait keep the GIL: giving it up would cost more than they do.
        quick, waits = ctypes.PyDLL(name), self._library
        handle, out = c_void_p, POINTER(c_void_p)

        self.push_context = self._bind(quick.cuCtxPushCurrent_v2, handle)
        self.set_context = self._bind(quick.cuCtxSetCurrent, handle)
        self.pop_context = functools.partial(self._bind(quick.cuCtxPopCurrent_v2, out), None)
        self.synchronize_context = self._bind(waits.cuCtxSynchronize)
        self.record_event = self._bind(quick.cuEventRecord, handle, handle)
        self.synchronize_event = self._bind(waits.cuEventSynchronize, handle)
        self.stream_wait_event = self._bind(waits.cuStreamWaitEvent, handle, handle, c_uint)
        self.copy = self._bind(waits.cuMemcpyAsync, handle, handle, c_size_t, handle)
        self.copy_holding_gil = self._bind(quick.cuMemcpyAsync, handle, handle, c_size_t, handle)
        self.copy_between_contexts = self._bind(
            waits.cuMemcpyPeerAsync, handle, handle, handle, handle, c_size_t, handle
        )
        self.launch_graph = self._bind(quick.cuGraphLaunch, handle, handle)
        self._launch_kernel = self._bind(
            quick.cuLaunchKernel, handle, *[c_uint] * 7, handle, POINTER(c_char_p), out
        )
        self._pointer_attributes = self._bind(
            quick.cuPointerGetAttributes, c_uint, POINTER(c_int), out, handle
        )
        self._owner_attributes = (c_int * 2)(_POINTER_CONTEXT, _POINTER_DEVICE_ORDINAL)
        self._call("cuInit", 0)

    def version(self) -> tuple[int, int]:
        """The newest CUDA that this driver supports."""
        number = self._read(c_int, "cuDriverGetVersion")
        return number // 1000, number % 1000 // 10

    def device_count(self) -> int:
        return self._read(c_int, "cuDeviceGetCount")

    def device_name(self, index: int) -> str:
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), index)
        return name.value.decode()

    def compute_capability(self, index: int) -> tuple[int, int]:
        return (
            self._read(c_int, "cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MAJOR, index),
            self._read(c_int, "cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MINOR, index),
        )

    def retain_primary_context(self, index: int) -> ContextHandle:
        return self._read(c_void_p, "cuDevicePrimaryCtxRetain", index)

    def current_context(self) -> ContextHandle:
        return self._read(c_void_p, "cuCtxGetCurrent") or NO_CONTEXT

    def create_event(self, flags: int) -> EventHandle:
        return self._read(c_void_p, "cuEventCreate", flags)

    def create_stream(self, priority: int) -> StreamHandle:
        """One that does not wait for the legacy stream."""
        return self._read(c_void_p, "cuStreamCreateWithPriority", _STREAM_NON_BLOCKING, priority)

    def launch_kernel(
        self,
        function: int,
        grid: Sequence[int],
        block: Sequence[int],
        stream: StreamHandle,
        values: Sequence[bytes],
    ) -> None:
        sizes = *(*grid, 1, 1)[:3], *(*block, 1, 1)[:3]
        self._launch_kernel(function, *sizes, 0, stream, (c_char_p * len(values))(*values), None)

    def free_and_total_bytes(self) -> tuple[int, int]:
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value, total.value

    def pointer_owner(self, address: DeviceAddress) -> tuple[ContextHandle, int]:
        """The context (0 for memory that has none) and the device that `address` belongs to."""
        context, device = c_void_p(), c_int()
        into = (c_void_p * 2)(ctypes.addressof(context), ctypes.addressof(device))
        self._pointer_attributes(2, self._owner_attributes, into, address)
        return context.value or 0, device.value  # type: ignore[return-value]  # spares a call

    def sticky_error(self, stream: StreamHandle) -> str | None:
        """The error that has ended all CUDA work in this process, if one has."""
        code = self._library.cuStreamQuery(c_void_p(stream))
        return self._describe(code) if code in STICKY_ERRORS else None

    def _describe(self, code: int) -> str:
        name, meaning = c_char_p(), c_char_p()
        self._library.cuGetErrorName(code, byref(name))
        self._library.cuGetErrorString(code, byref(meaning))
        return f"{(name.value or b'CUDA error').decode()} {code}: {(meaning.value or b'').decode()}"

    def _check(self, code: int, function: Any, _arguments: object = None) -> None:
        if code:
            raise CudaError(f"{function.__name__} failed with {self._describe(code)}", code)

    def _bind(self, function: Any, *argument_types: type) -> Callable[..., None]:
        function.argtypes, function.errcheck = argument_types, self._check
        return function

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, name)
        self._check(function(*arguments), function)

    def _read(self, result_type: Any, name: str, *arguments: object) -> Any:
        result = result_type()
        self._call(name, byref(result), *arguments)
        return result.value


@functools.cache
def driver() -> Driver:
    """Start the driver. Nothing before the first call to this touches CUDA."""
    return Driver()
