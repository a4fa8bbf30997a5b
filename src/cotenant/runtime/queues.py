"""The bounded queues between a pipeline's threads."""

import collections
import threading
import time
from collections.abc import Iterator

from cotenant.data.batch import Batch
from cotenant.data.frame import Frame

_FILE_WAIT_SECONDS = 0.1  # keeps results coming when decoding is slow
_LIVE_FRAMES_KEPT = 4  # for each source


class Channel:
    """Carries batches from one thread to another."""

    def __init__(self, capacity: int = 1) -> None:
        self._capacity = capacity
        self._batches: collections.deque[Batch] = collections.deque()
        self._changed = threading.Condition()
        self._is_finished = False

    def __len__(self) -> int:
        return len(self._batches)

    def put(self, batch: Batch) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._batches) < self._capacity or self._is_finished)
            if not self._is_finished:
                self._batches.append(batch)
                self._changed.notify_all()

    def get(self) -> Batch | None:
        """None once there will be no more."""
        with self._changed:
            self._changed.wait_for(lambda: self._batches or self._is_finished)
            self._changed.notify_all()
            return self._batches.popleft() if self._batches else None

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.get, None)

    def finish(self, *, discard: bool = False) -> None:
        with self._changed:
            self._is_finished = True
            if discard:
                self._batches.clear()
            self._changed.notify_all()


class Inbox:
    """Gathers decoded frames into batches. When it is full, only a live source may drop."""

    def __init__(self, frames_per_batch: int, latency_budget_seconds: float) -> None:
        self._frames_per_batch = frames_per_batch
        self._latency_budget_seconds = latency_budget_seconds
        self._from_files: collections.deque[Frame] = collections.deque()
        self._live: dict[str, collections.deque[Frame]] = {}  # longest waiting first
        self._live_count = 0
        self._ended: dict[str, str | None] = {}  # told once the source's last frame has gone
        self._lock = threading.Lock()
        self._has_frames = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self._due_at = 0.0  # when the frames that are waiting must go, in a full batch or not
        self._is_finished = False

    def __len__(self) -> int:
        return len(self._from_files) + self._live_count

    def wait_for_room(self) -> None:
        limit = self._frames_per_batch
        with self._lock:
            self._has_room.wait_for(lambda: len(self._from_files) < limit or self._is_finished)

    def put(self, frames: list[Frame], *, is_urgent: bool = False) -> None:
        wait_seconds = self._latency_budget_seconds if is_urgent else _FILE_WAIT_SECONDS
        with self._lock:
            if frames and not self._is_finished:
                self._expect(len(frames), time.monotonic() + wait_seconds)
                self._from_files.extend(frames)

    def end(self, source: str, error: str | None) -> None:
        with self._lock:
            if not self._is_finished:
                self._ended[source] = error
                self._has_frames.notify()

    def has_room_for(self, source: str) -> bool:
        """Past two batches in all, a live source has one frame waiting, so that none grows old."""
        waiting = self._live.get(source)
        is_crowded = self._live_count >= 2 * self._frames_per_batch
        return not waiting or (len(waiting) < _LIVE_FRAMES_KEPT and not is_crowded)

    def offer(self, frame: Frame, *, pushes_out: bool) -> int:
        """Add a live frame, and return how many of its source's older ones made way for it."""
        with self._lock:
            if self._is_finished:
                return 0
            self._expect(1, time.monotonic() + self._latency_budget_seconds)
            waiting = self._live.setdefault(frame.source, collections.deque())
            waiting.append(frame)
            if pushes_out and len(waiting) > _LIVE_FRAMES_KEPT:
                waiting.popleft()
                return 1
            self._live_count += 1
            return 0

    def get(self) -> Batch | None:
        """None once there will be no more."""
        with self._lock:
            while len(self) < self._frames_per_batch and not self._is_finished:
                wait_seconds = self._due_at - time.monotonic() if len(self) else None
                if self._ended if wait_seconds is None else wait_seconds <= 0:
                    break
                self._has_frames.wait(wait_seconds)
            frames = self._take()
            ended = self._take_ended() if self._ended else {}
            self._has_room.notify_all()
        if not (frames or ended):
            return None
        batch = Batch(frames)
        batch.ended_sources = ended
        return batch

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.get, None)

    def finish(self, *, discard: bool = False) -> None:
        with self._lock:
            self._is_finished = True
            if discard:
                self._from_files.clear()
                self._live.clear()
                self._ended.clear()
                self._live_count = 0
            self._has_frames.notify_all()
            self._has_room.notify_all()

    def _expect(self, count: int, due_at: float) -> None:
        """Wake the reader only if these frames change when it must act."""
        waiting_count = len(self)
        is_sooner = not waiting_count or due_at < self._due_at
        if is_sooner:
            self._due_at = due_at
        if is_sooner or waiting_count + count >= self._frames_per_batch:
            self._has_frames.notify()

    def _take_ended(self) -> dict[str, str | None]:
        waiting = {*self._live, *(frame.source for frame in self._from_files)}
        return {name: self._ended.pop(name) for name in list(self._ended) if name not in waiting}

    def _take(self) -> list[Frame]:
        frames: list[Frame] = []
        # Live sources go first, by turns, but cannot shut the files out.
        live_room = self._frames_per_batch - min(len(self._from_files), self._frames_per_batch // 4)
        while self._live and len(frames) < live_room:
            source = next(iter(self._live))
            waiting = self._live.pop(source)
            frames.append(waiting.popleft())
            if waiting:
                self._live[source] = waiting
        self._live_count -= len(frames)
        while self._from_files and len(frames) < self._frames_per_batch:
            frames.append(self._from_files.popleft())
        return frames
