"""Starts a function of ours in a process of its own, which cannot outlive this one."""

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


def start_child(main: Callable[[], None], **pipes: Any) -> "subprocess.Popen[bytes]":
    task = main.__module__, main.__name__, str(os.getpid())
    command = [sys.executable, "-c", _PROGRAM, *task, *map(os.path.abspath, sys.path)]
    # In a session of its own, so that Ctrl-C reaches only us.
    return subprocess.Popen(command, start_new_session=True, **pipes)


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
