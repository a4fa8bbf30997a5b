"""Lays out the marks that show a frame's objects, lines and zones."""

import colorsys
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cotenant.vision.marks import Box, Colour, Mark, Point, masked, path, stroke, words
from cotenant.vision.polygons import Polygons

_GOLDEN_RATIO = 0.618034  # steps of this keep neighbouring ids far apart in hue
_OUTLINE_COLOUR, _REGION_COLOUR, _BLACK = (255, 214, 0), (200, 200, 200), (0, 0, 0)
_MASK_OPACITY, _PREDICTED_OPACITY = 0.4, 0.5
_MOST_CHARACTERS = 60
_LEAST_KEYPOINT_SCORE = 0.3

# COCO's keypoints are the nose, then left and right of the eyes, ears, shoulders, elbows, wrists,
# hips, knees and ankles.
_COCO_KEYPOINTS = 17
_HEAD = (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6)
_TRUNK = (5, 6), (5, 11), (6, 12), (11, 12)
_LIMBS = (5, 7), (7, 9), (6, 8), (8, 10), (11, 13), (13, 15), (12, 14), (14, 16)


class Outline(NamedTuple):
    """A line of two points, or a polygon."""

    points: Sequence[Point]
    picture_size: tuple[int, int]  # of the picture that the points are in
    caption: str  # a region has none


class Figure(NamedTuple):
    """One object."""

    box: Box
    colour_key: int
    captions: Sequence[str]
    polygons: Polygons | None
    corners: Sequence[Point] = ()
    landmarks: Sequence[Point] = ()
    keypoints: Sequence[Sequence[float]] = ()  # x, y and a score


class Pen(NamedTuple):
    """Draws at sizes that suit one picture."""

    width: int
    height: int

    @property
    def thickness(self) -> int:
        return max(round(min(self) / 360), 1)

    @property
    def text_height(self) -> int:
        return max(round(min(self) / 45), 10)

    def figures(self, figures: Sequence[Figure], *, are_predicted: bool) -> Iterator[Mark]:
        """Masks lie under all boxes, and captions over them."""
        for figure in figures:
            if figure.polygons is not None and any(map(np.size, figure.polygons)):
                yield masked(figure.polygons, _colour(figure.colour_key), opacity=_MASK_OPACITY)
        for figure in figures:
            yield from self._box(figure, _PREDICTED_OPACITY if are_predicted else 1.0)
            yield from self._points(figure)
        for figure in figures:
            yield from self._captions(figure)

    def outline(self, outline: Outline) -> Iterator[Mark]:
        across, down = outline.picture_size
        points = [(x * self.width / across, y * self.height / down) for x, y in outline.points]
        colour = _OUTLINE_COLOUR if outline.caption else _REGION_COLOUR
        is_line = len(points) == 2
        yield from path(points if is_line else [*points, points[0]], colour, self.thickness + 1)
        sides = zip(points, [*points[1:], points[0]], strict=True)
        in_view = [end for side in sides for end in self._part_in_view(*side)]
        if is_line and in_view:
            yield self._arrow(*in_view[:2])
        if outline.caption and in_view:
            text = outline.caption[-_MOST_CHARACTERS:]
            _, _, wide, high = self._tag(text, 0, 0, colour)[0].box
            x, y = min(in_view, key=lambda point: (point[1], point[0]))
            left, top = max(min(x, self.width - wide), 0), max(min(y, self.height - high), 0)
            yield from self._tag(text, round(left), round(top), colour)

    def _box(self, figure: Figure, opacity: float) -> list[Mark]:
        colour, corners, thickness = _colour(figure.colour_key), figure.corners, self.thickness
        if corners:
            return path([*corners, corners[0]], colour, thickness, opacity)
        x1, y1, x2, y2 = figure.box
        inner_top, inner_bottom = y1 + thickness, y2 - thickness
        sides = (
            (x1, y1, x2, inner_top),
            (x1, inner_bottom, x2, y2),
            (x1, inner_top, x1 + thickness, inner_bottom),
            (x2 - thickness, inner_top, x2, inner_bottom),
        )
        return [Mark(side, colour, None, opacity) for side in sides]

    def _points(self, figure: Figure) -> Iterator[Mark]:
        colour, thickness = _colour(figure.colour_key), self.thickness
        keypoints = figure.keypoints
        seen = {at: each for at, each in enumerate(keypoints) if each[2] >= _LEAST_KEYPOINT_SCORE}
        if len(keypoints) == _COCO_KEYPOINTS:
            for start, end in (*_HEAD, *_TRUNK, *_LIMBS):
                if start in seen and end in seen:
                    yield stroke(seen[start], seen[end], colour, thickness)
        for point in (*figure.landmarks, *seen.values()):
            yield stroke(point, point, colour, 2 * thickness + 1)

    def _captions(self, figure: Figure) -> Iterator[Mark]:
        x1, y1, _, _ = figure.box
        if math.isfinite(x1 + y1):
            line_height = self._line_height
            left, top = max(round(x1), 0), max(round(y1) - len(figure.captions) * line_height, 0)
            for line, text in enumerate(figure.captions):
                colour = _colour(figure.colour_key)
                yield from self._tag(
                    text[:_MOST_CHARACTERS], left, top + line * line_height, colour
                )

    @property
    def _line_height(self) -> int:
        return self.text_height + 2 * (self.text_height // 5)

    def _tag(self, text: str, left: int, top: int, colour: Colour) -> tuple[Mark, Mark]:
        """A patch of colour, and one line of text on it."""
        margin = self.text_height // 5
        corner = left + margin, top + margin // 2
        letters = words(" ".join(text.splitlines()), corner, _BLACK, self.text_height)
        return Mark((left, top, letters.box[2] + margin, top + self._line_height), colour), letters

    def _arrow(self, start: Point, end: Point) -> Mark:
        """At the middle of a line, toward its "in" side."""
        first, last = complex(*start), complex(*end)
        middle = (first + last) / 2
        step = 4 * (self.thickness + 1) * (last - first) / abs(last - first)
        corners = middle - step, middle + step, middle + 1.5j * step
        return masked([[(corner.real, corner.imag) for corner in corners]], _OUTLINE_COLOUR)

    def _part_in_view(self, start: Point, end: Point) -> list[Point]:
        """The two ends of the part of this line that lies in the picture, or none."""
        first, last = 0.0, 1.0  # as shares of the way along it
        for origin, target, size in zip(start, end, self, strict=True):
            if origin != target:
                enters, leaves = sorted((edge - origin) / (target - origin) for edge in (0, size))
                first, last = max(first, enters), min(last, leaves)
            elif not 0 <= origin <= size:
                return []
        (x1, y1), (x2, y2) = start, end
        ends: list[Point] = [(x1 + t * (x2 - x1), y1 + t * (y2 - y1)) for t in (first, last)]
        return ends if first < last and ends[0] != ends[1] else []


@functools.lru_cache(maxsize=1024)
def _colour(key: int) -> Colour:
    return tuple(
        round(255 * part) for part in colorsys.hsv_to_rgb(key * _GOLDEN_RATIO % 1, 0.65, 1)
    )
