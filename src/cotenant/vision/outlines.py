"""Traces polygons round the samples of masks, for all the objects of a batch in one call.

An outline runs between a sample above zero and its neighbour that is not, through the place where
a straight line between their values is zero. A hole is joined to the outline round it by a seam of
no width, so that the polygons are right whether a reader fills them one by one or together.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.jit import compiled
from cotenant.vision.masks import COLUMNS, END, FIRST, ROWS

_AREA_LEFT_OUT = 0.15  # by each edge that stands for several, in cells of the grid of samples
# The columns of a link, which ties a point of an outline to the next.
_NEXT, _IS_ON_SEAM = 0, 1


def trace_outlines(
    samples: NDArray[np.int16],
    pictures: NDArray[np.intp],
    grids: NDArray[np.int32],
    spans: NDArray[np.float32],
    boxes: NDArray[np.float32],
) -> list[list[NDArray[np.float32]]]:
    """The polygons of each object. All but `samples` have a row for each.

    `spans` has the x1, y1, x2, y2 in the picture from its first sample to its last, and `boxes`
    those that it is cut to.
    """
    points, ends, counts = _trace_all(samples, pictures, grids, spans, boxes)
    polygons = [points[start:end] for start, end in itertools.pairwise(ends.tolist())]
    return [polygons[start:end] for start, end in itertools.pairwise(counts.tolist())]


@compiled(nogil=True)
def _trace_all(samples: Any, pictures: Any, grids: Any, spans: Any, boxes: Any) -> tuple[Any, ...]:
    """All points; then, counted up from zero, those of each polygon and each object's polygons."""
    most = 0
    for grid in grids:
        most = max(most, 4 * (grid[END] - grid[FIRST]))  # a sample has four sides
    traced, links = np.empty((most, 2), np.float32), np.empty((most, 2), np.int32)
    points, ends, counts = np.empty((most, 2), np.float32), [0], np.zeros(len(grids) + 1, np.intp)
    for index, grid in enumerate(grids):
        if len(points) < ends[-1] + most:
            points = np.concatenate((points, points))
        logits = samples[pictures[index]][grid[FIRST] : grid[END]].reshape(grid[ROWS], -1)
        starts, count = _trace(logits, traced, links)
        span, box = spans[index], boxes[index]
        steps = (span[2] - span[0]) / (grid[COLUMNS] - 1), (span[3] - span[1]) / (grid[ROWS] - 1)
        for point in range(count):
            for axis in range(2):
                place = span[axis] + traced[point, axis] * steps[axis]
                traced[point, axis] = min(max(place, box[axis]), box[axis + 2])
        tolerance = _AREA_LEFT_OUT * steps[0] * steps[1]
        for start in starts:
            length = _simplify(traced, links, start, tolerance, points[ends[-1] :])
            if length >= 3:
                ends.append(ends[-1] + length)
        counts[index + 1] = len(ends) - 1
    return points[: ends[-1]].copy(), np.array(ends), counts


@compiled()
def _trace(logits: Any, traced: Any, links: Any) -> tuple[list[int], int]:
    """The first point of each outline, and the count of all points."""
    height, width = logits.shape
    sides = np.full((height, width, 2), -1, np.int32)  # the points left and right of each sample
    starts, count = [], 0
    for y in range(height):
        x = 0
        while x < width:
            if logits[y, x] > 0:
                if sides[y, x, 0] < 0:
                    starts.append(count)
                    count = _walk(logits, x, y, -1, sides, traced, links, count)
                entry = np.intp(sides[y, x, 0])
                while x + 1 < width and logits[y, x + 1] > 0:
                    x += 1
                if sides[y, x, 1] < 0:  # only a hole is first met on the way out
                    hole, count = count, _walk(logits, x, y, 1, sides, traced, links, count)
                    count = _sew(entry, hole, traced, links, count)
            x += 1
    return starts, count


@compiled()
def _walk(
    logits: Any, x: int, y: int, dx: int, sides: Any, traced: Any, links: Any, first: int
) -> int:
    """Go round an outline from one side of a sample, and return the new count of points."""
    start, dy, count = (x, y, dx, 0), 0, first  # dx and dy point out of the mask
    while count == first or (x, y, dx, dy) != start:
        inner, outer = logits[y, x], _value(logits, x + dx, y + dy)
        share = inner / (inner - outer)
        traced[count, 0], traced[count, 1] = x + share * dx, y + share * dy
        links[count, _NEXT], links[count, _IS_ON_SEAM] = count + 1, False
        if dx:
            sides[y, x, int(dx > 0)] = count
        count += 1
        ahead_x, ahead_y = -dy, dx
        if _value(logits, x + ahead_x, y + ahead_y) <= 0:
            dx, dy = ahead_x, ahead_y
        elif _value(logits, x + ahead_x + dx, y + ahead_y + dy) <= 0:
            x, y = x + ahead_x, y + ahead_y
        else:
            x, y, dx, dy = x + ahead_x + dx, y + ahead_y + dy, -ahead_x, -ahead_y
    links[count - 1, _NEXT] = first
    return count


@compiled(inline="always")
def _value(logits: Any, x: int, y: int) -> float:
    """Beyond the grid it is so low that an outline keeps to the last samples."""
    return logits[y, x] if 0 <= y < logits.shape[0] and 0 <= x < logits.shape[1] else -np.inf


@compiled()
def _sew(outer: Any, hole: int, traced: Any, links: Any, count: int) -> int:
    """Lead an outline round a hole and back. Each end of the seam is then passed twice."""
    for point, twin, other_twin in (outer, count, count + 1), (hole, count + 1, count):
        traced[twin, 0], traced[twin, 1] = traced[point, 0], traced[point, 1]
        links[twin, _NEXT], links[point, _NEXT] = links[point, _NEXT], other_twin
        links[twin, _IS_ON_SEAM] = links[point, _IS_ON_SEAM] = True
    return count + 2


@compiled()
def _simplify(traced: Any, links: Any, start: int, tolerance: float, polygon: Any) -> int:
    """Fill `polygon` with the points that matter, to two decimals, and return their count."""
    count, anchor, point, left_out = 0, start, start, 0.0
    while True:
        after = links[point, _NEXT]
        x, y = traced[point, 0], traced[point, 1]
        back_x, back_y = traced[anchor, 0] - x, traced[anchor, 1] - y
        left_out += abs(back_x * (traced[after, 1] - y) - back_y * (traced[after, 0] - x)) / 2
        if point == start or left_out > tolerance or links[point, _IS_ON_SEAM]:
            polygon[count, 0], polygon[count, 1] = np.rint(x * 100) / 100, np.rint(y * 100) / 100
            count, anchor, left_out = count + 1, point, 0.0
        if after == start:
            return count
        point = after
