"""One-to-one matching for a few candidates, where the best pairs simply go first."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

Left = TypeVar("Left", bound=Hashable)
Right = TypeVar("Right", bound=Hashable)


def greedy_matches(best_first: Iterable[tuple[Left, Right]]) -> dict[Left, Right]:
    """Takes each pair of which neither side is in an earlier one that was taken."""
    matches: dict[Left, Right] = {}
    taken: set[Right] = set()
    for left, right in best_first:
        if left not in matches and right not in taken:
            matches[left] = right
            taken.add(right)
    return matches
