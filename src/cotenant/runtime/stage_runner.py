"""Calls one stage for one run, as its contract promises."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cotenant.data.batch import Batch
from cotenant.data.reader import Reader
from cotenant.errors import UsageError
from cotenant.runtime.in_step import in_time_order
from cotenant.runtime.stage import Stage, name_of
from cotenant.runtime.summary import Counts
from cotenant.tracing import BusyTime


class StageRunner:
    def __init__(self, stage: Stage, name: str, readers: Sequence[Reader] = ()) -> None:
        self.stage, self.name, self.busy = stage, name, BusyTime(name)
        self._state: dict[str, Any] = collections.defaultdict(dict)
        self._held_frames, self._begins = 0, type(stage).begin is not Stage.begin
        self._readers = list(readers) if stage.in_step else []

    def over(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The batches as they leave the stage."""
        for batch in self.in_order(batches):
            self.begin(batch)
            passed = self.take(batch)
            del batch  # or its pictures would be kept while the next is awaited
            while passed:
                yield passed.popleft()
        yield from self.finish()

    def in_order(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        return in_time_order(batches, self._readers) if self.stage.in_step else batches

    def begin(self, batch: Batch) -> None:
        if self._begins and len(batch):
            with self.busy.span():
                self.stage.begin(batch)

    def take(self, batch: Batch) -> collections.deque[Batch]:
        with self.busy.span():
            batch.state = self._state
            self._held_frames += len(batch)
            is_due = self._held_frames or self.stage.takes_empty_batches
            returned = self.stage.process(batch) if is_due else None
            passed = self._counted(batch if returned is None else returned)
            for end in batch.ended_tracks:
                self.stage.track_ended(batch, end)
            for source in batch.ended_sources:
                self.stage.source_ended(batch, source)
                self._state.pop(source, None)
            batch.state = {}
        return passed

    def finish(self) -> Iterator[Batch]:
        yield from self._counted(self.stage.finish())
        if self._held_frames:
            raise UsageError(
                f"The stage {self.name} held back {self._held_frames} frames to the end. "
                "Return None from `process` to pass a batch on, or return the rest from `finish`."
            )

    def _counted(self, returned: Any) -> collections.deque[Batch]:
        is_several = isinstance(returned, Iterable) and not isinstance(returned, Batch)
        passed = collections.deque(returned if is_several else [returned])
        if not all(isinstance(each, Batch) for each in passed):
            raise UsageError(
                f"The stage {self.name} returned a {type(returned).__name__}. Change the batch "
                "and return None, or return the batches that are to go on."
            )
        self._held_frames -= sum(map(len, passed))
        if self._held_frames < 0:
            raise UsageError(
                f"The stage {self.name} passed on more frames than it was given in this run. "
                "Return each batch once, and forget in `prepare` those of an earlier run."
            )
        return passed


def runners_for(stages: Sequence[Stage], readers: Sequence[Reader] = ()) -> list[StageRunner]:
    """With distinct names, since summaries go by name."""
    names = ["decode", "output"]
    for position, name in enumerate(map(name_of, stages), 1):
        names.append(f"{name} (stage {position})" if name in names else name)
    return [StageRunner(*each, readers) for each in zip(stages, names[2:], strict=True)]


def counts_of(runners: Sequence[StageRunner]) -> Counts:
    return {source: each for runner in runners for source, each in runner.stage.counts().items()}


def through(runners: Sequence[StageRunner], batches: Iterable[Batch]) -> Iterable[Batch]:
    """Run the stages one after another, on the thread that reads the result."""
    for runner in runners:
        batches = runner.over(batches)
    return batches
