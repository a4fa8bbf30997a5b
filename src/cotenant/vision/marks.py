"""What is to be painted on a picture, kept as data so that it can be done wherever it is read."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotenant.errors import UsageError
from cotenant.vision.lettering import lettering
from cotenant.vision.polygons import Polygons, fill_polygons

Box = Sequence[float]  # x1, y1, x2, y2
Point = Sequence[float]  # x, y
Colour = tuple[int, ...]  # red, green, blue
Stencil = NDArray[np.uint8]  # how much of each pixel is covered, from 0 to 255


class Stroke(NamedTuple):
    """All that is within `radius` of the line between two points."""

    x1: float
    y1: float
    x2: float
    y2: float
    radius: float


class Words(NamedTuple):
    text: str
    height: int
    corner: tuple[int, int]  # at the top left

    def stencil(self, left: int, top: int, right: int, bottom: int) -> Stencil:
        x, y = self.corner
        return lettering(self.text, self.height)[top - y : bottom - y, left - x : right - x]


class Mask(NamedTuple):
    polygons: Polygons
    margin: int = 0  # in pixels, by which it is widened on every side

    def stencil(self, left: int, top: int, right: int, bottom: int) -> Stencil:
        covered = np.zeros((bottom - top, right - left), bool)
        for across, down in itertools.product({-self.margin, 0, self.margin}, repeat=2):
            fill_polygons(covered, self.polygons, (left + across, top + down))
        return covered * np.uint8(255)


class Mark(NamedTuple):
    """It covers the pixels that its box touches, or those of them that are in its shape."""

    box: Box
    colour: Colour | None  # None blurs what is there
    shape: Stroke | Words | Mask | None = None
    opacity: float = 1.0


def as_colour(given: Sequence[int]) -> Colour:
    if isinstance(given, str) or len(given) != 3:
        raise UsageError(f"A color is red, green and blue from 0 to 255, not {given!r}.")
    return tuple(map(int, given))


def stroke(start: Point, end: Point, colour: Colour, width: float, opacity: float = 1.0) -> Mark:
    """A line with round ends, or a dot if they are the same. Whole numbers are pixels' centres."""
    x1, y1, x2, y2 = start[0] + 0.5, start[1] + 0.5, end[0] + 0.5, end[1] + 0.5
    radius = width / 2
    box = min(x1, x2) - radius, min(y1, y2) - radius, max(x1, x2) + radius, max(y1, y2) + radius
    return Mark(box, colour, Stroke(x1, y1, x2, y2, radius), opacity)


def path(points: Sequence[Point], colour: Colour, width: float, opacity: float = 1.0) -> list[Mark]:
    return [stroke(*ends, colour, width, opacity) for ends in itertools.pairwise(points)]


def words(text: str, corner: Point, colour: Colour, height: int) -> Mark:
    left, top = round(corner[0]), round(corner[1])
    rows, columns = lettering(text, height).shape
    return Mark((left, top, left + columns, top + rows), colour, Words(text, height, (left, top)))


def masked(
    polygons: Polygons, colour: Colour | None, *, margin: int = 0, opacity: float = 1.0
) -> Mark:
    """There must be at least one point."""
    points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in polygons])
    box = [*(points.min(axis=0) - margin).tolist(), *(points.max(axis=0) + margin).tolist()]
    return Mark(box, colour, Mask(polygons, margin), opacity)


class Hiding(NamedTuple):
    """Which objects are hidden, and how."""

    labels: frozenset[str]
    colour: Colour | None  # None is a blur
    margin: float  # as a share of a box's shorter side

    def margin_of(self, box: Box) -> float:
        return self.margin * min(box[2] - box[0], box[3] - box[1])

    def over(self, box: Box) -> Mark:
        (x1, y1, x2, y2), margin = box, self.margin_of(box)
        return Mark((x1 - margin, y1 - margin, x2 + margin, y2 + margin), self.colour)
