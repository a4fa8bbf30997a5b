"""Settles what is written on a tracked object, from as few readings as will do."""

import collections
import math
from typing import Any, NamedTuple

# Readings are taken in sets, so that several frames of a track can go into one batch.
_SET = 4
_SURE_SUPPORT = 3.4  # the summed certainty of the readings that agree
_SURE_SHARE = 0.8  # of all the weight
_BETTER_VIEW = 1.7  # times the area of the best view so far, which is 1.3 times its sides
_LONGEST_REST_FRAMES = 100
_POOR_WORTH, _POOR_REST_FRAMES = 0.1, 25


class View(NamedTuple):
    """One frame's sight of a tracked object."""

    row: int  # in its batch
    frame_index: int
    area: float
    is_poor: bool  # it is too small to trust, or at the frame's edge, where it may lack characters

    @property
    def worth(self) -> float:
        return _POOR_WORTH if self.is_poor else 1.0


class Vote:
    """A reading weighs more the larger its view and the more certain the reader.

    A track that is not sure rests for longer after each set. One that is sure is read again
    only when a much better view comes.
    """

    def __init__(self) -> None:
        self.value: dict[str, Any] | None = None  # the attribute, once anything has been read
        self.owed = 0  # readings, until the present set is whole
        self._weights: dict[str, float] = collections.defaultdict(float)
        self._supports: dict[str, float] = collections.defaultdict(float)
        self._scores: dict[str, float] = collections.defaultdict(float)
        self._count, self._best_view, self._due_frame = 0, 0.0, -math.inf

    def wants(self, view: View) -> bool:
        """Whether this view is to be read. If it begins a set, the next ones are wanted too."""
        is_better = view.area * view.worth > _BETTER_VIEW * self._best_view
        if not self.owed and (is_better or view.frame_index >= self._due_frame):
            self.owed = 1 if view.is_poor else _SET
        return self.owed > 0

    def add(self, view: View, text: str, score: float, certainty: float) -> None:
        """`certainty` is the probability of the reading's least likely character."""
        self.owed, self._count = self.owed - 1, self._count + 1
        self._best_view = max(self._best_view, view.area * view.worth)
        if text:
            self._weights[text] += max(view.area * view.worth * certainty, 1e-9)
            self._supports[text] += view.worth * certainty
            self._scores[text] = max(self._scores[text], score)
        winner = max(self._weights, key=self._weights.__getitem__, default="")
        share = self._weights[winner] / sum(self._weights.values()) if winner else 0.0
        self.value = {"label": winner, "score": round(share * self._scores[winner], 4)}
        is_sure = share >= _SURE_SHARE and self._supports[winner] >= _SURE_SUPPORT
        rest = min(2 * self._count + _POOR_REST_FRAMES * view.is_poor, _LONGEST_REST_FRAMES)
        self._due_frame = math.inf if is_sure else view.frame_index + rest
