"""Makes a model's calls on threads of its own, so that an event loop is not held up."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from cotenant.errors import ModelError
from cotenant.models.call_threads import CallThreads, EmptiedByFork, is_in_exit_hook

MOST_WAITING_CALLS = 10_000

T = TypeVar("T")


class AsyncCalls(EmptiedByFork):
    """Not on the loop's own threads, which are few, and which it needs to look up names."""

    def __init__(self, name: str, thread_count: int) -> None:
        self._name, self._thread_count = name, thread_count
        super().__init__()

    def start_empty(self) -> None:
        self._threads = CallThreads()
        self._waiting: dict[Future[Any], Callable[[], Any]] = {}

    async def make(self, call: Callable[[], T]) -> T:
        import asyncio  # not above: it is slow to import, and most programs have no event loop

        if is_in_exit_hook():
            return call()
        check_room(self._name, len(self._waiting))
        self._threads.grow_to(min(len(self._waiting) + 1, self._thread_count))
        future: Future[T] = Future()
        try:
            # Not in the thread's hands, so that a cancelled call lets go of its inputs at once.
            self._waiting[future] = call
            self._threads.submit(functools.partial(self._settle, future))
            return await asyncio.wrap_future(future)
        finally:
            self._waiting.pop(future, None)

    def _settle(self, future: Future[Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(self._waiting[future]())
            except BaseException as error:
                future.set_exception(error)


def check_room(name: str, waiting_count: int) -> None:
    if waiting_count >= MOST_WAITING_CALLS:
        raise ModelError(
            f"{name} has {MOST_WAITING_CALLS:,} calls waiting, which is the limit. "
            "Make fewer at once, for example with an asyncio.Semaphore."
        )
