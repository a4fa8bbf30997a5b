"""Builds a model's engines in another process, which can be ended at any moment.

A build in this one could not be: TensorRT cannot be interrupted, and an exit in mid-build crashes.
"""

import logging
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable

from cotenant.children import start_child
from cotenant.errors import ModelError
from cotenant.lifetime import join_unless_parked, release_with
from cotenant.picture_models.slots import Order, Slots

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_REMINDER_SECONDS = 30

_places = threading.Lock(), threading.Lock()  # for the builders that are at work


class Builder:
    """Unless it is stopped, it calls `on_end` from its own thread, with None or what went wrong."""

    def __init__(
        self, order: Order, on_end: Callable[[ModelError | None], None], at_once: int
    ) -> None:
        """It waits for its turn while `at_once` others are at work."""
        self._name, self._stopped = order.onnx.name, threading.Event()
        self._places, self._started_at = _places[:at_once], time.monotonic()
        self._thread = threading.Thread(
            target=self._follow, args=[order, on_end], name="cotenant-build", daemon=True
        )
        self._thread.start()
        self.stop = release_with(self, _stopper(self._stopped, self._thread))

    def wait(self) -> None:
        self._thread.join(_REMINDER_SECONDS)
        while self._thread.is_alive():
            seconds = time.monotonic() - self._started_at
            log.warning(
                "Waiting for the TensorRT engine of %s: %.0f s so far.", self._name, seconds
            )
            self._thread.join(_REMINDER_SECONDS)

    def _follow(self, order: Order, on_end: Callable[[ModelError | None], None]) -> None:
        while not (place := next((each for each in self._places if each.acquire(False)), None)):
            if self._stopped.wait(_POLL_SECONDS):
                return
        try:
            failure = self._build(order)
            if not self._stopped.is_set():
                on_end(failure)  # before the next builder takes the memory that it has freed
        finally:
            place.release()

    def _build(self, order: Order) -> ModelError | None:
        with tempfile.TemporaryFile() as task, tempfile.TemporaryFile() as messages:
            pickle.dump(order.with_options(may_build=True), task)
            task.seek(0)
            child = start_child(build, stdin=task, stdout=messages, stderr=messages)
            while child.poll() is None and not self._stopped.wait(_POLL_SECONDS):
                pass
            child.kill()
            if child.wait() == 0:
                return None
            messages.seek(0)
            cause = messages.read().decode(errors="replace").strip().rpartition("\n")[2]
        return ModelError(cause or f"its builder ended with the status {child.returncode}")


def _stopper(stopped: threading.Event, thread: threading.Thread) -> Callable[[], None]:
    def stop() -> None:
        stopped.set()
        join_unless_parked(thread)

    return stop


def build() -> None:
    """The builder's main function. Loading leaves the engines, and their kernels, in the cache."""
    Slots().load(pickle.load(sys.stdin.buffer))
