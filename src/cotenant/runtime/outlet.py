"""The way from one paced source into the inbox."""

import collections
from collections.abc import Callable

from cotenant.data.frame import Frame
from cotenant.data.reader import Reader, ShedCause
from cotenant.runtime.queues import Inbox

ShedCounts = dict[ShedCause, collections.Counter[str]]  # of frames, by source


class InboxOutlet:
    def __init__(
        self,
        reader: Reader,
        inbox: Inbox,
        shed: ShedCounts,
        put_in_turn: Callable[[Frame], None],
        is_wanted: Callable[[], bool],
    ) -> None:
        """`put_in_turn` takes a frame that is not live, and may wait."""
        self._name, self._inbox, self._shed = reader.name, inbox, shed
        self._put_in_turn, self._is_wanted = put_in_turn, is_wanted

    def put(self, frame: Frame) -> bool:
        if frame.reader.is_live:
            self.note_shed("pipeline", self._inbox.offer(frame, pushes_out=True))
        else:
            self._put_in_turn(frame)
        return self._is_wanted()

    def has_room(self) -> bool:
        return self._inbox.has_room_for(self._name)

    def add(self, frame: Frame) -> None:
        self._inbox.offer(frame, pushes_out=False)

    def note_shed(self, cause: ShedCause, count: int = 1) -> None:
        if count:
            self._shed[cause][self._name] += count
