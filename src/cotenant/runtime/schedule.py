"""Runs stages in this process: a thread or more for each, joined by bounded queues."""

import contextlib
import functools
import time
from collections.abc import Generator, Iterator, Sequence

from cotenant.data.batch import Batch
from cotenant.data.reader import Reader
from cotenant.errors import DeviceError
from cotenant.runtime.admission import Admission
from cotenant.runtime.collector import rare_full_collections
from cotenant.runtime.feeder import Feeder
from cotenant.runtime.memory import most_frames_in_flight
from cotenant.runtime.queues import Channel, Inbox
from cotenant.runtime.relay import Relay
from cotenant.runtime.source_errors import SourceErrors
from cotenant.runtime.stage import Plan, Stage
from cotenant.runtime.stage_runner import counts_of, runners_for, through
from cotenant.runtime.summary import Summary
from cotenant.runtime.threads import ThreadGroup
from cotenant.tracing import BusyTime

_FAST_BATCH_FRAMES = 32  # only a run of thousands of frames a second plans as many


class Schedule:
    def __init__(
        self,
        stages: Sequence[Stage],
        readers: Sequence[Reader],
        errors: SourceErrors,
        plan: Plan,
        wanted: range,
        latency_budget_seconds: float,
        room_bytes: float,
        final: Sequence[Stage] = (),
    ) -> None:
        """The `final` stages take too little time for a thread, so they run on the reader's."""
        self._final = runners_for(final)
        self._runners = runners_for(stages, readers)
        self._device, self._errors = plan.device, errors
        self._inbox = Inbox(plan.frames_per_batch, latency_budget_seconds)
        self._queues: list[Inbox | Channel] = [self._inbox, *(Channel() for _ in stages)]
        self._threads = ThreadGroup(on_failure=self._abandon)
        self._feeder = feeder = Feeder(self._inbox, self._threads, plan, wanted, errors, room_bytes)
        self.readers, self.add = feeder.readers, feeder.add
        self.remove, self.stop, self.keep_open = feeder.remove, feeder.stop, feeder.keep_open
        self._plan, self._room_bytes = plan, room_bytes
        self._admission = Admission(self._has_room)
        self._output_busy = BusyTime("output")
        self._frame_count = 0
        self._started_at = self._ended_at = 0.0
        self._is_abandoned = False
        for reader in readers:
            feeder.add(reader)

    def batches(self) -> Generator[Batch, None, None]:
        self._started_at = time.perf_counter()
        self._errors.warn_if_endless(self.readers())
        is_fast = self._plan.frames_per_batch >= _FAST_BATCH_FRAMES
        try:
            with rare_full_collections() if is_fast else contextlib.nullcontext():
                for position in range(len(self._runners)):
                    self._start_stage(position)
                self._feeder.start()
                for batch in through(self._final, self._taken_from(self._queues[-1])):
                    self._frame_count += len(batch)
                    with self._output_busy.span():
                        yield batch
        finally:
            self._ended_at = time.perf_counter()
            self.close()
        if self._threads.error:
            raise self._threads.error
        self._errors.raise_any()

    def close(self) -> None:
        self._abandon()
        self._threads.join()

    def summary(self) -> Summary:
        busy = [self._feeder.busy, *(runner.busy for runner in self._runners), self._output_busy]
        models = [(each.name, m) for each in self._runners for m in each.stage.loaded_models()]
        depths = map(len, self._queues)
        readers, gpu_bytes, uses = self.readers(), 0, {}
        with contextlib.suppress(DeviceError):  # a run that a failed GPU ended has a summary too
            gpu_bytes = self._device.used_bytes()
            uses = {name: model.gpu_bytes for name, model in models}
            uses |= {"frames": self._device.frame_bytes(), "decoders": self._feeder.most_open_bytes}
        return Summary(
            frames=self._frame_count,
            seconds=self._started_at and (self._ended_at or time.perf_counter()) - self._started_at,
            stage_seconds={each.name: each.seconds / max(each.threads, 1) for each in busy},
            placements={name: model.placement for name, model in models if model.placement},
            decoders=self._feeder.decoders(),
            shed_frames={cause: dict(counts) for cause, counts in self._feeder.shed.items()},
            reconnects=self._feeder.reconnects(),
            problems={each.name: problem for each in readers if (problem := each.problem)},
            active_sources=tuple(each.name for each in readers),
            queue_depths={each.name: depth for each, depth in zip(busy[1:], depths, strict=True)},
            gpu_bytes=gpu_bytes,
            gpu_bytes_by_use=uses if gpu_bytes else {},
            notes=tuple(note for _, model in models for note in model.notes),
            counts=counts_of(self._final),
        )

    def _start_stage(self, position: int) -> None:
        runner, (inward, outward) = self._runners[position], self._queues[position : position + 2]
        assert isinstance(outward, Channel)
        put = functools.partial(self._admission.put, outward)
        relay = Relay(runner, self._until_abandoned(inward), put)

        def assist() -> None:
            with self._device, contextlib.suppress(_Abandoned):
                relay.serve()

        def lead() -> None:
            with self._device, contextlib.suppress(_Abandoned):
                relay.serve()
                for batch in runner.finish():
                    put(batch)
            outward.finish()

        runner.busy.threads = runner.stage.batches_at_once
        self._threads.start(runner.name, lead)
        for number in range(1, runner.stage.batches_at_once):
            self._threads.start(f"{runner.name}-{number + 1}", assist)

    def _until_abandoned(self, queue: Inbox | Channel) -> Generator[Batch, None, None]:
        yield from self._taken_from(queue)
        if self._is_abandoned:
            raise _Abandoned

    def _taken_from(self, queue: Inbox | Channel) -> Iterator[Batch]:
        if isinstance(queue, Inbox):
            return self._admission.from_inbox(queue)
        return self._admission.from_channel(queue)

    def _has_room(self, frame_count: int) -> bool:
        size, spare = self._plan.frames_per_batch, self._room_bytes - self._feeder.most_open_bytes
        # The new batch, the next in the inbox, and those on a stage's further threads.
        uncounted = 2 + sum(each.stage.batches_at_once - 1 for each in self._runners)
        most = most_frames_in_flight(size, self._plan.frame_sizes, spare)
        return frame_count + uncounted * size <= most

    def _abandon(self) -> None:
        self._is_abandoned = True
        self._feeder.stop()
        for queue in self._queues:
            queue.finish(discard=True)
        self._admission.open()


class _Abandoned(BaseException):
    """Keeps a stage from being told that a run has come to its end, when it was cut off."""
