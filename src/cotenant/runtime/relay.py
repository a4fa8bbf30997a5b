"""The threads of one stage, which begin batches side by side and pass them on in order."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from cotenant.data.batch import Batch
from cotenant.runtime.stage_runner import StageRunner


class Relay:
    def __init__(
        self, runner: StageRunner, batches: Iterable[Batch], put: Callable[[Batch], None]
    ) -> None:
        self._runner, self._batches, self._put = runner, iter(runner.in_order(batches)), put
        self._taking = threading.Lock()
        self._last_turn = Future[None]()
        self._last_turn.set_result(None)

    def serve(self) -> None:
        """Call this on each thread. It returns once every batch has been passed on.

        If a batch fails, so do all later ones, since they would leave a gap.
        """
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        turn = Future[None]()
        try:
            with self._taking:
                earlier, self._last_turn = self._last_turn, turn
                batch = next(self._batches, None)
            if batch is not None:
                self._runner.begin(batch)
            earlier.result()
            for passed in () if batch is None else self._runner.take(batch):
                self._put(passed)
        except BaseException as error:
            turn.set_exception(error)
            raise
        turn.set_result(None)
        return batch is not None
