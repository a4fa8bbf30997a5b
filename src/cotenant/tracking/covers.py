"""Follows the boxes that are to be hidden, so that a missed detection uncovers nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Box = Sequence[float]  # x1, y1, x2, y2

NO_TRACK = -1

_LEAST_MISSES = 3  # that a cover outlasts, however slowly the frames come
_GROWTH_PER_SECOND = 0.5  # of its size, on each side, since the object may have changed course
_MOST_GROWTH = 0.5


@dataclass
class Cover:
    box: Box
    track_id: int
    seconds: float  # when it was seen there
    velocity: tuple[float, float] | None = None  # in pixels a second
    misses: int = 0

    def area_at(self, seconds: float) -> Box:
        """All of the way from where it was seen to where it should be by now, and a little more."""
        (x1, y1, x2, y2), (dx, dy) = self.box, self._shift(seconds)
        growth = min(_GROWTH_PER_SECOND * (seconds - self.seconds), _MOST_GROWTH)
        wider, taller = growth * (x2 - x1), growth * (y2 - y1)
        left, top = x1 + min(dx, 0) - wider, y1 + min(dy, 0) - taller
        return left, top, x2 + max(dx, 0) + wider, y2 + max(dy, 0) + taller

    def box_at(self, seconds: float) -> Box:
        (x1, y1, x2, y2), (dx, dy) = self.box, self._shift(seconds)
        return x1 + dx, y1 + dy, x2 + dx, y2 + dy

    def follow(self, earlier: "Cover") -> None:
        """Take on a velocity, as the next sighting of that one."""
        if (elapsed := self.seconds - earlier.seconds) > 0:
            moves = [new - old for new, old in zip(self.box, earlier.box, strict=True)]
            now = (moves[0] + moves[2]) / 2 / elapsed, (moves[1] + moves[3]) / 2 / elapsed
            before = earlier.velocity or now
            self.velocity = (now[0] + before[0]) / 2, (now[1] + before[1]) / 2

    def _shift(self, seconds: float) -> tuple[float, float]:
        across, down = self.velocity or (0, 0)
        return across * (seconds - self.seconds), down * (seconds - self.seconds)


class Covers:
    """Those of one source."""

    def __init__(self, hold_seconds: float) -> None:
        self._hold_seconds = hold_seconds
        self._covers: list[Cover] = []

    def missed(self, seen: Sequence[Cover], seconds: float, *, was_searched: bool) -> list[Box]:
        """Note what a frame shows, and return the areas of those that it should have shown too."""
        missed = self._unmatched(seen, seconds) if seen and self._covers else self._covers
        for cover in missed:
            cover.misses += was_searched
        held = [
            cover
            for cover in missed
            if cover.misses <= _LEAST_MISSES or seconds - cover.seconds <= self._hold_seconds
        ]
        self._covers = [*seen, *held]
        return [cover.area_at(seconds) for cover in held]

    def _unmatched(self, seen: Sequence[Cover], seconds: float) -> list[Cover]:
        """A track follows its id. Boxes without one pair up with the nearest, if it is close."""
        expected = np.array([cover.box_at(seconds) for cover in self._covers])
        lengths = (expected[:, 2:] - expected[:, :2]).max(axis=1, initial=1)
        gaps = abs(expected[:, None] - [cover.box for cover in seen]).max(axis=2) / lengths[:, None]
        ids = np.array([cover.track_id for cover in self._covers])[:, None]
        may_pair = (ids == [cover.track_id for cover in seen]) & ((ids != NO_TRACK) | (gaps < 1))
        old, new = dict(enumerate(self._covers)), dict(enumerate(seen))
        for earlier, later in np.argwhere(may_pair)[gaps[may_pair].argsort()].tolist():
            if earlier in old and later in new:
                new.pop(later).follow(old.pop(earlier))
        return list(old.values())
