"""Makes Python's full garbage collections rare while a fast pipeline runs.

Frames in flight pass for long-lived objects, and would set one off every few seconds. With the
GPU's libraries loaded, each stops every thread for up to a third of a second. Young garbage is
collected as usual.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator

_COLLECTIONS_BETWEEN = 1000  # of the middle generation, which a busy run reaches in some minutes

_lock = threading.RLock()  # the collector may end a run on a thread that holds it
_found: list[int] = []  # by each run that is under way, the first one's first


@contextlib.contextmanager
def rare_full_collections() -> Iterator[None]:
    """The last run to end puts the setting back, unless the program has chosen another since."""
    with _lock:
        young, middle, old = gc.get_threshold()
        _found.append(old)
        gc.set_threshold(young, middle, max(old, _COLLECTIONS_BETWEEN))
    try:
        yield
    finally:
        with _lock:
            (young, middle, old), first = gc.get_threshold(), _found.pop()
            if old == _COLLECTIONS_BETWEEN and not _found:
                gc.set_threshold(young, middle, first)
