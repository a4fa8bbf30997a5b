"""Traces polygons round the samples of masks, for all the objects of a batch in one call.

An outline runs between a sample above zero and its neighbour that is not, through the place where
a straight line between their values is zero. A hole is joined to the outline round it by a seam of
no width, so that the polygons are right whether a reader fills them one by one or together.

A grid is traced as one flat array with a border, so that no step is checked. Indices are unsigned
where it matters, since Numba tests any other for being negative.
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
_BEYOND = -32768  # lower than any sample. An outline keeps to the last samples before it.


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
    room = 0
    for grid in grids:
        room = max(room, (grid[ROWS] + 2) * (grid[COLUMNS] + 2))
    most = 4 * room  # a sample has four sides
    framed, crossings = np.empty(room, np.int16), np.empty(room, np.uint32)
    sides, starts = np.empty(room, np.int32), np.empty(room, np.int32)
    traced, links = np.empty((most, 2), np.float32), np.empty((most, 2), np.int32)
    points, ends, counts = np.empty((most, 2), np.float32), [0], np.zeros(len(grids) + 1, np.intp)
    for index, grid in enumerate(grids):
        logits, pitch = samples[pictures[index]][grid[FIRST] : grid[END]], grid[COLUMNS] + 2
        found = crossings[: _frame(logits, grid[ROWS], grid[COLUMNS], framed, crossings)]
        outlines, count = _trace(framed, pitch, found, sides, starts, traced, links)
        span, box = spans[index], boxes[index]
        steps = (span[2] - span[0]) / (grid[COLUMNS] - 1), (span[3] - span[1]) / (grid[ROWS] - 1)
        for axis in range(2):
            origin, step, low, high = span[axis], steps[axis], box[axis], box[axis + 2]
            for point in range(count):
                traced[point, axis] = min(max(origin + traced[point, axis] * step, low), high)
        if len(points) < ends[-1] + count:
            points = np.concatenate((points, points))
        tolerance = _AREA_LEFT_OUT * steps[0] * steps[1]
        for start in starts[:outlines]:
            length = _simplify(traced, links, start, tolerance, points[ends[-1] :])
            if length >= 3:
                ends.append(ends[-1] + length)
        counts[index + 1] = len(ends) - 1
    return points[: ends[-1]].copy(), np.array(ends), counts


@compiled()
def _frame(logits: Any, height: int, width: int, framed: Any, crossings: Any) -> int:
    """Copy a grid with a border round it, and list its crossings. Return their count."""
    pitch, count = width + 2, np.uintp(0)
    for at in range(np.uintp((height + 2) * pitch)):
        framed[at] = _BEYOND
    for y in range(height):
        old, new, was_inside = np.uintp(y * width), np.uintp((y + 1) * pitch + 1), False
        for x in range(np.uintp(width)):
            framed[new + x] = logit = logits[old + x]
            crossings[count] = new + x  # the next overwrites it unless it counts, with no branch
            count += np.uintp((logit > 0) != was_inside)
            was_inside = logit > 0
        crossings[count] = new + np.uintp(width)
        count += np.uintp(was_inside)
    return int(count)


@compiled()
def _trace(
    framed: Any, pitch: int, crossings: Any, sides: Any, starts: Any, traced: Any, links: Any
) -> tuple[int, int]:
    """Fill `starts` with the first point of each outline. Return the counts of both.

    A crossing is a sample that is inside where the one to its left is not, or the reverse, and
    `sides` has the point between the two.
    """
    outlines = count = 0
    for at in crossings:
        sides[at] = -1
    for pair in range(len(crossings) // 2):
        way_in, way_out = crossings[2 * pair], crossings[2 * pair + 1]
        if sides[way_in] < 0:
            starts[outlines], outlines = count, outlines + 1
            count = _walk(framed, pitch, np.intp(way_in), -1, sides, traced, links, count)
        if sides[way_out] < 0:  # only a hole is first met on the way out
            end = _walk(framed, pitch, way_out - 1, 1, sides, traced, links, count)
            count = _sew(np.intp(sides[way_in]), count, traced, links, end)
    return outlines, count


@compiled(error_model="numpy")
def _walk(
    framed: Any,
    pitch: int,
    start: int,
    first_dx: int,
    sides: Any,
    traced: Any,
    links: Any,
    first: int,
) -> int:
    """Go round an outline from one side of a sample, and return the new count of points."""
    at, (y, x) = start, divmod(start - pitch - 1, pitch)
    dx, dy, count = first_dx, 0, first  # dx and dy point out of the mask
    while True:
        out, ahead, point = dx + dy * pitch, dx * pitch - dy, np.uintp(count)
        inner, outer = framed[np.uintp(at)], framed[np.uintp(at + out)]
        share = 0.0 if outer == _BEYOND else inner / (inner - outer)
        traced[point, 0], traced[point, 1] = x + share * dx, y + share * dy
        links[point, _NEXT], links[point, _IS_ON_SEAM] = count + 1, False
        sides[np.uintp(at + (dx > 0) if dx else 0)] = count  # 0 is in the border, and unused
        count += 1
        if framed[np.uintp(at + ahead)] <= 0:
            dx, dy = -dy, dx
        elif framed[np.uintp(at + ahead + out)] <= 0:
            at, x, y = at + ahead, x - dy, y + dx
        else:
            at, x, y, dx, dy = at + ahead + out, x - dy + dx, y + dx + dy, dy, -dx
        if at == start and dx == first_dx:
            links[point, _NEXT] = first
            return count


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
    first = point = np.uintp(start)
    count, left_out = np.uintp(0), np.inf
    anchor_x, anchor_y = x, y = traced[point, 0], traced[point, 1]
    while True:
        after = np.uintp(links[point, _NEXT])
        next_x, next_y = traced[after, 0], traced[after, 1]
        left_out += abs((anchor_x - x) * (next_y - y) - (anchor_y - y) * (next_x - x)) / 2
        if left_out > tolerance or links[point, _IS_ON_SEAM]:
            polygon[count, 0], polygon[count, 1] = np.rint(x * 100) / 100, np.rint(y * 100) / 100
            count, anchor_x, anchor_y, left_out = count + np.uintp(1), x, y, 0.0
        if after == first:
            return int(count)
        point, x, y = after, next_x, next_y
