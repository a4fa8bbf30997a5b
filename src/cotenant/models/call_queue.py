"""Gathers the calls that wait at one time into a batch, with no thread or timer of its own."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cotenant.device.exchange import Tensors
from cotenant.errors import InputError, ModelError


@dataclass(eq=False)
class _Call:
    inputs: Tensors
    row_count: int
    form: object  # the shapes of its rows, and where they lie: calls that share a batch agree in it
    outputs: Tensors | None = None
    is_suspect: bool = False  # it was in a batch that failed, so it runs by itself


class CallQueue:
    """The first caller in line runs the batch, for itself and for those behind it that fit."""

    def __init__(self, run: Callable[[Sequence[Tensors]], list[Tensors]], max_batch: int) -> None:
        self._run, self._max_batch = run, max_batch
        self._start_empty()

    def _start_empty(self) -> None:
        self._pid, self._moved, self._line = os.getpid(), threading.Condition(), list[_Call]()

    def call(self, inputs: Tensors) -> Tensors:
        if self._pid != os.getpid():  # the callers in line were not forked along
            self._start_empty()
        form = {name: (type(array), array.shape[1:]) for name, array in inputs.items()}
        call = _Call(inputs, self._row_count(inputs), form)
        try:
            with self._moved:
                self._line.append(call)
                self._moved.wait_for(lambda: call.outputs is not None or self._line[0] is call)
                batch = self._batch_led_by(call) if call.outputs is None else []
            if len(batch) > 1:
                self._run_together(batch)
            return self._run([inputs])[0] if call.outputs is None else call.outputs
        finally:
            self._leave(call)

    def _row_count(self, inputs: Tensors) -> int:
        counts = {name: len(array) for name, array in inputs.items()}
        if min(counts.values()) != (count := max(counts.values())):
            raise InputError(f"With max_batch, all inputs must have as many rows, not {counts}.")
        if count > self._max_batch:
            raise InputError(
                f"The call has {count} rows, and max_batch is {self._max_batch}. "
                "Divide it, or load the model with a larger max_batch."
            )
        return count

    def _batch_led_by(self, first: _Call) -> list[_Call]:
        batch, room = [first], self._max_batch - first.row_count
        if first.row_count and not first.is_suspect:
            for call in self._line[1:]:
                is_alike = call.form == first.form and not call.is_suspect
                if is_alike and 0 < call.row_count <= room:
                    batch.append(call)
                    room -= call.row_count
        return batch

    def _run_together(self, batch: list[_Call]) -> None:
        try:
            divided = self._run([call.inputs for call in batch])
        except ModelError:
            for call in batch:
                call.is_suspect = True
            return
        for call, outputs in zip(batch, divided, strict=True):
            call.outputs = outputs

    def _leave(self, call: _Call) -> None:
        with self._moved:
            if self._line[:1] == [call]:
                self._line = [each for each in self._line[1:] if each.outputs is None]
                self._moved.notify_all()
            elif call in self._line:
                self._line.remove(call)
