"""Keeps other threads still for the milliseconds that it takes to capture a CUDA graph.

While any stream is being captured, CUDA refuses to synchronize the device: a user's
`torch.cuda.synchronize()` on another thread would raise, and spoil the capture too.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

_monitoring: Any = getattr(sys, "monitoring", None)  # new in Python 3.12
_FREE_TOOL_IDS = (3, 4)  # the others are set aside for debuggers and profilers
_SETTLE_SECONDS = 0.003  # for a call that has been made to reach the driver
_LONGEST_SECONDS = 2.0  # in case a thread is held with a lock that the capture needs
_OTHER_FRAMEWORKS = ("torch", "tensorflow", "jax", "pycuda")


def may_capture_in_mid_run() -> bool:
    """Before Python 3.12 threads cannot be held, so the answer is no beside another framework."""
    return bool(_monitoring) or not any(name in sys.modules for name in _OTHER_FRAMEWORKS)


@contextlib.contextmanager
def other_threads_held() -> Iterator[None]:
    """Each stops before its next call. One that is in the middle of a call goes on with it."""
    tool = next((n for n in _FREE_TOOL_IDS if _monitoring and not _monitoring.get_tool(n)), None)
    if tool is None or threading.active_count() == 1:
        yield
        return
    owner, gate = threading.get_ident(), threading.Lock()
    open_at = time.monotonic() + _LONGEST_SECONDS

    def hold(*_: object) -> None:
        if threading.get_ident() != owner and gate.acquire(
            timeout=max(open_at - time.monotonic(), 0)
        ):
            gate.release()

    _monitoring.use_tool_id(tool, "cotenant")
    try:
        with gate:
            _monitoring.register_callback(tool, _monitoring.events.CALL, hold)
            _monitoring.set_events(tool, _monitoring.events.CALL)
            time.sleep(_SETTLE_SECONDS)
            yield
    finally:
        _monitoring.set_events(tool, 0)
        _monitoring.register_callback(tool, _monitoring.events.CALL, None)
        _monitoring.free_tool_id(tool)
