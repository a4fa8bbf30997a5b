"""A run's threads, which fail together and end together."""

import threading
from collections.abc import Callable

from cotenant.lifetime import SharedThread, join_unless_parked


class ThreadGroup:
    def __init__(self, on_failure: Callable[[], None]) -> None:
        self.error: BaseException | None = None
        self._on_failure = on_failure
        self._threads: set[threading.Thread] = set()
        self._lock = threading.Lock()

    def start(self, name: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self.error = self.error or error
                self._on_failure()

        # Daemons, because Python waits for other threads before the exit hook that stops these.
        thread = threading.Thread(target=guarded, name=f"cotenant-{name}", daemon=True)
        with self._lock:
            thread.start()
            self._threads = {thread, *(each for each in self._threads if each.is_alive())}

    def join(self) -> None:
        # The garbage collector may end a run from one of its own threads, or from a shared one.
        current = threading.current_thread()
        if not (current in self._threads or isinstance(current, SharedThread)):
            for thread in self._threads:
                join_unless_parked(thread)
