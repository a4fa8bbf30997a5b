"""A lock that a forked child does not wait on for ever."""

import _thread
import os
import weakref
from typing import NoReturn

from cotenant.errors import DeviceError

_locks: "weakref.WeakSet[ForkAwareLock]" = weakref.WeakSet()


class ForkAwareLock(_thread.RLock):  # type: ignore[misc]
    """Re-entrant. A fork copies a held lock but not its thread, so the child gets an error.

    `with` runs no Python of ours, in which a KeyboardInterrupt could leave it held.
    """

    def __init__(self) -> None:
        _locks.add(self)


class _OrphanedLock(ForkAwareLock):  # type: ignore[misc]
    def __enter__(self, *_: object, **__: object) -> NoReturn:
        raise DeviceError(
            "This process was forked while another thread was using a model, so it cannot use "
            'it. Start workers with multiprocessing.get_context("spawn") instead.'
        )


def _note_fork() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock.__class__ = _OrphanedLock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
