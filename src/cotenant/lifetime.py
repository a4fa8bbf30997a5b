"""Releases native resources once: on request, with their owner, or before the interpreter stops."""

import atexit
import ctypes
import os
import threading
import weakref
from collections.abc import Callable

_exiting = False
_parked: set[threading.Thread] = set()


class SharedThread(threading.Thread):
    """It serves several runs, whose threads wait for it. So it must never wait for them."""


def release_with(owner: object, release: Callable[[], None]) -> Callable[[], None]:
    """Return a function that calls `release` once. It also runs when `owner` dies, or at exit."""
    creator_pid = os.getpid()

    def release_in_creator() -> None:
        if os.getpid() == creator_pid:
            release()
        else:  # a forked child holds copies of handles that only its parent may destroy
            abandon(release)

    finalizer = weakref.finalize(owner, release_in_creator)
    # Exit hooks run newest first, and this one must precede the finalizers'.
    atexit.unregister(_note_exit)
    atexit.register(_note_exit)
    return finalizer


def abandon(holder: object) -> None:
    """Keep `holder` from ever being destroyed, for when its native destructors would crash."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


def park_if_exiting() -> None:
    """Stop a daemon thread for good once exit has begun.

    Python ends daemon threads by unwinding their stacks, which aborts inside C++ frameworks.
    """
    if _exiting and threading.current_thread() is not threading.main_thread():
        _parked.add(threading.current_thread())
        threading.Event().wait()


def join_unless_parked(thread: threading.Thread) -> None:
    while thread.is_alive() and thread not in _parked and thread is not threading.current_thread():
        thread.join(0.05)


def _note_exit() -> None:
    global _exiting
    _exiting = True
