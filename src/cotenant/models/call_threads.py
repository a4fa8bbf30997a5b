"""The threads that call a model for asyncio's tasks, and what a fork and exit do to them."""

import os
import queue
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable

_Jobs = queue.SimpleQueue[Callable[[], None] | None]


class CallThreads:
    """Daemons, since an executor takes no work once the main thread has ended."""

    def __init__(self) -> None:
        self._jobs, self._lock, self._count = _Jobs(), threading.Lock(), 0
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def grow_to(self, count: int) -> None:
        with self._lock:
            while self._count < count:
                threading.Thread(
                    target=_serve, args=[self._jobs], name="cotenant-call", daemon=True
                ).start()
                self._count += 1

    def submit(self, job: Callable[[], None]) -> None:
        """`job` must not raise."""
        self._jobs.put(job)


def _serve(jobs: _Jobs) -> None:
    while job := jobs.get():
        job()
        del job  # which refers to the threads' owner
    jobs.put(None)  # for the next thread


def is_in_exit_hook() -> bool:
    """Other threads are then held where they are, so this one must not wait for them."""
    main = threading.main_thread()
    return main.ident == threading.get_ident() and not main.is_alive()


class EmptiedByFork(ABC):
    """It holds threads and their calls, which a forked child does not get."""

    def __init__(self) -> None:
        self.start_empty()
        _emptied_by_fork.add(self)

    @abstractmethod
    def start_empty(self) -> None: ...


_emptied_by_fork = weakref.WeakSet[EmptiedByFork]()


def _note_fork() -> None:
    for each in _emptied_by_fork:
        each.start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
