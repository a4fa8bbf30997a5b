"""One GPU, which Cotenant uses only through its primary context."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

from cotenant.background import in_background
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.driver import LEGACY_STREAM, NOT_INITIALIZED, ContextHandle, CudaError, driver
from cotenant.device.frame_pool import FramePool
from cotenant.device.host import this_host, why_cupy_cannot_use
from cotenant.device.nvml import OwnMemory
from cotenant.device.quiet import other_threads_held
from cotenant.device.stream import Device
from cotenant.errors import DeviceError
from cotenant.extras import require
from cotenant.locks import ForkAwareLock

_FORKED = (
    "CUDA cannot be used in a process that was forked after CUDA had started. "
    'Start workers with multiprocessing.get_context("spawn") instead.'
)
# Each framework has its own exception type for this, and TensorRT has only a log line.
_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|failed to allocate|ALLOC_FAILED|OOM when", re.I)

_gpus: dict[int, Gpu] = {}
_gpus_lock = ForkAwareLock()


class Tenant(Protocol):
    """Something that holds GPU memory, and is listed when memory runs out."""

    name: str
    gpu_bytes: int


class OutOfMemoryError(DeviceError):
    pass


class WrongBuildError(DeviceError):
    """There is a GPU, and what was installed to use it is for other cards."""


class _Thread(threading.local):
    is_new = True


class Gpu(Device):
    """`with gpu:` makes the primary context current, then restores the caller's context."""

    def __init__(self, index: int) -> None:
        self.driver = driver()
        self.cupy, self.context = _import_cupy_and_retain_context(index)
        self.index = index
        self.name = f"cuda:{index}"
        self.product = self.driver.device_name(index)
        self.compute_capability = self.driver.compute_capability(index)
        # Our own pool, since CuPy's may hold blocks that the user allocated in a private context.
        self.pool = self.cupy.cuda.MemoryPool()
        self.frames = FramePool(self)
        self.tenants: weakref.WeakSet[Tenant] = weakref.WeakSet()
        self.exclusive = threading.RLock()
        self.unusable_because: str | None = None
        self._idle_streams: dict[bool, list[CudaStream]] = {False: [], True: []}
        self._thread = _Thread()
        self._last_readings = (0, 0)  # the bytes of all processes, and of this one

    def __enter__(self) -> Gpu:
        if self.unusable_because:
            raise DeviceError(self.unusable_because)
        if self._thread.is_new:
            self._give_default_context()
        self.driver.push_context(self.context)
        return self

    def _give_default_context(self) -> None:
        """CuPy looks only once whether a thread has a context, and may do so inside ours.

        The user's own CuPy kernels would then find none. Any other GPU must not become the
        thread's default, and is given its context when the user selects it.
        """
        self._thread.is_new = False
        if self.index == 0 and not self.driver.current_context():
            self.driver.set_context(self.context)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if isinstance(error, Exception):
                self._explain(error)
        finally:
            self.driver.pop_context()

    @contextlib.contextmanager
    def undisturbed(self, longest_seconds: float = 2.0) -> Iterator[bool]:
        """For a capture. Yields whether no other thread can synchronize the device meanwhile."""
        with self.exclusive, other_threads_held(longest_seconds) as is_safe:
            yield is_safe

    def stream(self, *, urgent: bool = False) -> CudaStream:
        with self:
            try:
                return self._idle_streams[urgent].pop()
            except IndexError:
                return CudaStream(self, urgent=urgent)

    def recycle(self, stream: CudaStream) -> None:
        """Streams are reused and never destroyed, because frameworks keep their handles."""
        self._idle_streams[stream.urgent].append(stream)

    def free_idle_memory(self) -> None:
        with self, self.exclusive:
            self.frames.free_idle()
        for urgent, idle in self._idle_streams.items():
            for stream in [self.stream(urgent=urgent) for _ in range(len(idle))]:
                stream.close()

    def used_bytes(self) -> int:
        with self:
            free, total = self.driver.free_and_total_bytes()
        return total - free

    def own_bytes(self) -> int:
        used, (used_then, own) = self.used_bytes(), self._last_readings
        if used != used_then:  # NVML is too slow to ask at each new shape of a model
            own = used
            with contextlib.suppress(OSError):
                own = self._own_memory.read() if self._own_memory else used
            self._last_readings = used, own
        return own

    @functools.cached_property
    def _own_memory(self) -> OwnMemory | None:
        try:
            with self:
                return OwnMemory(self.cupy.cuda.Device(self.index).pci_bus_id)
        except OSError:
            return None

    def free_bytes(self) -> int:
        with self:
            return self.driver.free_and_total_bytes()[0] + self.frames.idle_bytes()

    def frame_bytes(self) -> int:
        with self:
            return self.frames.total_bytes()

    def _explain(self, error: Exception) -> None:
        """Raise a clearer error if `error` is a symptom of the state of the GPU."""
        if self.unusable_because or isinstance(error, OutOfMemoryError):
            return
        if fault := self.driver.sticky_error(LEGACY_STREAM):
            self.unusable_because = (
                f"{self.name} has failed with {fault}. It first showed as: {error}. CUDA reports "
                "errors late, so any GPU code in this process may be the cause; run with "
                "CUDA_LAUNCH_BLOCKING=1 to find it. Only a new process can use the GPU again."
            )
            raise DeviceError(self.unusable_because) from error
        if _OUT_OF_MEMORY.search(str(error)):
            free, total = self.driver.free_and_total_bytes()
            held = "; ".join(f"{t.name} about {t.gpu_bytes >> 20} MiB" for t in list(self.tenants))
            raise OutOfMemoryError(
                f"{self.name} is out of memory: {free >> 20} of {total >> 20} MiB are free. "
                f"Loaded models hold: {held or 'nothing'}. Close a model, use a smaller batch, "
                'or load one with device="cpu".'
            ) from error


def _import_cupy_and_retain_context(index: int) -> tuple[Any, ContextHandle]:
    """Both at once, since each takes half a second.

    The context is never released: its last release would destroy every library's state.
    """
    host = this_host()
    if cause := why_cupy_cannot_use(host.cards[index]):
        raise WrongBuildError(f"{cause}. {host.fix_for_old_card}")
    load = functools.partial(require, "cupy", extra=host.extra, command=host.install_command)
    if not importlib.util.find_spec("cupy"):
        load()  # raises, before a context takes GPU memory
    context = in_background(driver().retain_primary_context, index)
    return load(), context.result()


def gpu(index: int = 0) -> Gpu:
    """The GPU with this index. Raises `DeviceError` or `MissingExtraError` if it cannot be used."""
    if index not in _gpus:
        with _gpus_lock:
            if index not in _gpus:
                _gpus[index] = _start(index)
    if reason := _gpus[index].unusable_because:
        raise DeviceError(reason)
    return _gpus[index]


def _start(index: int) -> Gpu:
    try:
        count = driver().device_count()
        if index >= count:
            raise DeviceError(f"there is no cuda:{index}; the number of GPUs visible is {count}")
        return Gpu(index)
    except CudaError as error:
        if error.code == NOT_INITIALIZED:
            raise DeviceError(_FORKED) from error
        raise


def _disown_after_fork() -> None:
    for each in _gpus.values():
        each.unusable_because = _FORKED


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
