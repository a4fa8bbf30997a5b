import contextlib
import sys

import pytest

from cotenant.background import in_background
from cotenant.locks import ForkAwareLock


@pytest.mark.parametrize("moment", ["call", "return"])
def test_an_interrupt_never_leaves_the_lock_held(moment):
    lock, inside = ForkAwareLock(), []

    def interrupt(frame, event, _):
        if event == moment and (inside or moment == "return"):
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(interrupt)
        try:
            with lock:
                inside.append(True)
        finally:
            sys.setprofile(None)
    assert in_background(lambda: lock.acquire(blocking=False)).result()
