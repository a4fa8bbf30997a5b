"""Keeps other threads still while a CUDA graph is captured.

While any stream is being captured, CUDA refuses to synchronize the device: a user's
`torch.cuda.synchronize()` on another thread would raise, and spoil the capture too.
"""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_monitoring: Any = getattr(sys, "monitoring", None)  # new in Python 3.12
_FREE_TOOL_IDS = (3, 4)  # the others are set aside for debuggers and profilers
_POLL_SECONDS, _SETTLE_SECONDS = 0.003, 0.05  # for calls that have begun to end
_OTHER_FRAMEWORKS = frozenset({"torch", "tensorflow", "jax", "pycuda"})
_GPU_PACKAGES = _OTHER_FRAMEWORKS | {"cuda", "cupy", "numba_cuda", "onnxruntime"}
# Our own code synchronizes the device only under `Gpu.exclusive`, which a capture takes.
_HARMLESS_PACKAGES = sys.stdlib_module_names | {"cotenant"}

_never_held: set[CodeType] = set()


def never_held(function: F) -> F:
    """For a callback whose native caller has a lock that a capture may need."""
    _never_held.add(function.__code__)
    return function


def may_capture_in_mid_run() -> bool:
    """Before Python 3.12 threads cannot be held, so there must be none that seems to need it."""
    if _monitoring:
        return True
    users = set(filter(_may_be_the_users, threading.enumerate())) - {threading.current_thread()}
    if users == {threading.main_thread()}:
        return _OTHER_FRAMEWORKS.isdisjoint(sys.modules) and not _main_thread_has_gpu_code()
    return not users


@contextlib.contextmanager
def other_threads_held(longest_seconds: float) -> Iterator[bool]:
    """Each stops before its next call. Yields whether a capture is then safe from them all.

    They are let go after `longest_seconds`, in case one has a lock that the capture needs.
    """
    if not _monitoring or threading.active_count() == 1:
        yield may_capture_in_mid_run()
        return
    tool = next((each for each in _FREE_TOOL_IDS if not _monitoring.get_tool(each)), None)
    if tool is None:
        yield False
        return
    owner, gate = threading.get_ident(), threading.Lock()
    open_at = time.monotonic() + longest_seconds

    def hold(*_: object) -> None:
        if threading.get_ident() == owner or _is_never_held():
            return
        if gate.acquire(timeout=max(open_at - time.monotonic(), 0)):
            gate.release()

    _monitoring.use_tool_id(tool, "cotenant")
    try:
        with gate:
            _monitoring.register_callback(tool, _monitoring.events.CALL, hold)
            _monitoring.set_events(tool, _monitoring.events.CALL)
            yield _GPU_PACKAGES.isdisjoint(_packages_still_in_a_call())
    finally:
        _monitoring.set_events(tool, 0)
        _monitoring.register_callback(tool, _monitoring.events.CALL, None)
        _monitoring.free_tool_id(tool)


def _may_be_the_users(thread: threading.Thread) -> bool:
    draws_progress = type(thread).__module__.startswith(("rich.", "tqdm."))
    return not (draws_progress or thread.name.startswith("cotenant-"))


def _main_thread_has_gpu_code() -> bool:
    """We import CuPy and ONNX Runtime ourselves, so only an import by the user's code counts."""
    stack = traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0))
    scopes = [each.f_globals for each, _ in stack if _package_of(each) not in _HARMLESS_PACKAGES]
    modules = (each for scope in scopes for each in [*scope.values()] if type(each) is ModuleType)
    return any(each.__name__.partition(".")[0] in _GPU_PACKAGES for each in modules)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_never_held() -> bool:
    return any(frame.f_code in _never_held for frame, _ in traceback.walk_stack(sys._getframe()))


def _packages_still_in_a_call() -> set[str]:
    """Those that made a call which has not returned. A held thread is in this module."""
    give_up_at = time.monotonic() + _SETTLE_SECONDS
    while True:
        time.sleep(_POLL_SECONDS)
        packages = set(map(_package_of, sys._current_frames().values())) - _HARMLESS_PACKAGES
        if not packages or time.monotonic() > give_up_at:
            return packages
