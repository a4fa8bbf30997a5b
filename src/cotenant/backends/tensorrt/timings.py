"""TensorRT's timings of its kernels, kept on disk so that no layer is timed twice."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from cotenant.backends.tensorrt.library import tensorrt
from cotenant.cache import CacheEntry
from cotenant.device.gpu import Gpu

_SAVE_EVERY_SECONDS = 2.0
_BETWEEN_LAYERS = "Computing costs"  # in a message at which the builder is not using the timings


@contextlib.contextmanager
def kept_timings(config: Any, gpu: Gpu) -> Iterator[None]:
    """They are saved as the build goes, so one that is cut off is not begun again from nothing."""
    library = tensorrt()
    entry = CacheEntry.keyed("timings", library.title, gpu.product, gpu.driver.version())
    timings = config.create_timing_cache(entry.read() or b"")
    if timings is None or not config.set_timing_cache(timings, False):
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
    builder_thread, due_at = threading.get_ident(), time.monotonic() + _SAVE_EVERY_SECONDS

    def save() -> None:
        """With what another builder has saved meanwhile."""
        stored = config.create_timing_cache(entry.read() or b"")
        is_merged = stored is not None and stored.combine(timings, False)
        entry.write(bytes((stored if is_merged else timings).serialize()))

    def save_if_due(message: str) -> None:
        nonlocal due_at
        is_between = _BETWEEN_LAYERS in message and threading.get_ident() == builder_thread
        if is_between and time.monotonic() > due_at:
            save()
            due_at = time.monotonic() + _SAVE_EVERY_SECONDS

    library.listeners.append(save_if_due)
    try:
        yield
    finally:
        library.listeners.remove(save_if_due)
        save()
