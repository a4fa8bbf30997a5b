"""Gathers the calls that wait at one time into a batch, with no timer."""

import collections
import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cotenant.device.exchange import Tensors
from cotenant.errors import InputError
from cotenant.models.async_calls import check_room
from cotenant.models.call_threads import CallThreads, EmptiedByFork, is_in_exit_hook


@dataclass(eq=False)
class _Call:
    inputs: Tensors
    row_count: int
    form: object  # the shapes of its rows, and where they lie: calls that share a batch agree in it
    gate: Any = None  # the queue on which a thread waits, until its call is answered or first
    future: Any = None  # for a task, which waits with no thread of its own
    followers: Sequence["_Call"] = ()  # those that it took along in its batch
    outputs: Tensors | None = None
    error: BaseException | None = None
    is_suspect: bool = False  # it was in a batch that failed, so it runs by itself


class CallQueue(EmptiedByFork):
    """The first caller in line runs the batch, for itself and for those behind it that fit.

    Waking a thread costs about as much as a row of a small model, so each is woken only once.
    A second waking does no harm, so a caller that is interrupted can always leave again.
    """

    def __init__(
        self, run: Callable[[Sequence[Tensors]], list[Tensors]], max_batch: int, name: str
    ) -> None:
        self._run, self._max_batch, self._name = run, max_batch, name
        super().__init__()

    def start_empty(self) -> None:
        self._lock, self._for_tasks = threading.Lock(), CallThreads()
        self._line = collections.OrderedDict[_Call, None]()

    def call(self, inputs: Tensors) -> Tensors:
        call = self._new_call(inputs)
        if is_in_exit_hook():
            return self._run([inputs])[0]
        call.gate = queue.SimpleQueue()
        try:
            if not self._join(call):
                call.gate.get()
            if call.outputs is not None:
                return call.outputs
            try:
                return self._lead(call)
            finally:
                self._leave(call)
        except BaseException:  # KeyboardInterrupt may come anywhere, even as it leaves
            self._leave(call)
            raise

    async def call_async(self, inputs: Tensors) -> Tensors:
        import asyncio  # not above: it is slow to import, and most programs have no event loop

        if is_in_exit_hook():
            return self.call(inputs)
        call = self._new_call(inputs)
        check_room(self._name, len(self._line))
        self._for_tasks.grow_to(1)
        call.future = asyncio.get_running_loop().create_future()
        try:
            if self._join(call):
                self._give_turn(call)
            return await call.future
        except BaseException:
            # The garbage collector ends a closed loop's task here, and may be inside the lock.
            if call in self._line:
                self._withdraw(call)
            raise

    def _new_call(self, inputs: Tensors) -> _Call:
        counts = {name: len(array) for name, array in inputs.items()}
        if min(counts.values()) != (count := max(counts.values())):
            raise InputError(f"With max_batch, all inputs must have as many rows, not {counts}.")
        if count > self._max_batch:
            raise InputError(
                f"The call has {count} rows, and max_batch is {self._max_batch}. "
                "Divide it, or load the model with a larger max_batch."
            )
        return _Call(inputs, count, {n: (type(a), a.shape[1:]) for n, a in inputs.items()})

    def _join(self, call: _Call) -> bool:
        """Whether it is first."""
        with self._lock:
            self._line[call] = None
            return len(self._line) == 1

    def _first(self) -> _Call | None:
        return next(iter(self._line), None)

    def _give_turn(self, call: _Call) -> None:
        if call.gate:
            call.gate.put(None)
        else:
            self._for_tasks.submit(functools.partial(self._lead_for_task, call))

    def _withdraw(self, call: _Call) -> None:
        """A task that is first may have a batch under way, so it leaves in its turn."""
        with self._lock:
            if self._first() is call:
                self._give_turn(call)
            else:
                self._line.pop(call, None)

    def _lead_for_task(self, call: _Call) -> None:
        if call not in self._line:  # it has had its turn
            return
        try:
            if not call.future.done():  # or it was cancelled
                call.outputs = self._lead(call)
        except BaseException as error:
            call.error = error
        self._leave(call)

    def _lead(self, first: _Call) -> Tensors:
        """Its own outputs. Its followers are given theirs, unless the batch fails."""
        first.followers = self._followers_of(first)
        if first.followers:
            try:
                own, *divided = self._run([call.inputs for call in (first, *first.followers)])
            except Exception:
                for call in first.followers:
                    call.is_suspect = True
            else:
                for call, outputs in zip(first.followers, divided, strict=True):
                    call.outputs = outputs
                return own
        return self._run([first.inputs])[0]

    def _followers_of(self, first: _Call) -> list[_Call]:
        if first.is_suspect or not first.row_count:
            return []
        followers, room = [], self._max_batch - first.row_count
        with self._lock:
            for call in itertools.islice(self._line, 1, 4 * self._max_batch):
                is_alike = call.form == first.form and not call.is_suspect
                if is_alike and 0 < call.row_count <= room:
                    followers.append(call)
                    room -= call.row_count
        return followers

    def _leave(self, call: _Call) -> None:
        answered = [each for each in call.followers if each.outputs is not None]
        with self._lock:
            for each in *answered, call:
                self._line.pop(each, None)
            following = self._first()
        if following:  # before the rest, so that the next batch is under way while they wake
            self._give_turn(following)
        by_loop = collections.defaultdict(list)
        for each in [call] * bool(call.future) + answered:
            if each.future:
                by_loop[each.future.get_loop()].append(each)
            else:
                each.gate.put(None)
        for loop, calls in by_loop.items():
            with contextlib.suppress(RuntimeError):  # it has been closed
                loop.call_soon_threadsafe(_resolve, calls)


def _resolve(calls: Sequence[_Call]) -> None:
    for call in calls:
        if call.future.done():
            continue
        if call.error is not None:
            call.future.set_exception(call.error)
        else:
            call.future.set_result(call.outputs)
