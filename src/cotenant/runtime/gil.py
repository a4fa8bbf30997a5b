"""Has Python's threads take shorter turns while a pipeline runs.

By default, a thread that is busy in Python keeps the GIL for 5 ms after another has asked for it.
A decoder's thread asks many times for each batch, and the decoder idles while it waits.
"""

import contextlib
import math
import sys
import threading
from collections.abc import Iterator

TURN_SECONDS = 0.00025

_lock = threading.RLock()  # the garbage collector may end a run on a thread that holds it
_lengths_found: list[float] = []  # by each run that is under way, the first one's first


@contextlib.contextmanager
def short_turns() -> Iterator[None]:
    """The last run to end puts the length back, unless the program has set another meanwhile."""
    with _lock:
        _lengths_found.append(found := sys.getswitchinterval())
        if found > TURN_SECONDS:
            sys.setswitchinterval(TURN_SECONDS)
    try:
        yield
    finally:
        with _lock:
            found = _lengths_found.pop()
            is_ours = math.isclose(sys.getswitchinterval(), TURN_SECONDS, rel_tol=0.01)
            if is_ours and not _lengths_found:
                sys.setswitchinterval(found)
