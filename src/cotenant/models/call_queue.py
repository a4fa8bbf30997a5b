"""Gathers the calls that wait at one time into a batch, with no timer."""

import collections
import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from cotenant.background import in_background
from cotenant.device.exchange import Tensors
from cotenant.errors import InputError, ModelError
from cotenant.models.async_calls import check_room


@dataclass(eq=False)
class _Call:
    inputs: Tensors
    row_count: int
    form: object  # the shapes of its rows, and where they lie: calls that share a batch agree in it
    gate: Any = None  # the lock on which a thread waits, until its call is answered or first
    future: Any = None  # for a task, which waits with no thread of its own
    outputs: Tensors | None = None
    error: Exception | None = None
    is_suspect: bool = False  # it was in a batch that failed, so it runs by itself


class CallQueue:
    """The first caller in line runs the batch, for itself and for those behind it that fit.

    Waking a thread costs about as much as a row of a small model, so each is woken only once.
    """

    def __init__(
        self, run: Callable[[Sequence[Tensors]], list[Tensors]], max_batch: int, name: str
    ) -> None:
        self._run, self._max_batch, self._name = run, max_batch, name
        self._start_empty()

    def _start_empty(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._line = collections.OrderedDict[_Call, None]()
        self._for_tasks = ThreadPoolExecutor(1, "cotenant-batch")

    def call(self, inputs: Tensors) -> Tensors:
        call = self._new_call(inputs)
        call.gate = threading.Lock()
        call.gate.acquire()
        batch: list[_Call] = []
        try:
            if not self._join(call):
                call.gate.acquire()
            return self._lead(call, batch) if call.outputs is None else call.outputs
        finally:
            self._leave(call, batch)

    async def call_async(self, inputs: Tensors) -> Tensors:
        import asyncio  # not above: it is slow to import, and most programs have no event loop

        call = self._new_call(inputs)
        check_room(self._name, len(self._line))
        call.future = asyncio.get_running_loop().create_future()
        if self._join(call):
            self._give_turn(call)
        try:
            return await call.future
        except asyncio.CancelledError:
            with self._lock:
                if next(iter(self._line), None) is not call:  # the first leaves in its turn
                    self._line.pop(call, None)
            raise

    def _new_call(self, inputs: Tensors) -> _Call:
        if self._pid != os.getpid():  # the callers in line were not forked along
            self._start_empty()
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

    def _give_turn(self, call: _Call) -> None:
        if call.gate:
            call.gate.release()
            return
        try:
            self._for_tasks.submit(self._lead_for_task, call)
        except RuntimeError:  # the main thread has ended, and the line must still move
            in_background(self._lead_for_task, call)

    def _lead_for_task(self, call: _Call) -> None:
        batch: list[_Call] = []
        try:
            if not call.future.done():  # or it was cancelled
                call.outputs = self._lead(call, batch)
        except Exception as error:
            call.error = error
        finally:
            self._leave(call, batch)

    def _lead(self, first: _Call, batch: list[_Call]) -> Tensors:
        """Its outputs. The calls that it takes along are put in `batch`."""
        batch += self._batch_led_by(first)
        if len(batch) > 1:
            try:
                divided = self._run([call.inputs for call in batch])
            except ModelError:
                for call in batch:
                    call.is_suspect = True
            else:
                for call, outputs in zip(batch[1:], divided[1:], strict=True):
                    call.outputs = outputs
                return divided[0]
        return self._run([first.inputs])[0]

    def _batch_led_by(self, first: _Call) -> list[_Call]:
        batch, room = [first], self._max_batch - first.row_count
        if first.is_suspect or not first.row_count:
            return batch
        with self._lock:
            for call in itertools.islice(self._line, 1, 4 * self._max_batch):
                is_alike = call.form == first.form and not call.is_suspect
                if is_alike and 0 < call.row_count <= room:
                    batch.append(call)
                    room -= call.row_count
        return batch

    def _leave(self, call: _Call, batch: Sequence[_Call]) -> None:
        if call not in self._line:  # another has answered it
            return
        with self._lock:
            was_first = next(iter(self._line), None) is call
            answered = [each for each in batch[1:] if each.outputs is not None]
            for each in call, *answered:
                self._line.pop(each, None)
            following = next(iter(self._line), None) if was_first else None
        if following:  # before the rest, so that the next batch is under way while they wake
            self._give_turn(following)
        by_loop = collections.defaultdict(list)
        for each in [call] * bool(call.future) + answered:
            if each.future:
                by_loop[each.future.get_loop()].append(each)
            else:
                each.gate.release()
        for loop, calls in by_loop.items():
            with contextlib.suppress(RuntimeError):  # it has been closed
                loop.call_soon_threadsafe(_resolve, calls)


def _resolve(calls: Sequence[_Call]) -> None:
    for call in calls:
        if call.future.done():
            continue
        if call.error:
            call.future.set_exception(call.error)
        else:
            call.future.set_result(call.outputs)
