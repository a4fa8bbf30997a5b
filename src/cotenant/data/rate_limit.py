"""Chooses the frames that a source's `max_fps` lets through."""

import collections
import math

_SLOTS_REMEMBERED = 16  # since a camera's packets are not always in the order of their times


class RateLimit:
    """It cuts time into slots, and takes the first frame that it meets in each."""

    def __init__(self, max_fps: float | None) -> None:
        self.max_fps = max_fps
        self._taken = collections.deque[int](maxlen=_SLOTS_REMEMBERED)

    def takes(self, seconds: float, frame_rate: float) -> bool:
        if self.max_fps is None:
            return True
        # The margin keeps a frame that is stamped a little early from missing its slot.
        margin = 0.3 * min(self.max_fps / frame_rate, 1)
        slot = math.floor(seconds * self.max_fps + margin)
        if is_free := slot not in self._taken:
            self._taken.append(slot)
        return is_free
