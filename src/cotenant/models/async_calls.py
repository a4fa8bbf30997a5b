"""Makes a model's calls on threads of its own, so that an event loop is not held up."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from cotenant.errors import ModelError

MOST_WAITING_CALLS = 10_000

T = TypeVar("T")


class AsyncCalls:
    """Not on the loop's own threads, which are few, and which it needs to look up names."""

    def __init__(self, name: str, thread_count: int) -> None:
        self._name, self._thread_count = name, thread_count
        self._start_empty()

    def _start_empty(self) -> None:
        self._pid, self._waiting = os.getpid(), set[Future[Any]]()
        self._threads = ThreadPoolExecutor(self._thread_count, "cotenant-call")

    async def make(self, call: Callable[[], T]) -> T:
        import asyncio  # not above: it is slow to import, and most programs have no event loop

        if self._pid != os.getpid():  # the threads were not forked along
            self._start_empty()
        check_room(self._name, len(self._waiting))
        self._waiting.add(future := self._threads.submit(call))
        try:
            return await asyncio.wrap_future(future)
        finally:
            self._waiting.remove(future)


def check_room(name: str, waiting_count: int) -> None:
    if waiting_count >= MOST_WAITING_CALLS:
        raise ModelError(
            f"{name} has {MOST_WAITING_CALLS:,} calls waiting, which is the limit. "
            "Make fewer at once, for example with an asyncio.Semaphore."
        )
