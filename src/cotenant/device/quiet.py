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
from types import CodeType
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
        return _OTHER_FRAMEWORKS.isdisjoint(sys.modules)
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


def _is_never_held() -> bool:
    return any(frame.f_code in _never_held for frame, _ in traceback.walk_stack(sys._getframe()))


def _packages_still_in_a_call() -> set[str]:
    """Those that made a call which has not returned. A held thread is in this module."""
    give_up_at = time.monotonic() + _SETTLE_SECONDS
    while True:
        time.sleep(_POLL_SECONDS)
        modules = (each.f_globals.get("__name__") for each in sys._current_frames().values())
        packages = {str(name).partition(".")[0] for name in modules} - _HARMLESS_PACKAGES
        if not packages or time.monotonic() > give_up_at:
            return packages
