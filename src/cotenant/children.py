"""Starts a function of ours in a process of its own, which cannot outlive this one or hang it."""

import importlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

# Unlike multiprocessing, this does not import the user's script, which may have no guard.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import run; run()"
_POLL_SECONDS = 0.1
_WATCH_SECONDS = 0.25


def start_child(main: Callable[[], None], **pipes: Any) -> "subprocess.Popen[bytes]":
    task = main.__module__, main.__name__, str(os.getpid())
    command = [sys.executable, "-c", _PROGRAM, *task, *map(os.path.abspath, sys.path)]
    # In a session of its own, so that Ctrl-C reaches only us.
    return subprocess.Popen(command, start_new_session=True, **pipes)


class Watchdog:
    """Kills a child once `seconds_left` has run out. Set that anew whenever the child is heard.

    It counts its own waits, so the child is not blamed for time when this process stood still.
    """

    def __init__(self, child: "subprocess.Popen[bytes]", seconds_left: float) -> None:
        self._child, self.seconds_left, self.has_killed = child, seconds_left, False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="cotenant-watch", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)  # not for ever: the garbage collector may be ending our run on it

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            self.seconds_left -= _WATCH_SECONDS
            if self.seconds_left < 0:
                self.has_killed = True
                self._child.kill()


def run() -> None:
    """The child's side. It skips Python's own exit, which could wait or crash in native code."""
    module, function, parent = sys.argv[1:4]
    threading.Thread(target=_exit_with, args=[int(parent)], daemon=True).start()
    getattr(importlib.import_module(module), function)()
    os._exit(0)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)
