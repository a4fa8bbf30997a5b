"""Keeps the frames between the inbox and the sinks within the memory that they may take."""

import threading
from collections.abc import Callable, Iterator

from cotenant.data.batch import Batch
from cotenant.runtime.queues import Channel, Inbox


class Admission:
    """Bounded queues are not enough: behind a slow sink, every one of a long chain fills up.

    A batch counts until the thread that took it comes back for another. So a stage that holds
    batches back cannot keep out the later ones that it is waiting for.
    """

    def __init__(self, has_room: Callable[[int], bool]) -> None:
        """`has_room` says whether another batch may join that many frames."""
        self._has_room = has_room
        self._frame_count, self._changed, self._is_open = 0, threading.Condition(), False

    def from_inbox(self, inbox: Inbox) -> Iterator[Batch]:
        for batch in inbox:
            self._add(count := len(batch))
            yield batch
            del batch  # or its pictures would be kept while the next is awaited
            self._add(-count)
            with self._changed:
                self._changed.wait_for(self._may_admit)

    def from_channel(self, channel: Channel) -> Iterator[Batch]:
        for batch in channel:
            count = len(batch)
            yield batch
            del batch
            self._add(-count)

    def put(self, channel: Channel, batch: Batch) -> None:
        count = len(batch)
        channel.put(batch)
        self._add(count)

    def open(self) -> None:
        """For good, so that nothing waits in a run that was cut off."""
        with self._changed:
            self._is_open = True
            self._changed.notify()

    def _may_admit(self) -> bool:
        return self._is_open or self._frame_count <= 0 or self._has_room(self._frame_count)

    def _add(self, count: int) -> None:
        with self._changed:
            self._frame_count += count
            self._changed.notify()
