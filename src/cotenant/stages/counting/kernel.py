"""Holds every object of a batch against its source's lines and zones, in one compiled call.

It is one file, since Numba's cache notices no edit to a function in another.
"""

import math

import numpy as np

from cotenant.jit import compiled
from cotenant.stages.counting.records import (
    ENTER,
    EXIT,
    ID_BITS,
    IN,
    NO_SLOT,
    OUT,
    OVERSTAY,
    Array,
    Record,
)

Point = tuple[float, float]
Happening = tuple[int, int, int, float]  # the row, the source's shape, the kind, a stay's seconds

# A side is believed once the anchor is clear of the line by these shares of the box's size.
_MARGIN_OF_WIDTH, _MARGIN_OF_HEIGHT = 0.25, 0.12
# Shares of that margin. A new track needs less, or one that appears near a line would not count.
_FIRST_MARGIN, _ZONE_MARGIN, _NEAR_MARGIN = 0.25, 0.6, 0.25
# One who lingers within the margin of a zone's edge is believed after this long.
_ENTER_SECONDS, _EXIT_SECONDS = 0.4, 1.0
# A box or a track that scores low is often false, or another's, so it completes no crossing.
_SURE_SCORE, _SURE_SHARE_OF_USUAL = 0.55, 0.8
_SITE_SCORE_BLEND, _TRACK_SCORE_SECONDS = 0.01, 2.0  # how quickly their usual scores change
_NOTHING = -1

_inner = compiled(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@compiled(error_model="numpy")
def follow(
    frames: Array,
    objects: tuple[Array, Array, Array, Array, Array],
    drawing: tuple[Array, Array, Array],
    table: tuple[Array, Array, Array, Array],
    count: int,
) -> tuple[int, Array, Array, list[Happening]]:
    """Return the new count of tracks, each row's slot and whether it is kept, and what happened.

    A row of `frames` is the number of its site, its time, its scale across and down, and whether
    it is predicted. A prediction may overshoot, so it crosses no line and enters no zone.
    """
    positions, boxes, scores, track_ids, parents = objects
    sites, shapes, points = drawing
    keys, order, tracks, standings = table
    slots, are_kept = np.full(len(boxes), NO_SLOT), np.ones(len(boxes), np.bool_)
    happenings = [(0, 0, 0, 0.0) for _ in range(0)]
    for row, position in enumerate(positions):
        number, now = int(frames[position, 0]), frames[position, 1]
        site, box = sites[number], _scaled(boxes[row], frames[position])
        at, leeway = _anchor(site, box), math.inf
        if site.has_region:
            outermost = _anchor(site, _scaled(boxes[_root(parents, row)], frames[position]))
            leeway = _depth(shapes[site.first_shape + site.shape_count], points, outermost)[0]
            are_kept[row] = leeway >= 0
        if track_ids[row] < 0 or parents[row] >= 0:  # a plate is counted only as its car
            continue

        key = (number << ID_BITS) + track_ids[row]
        place = np.searchsorted(keys[:count], key)
        if place == count or keys[place] != key:
            _insert(keys, order, count, place, key)
            count += 1
        slots[row] = slot = order[place]
        track = tracks[slot]
        if are_kept[row]:
            track.first_seconds = track.first_seconds if track.is_reported else now
            track.last_seconds, track.is_reported = now, True
        if frames[position, 4]:
            continue

        is_sure = _note(site, track, box, scores[row], now)
        for index in range(site.shape_count):
            shape, standing = shapes[site.first_shape + index], standings[slot, index]
            if shape.is_line:
                kind = _at_line(shape, points, standing, site, box, leeway >= 0, is_sure)
            else:
                depth, toward_edge = _depth(shape, points, at)
                margin = min(_ZONE_MARGIN * _margin(box, toward_edge), shape.widest_margin)
                kind = _at_zone(shape, standing, min(depth, leeway), margin, track, now)
            if kind != _NOTHING:
                until = standing.passed_seconds if kind == EXIT else now
                happenings.append((row, index, kind, until - standing.entered_seconds))
        track.seen_seconds = now
    return count, slots, are_kept, happenings


@_inner
def _at_line(
    line: Record,
    points: Array,
    standing: Record,
    site: Record,
    box: tuple[float, ...],
    is_in_region: bool,
    is_sure: bool,
) -> int:
    start, end = points[line.first_point], points[line.first_point + 1]
    at = _anchor(site, box)
    x, y, across, down = at[0] - start[0], at[1] - start[1], end[0] - start[0], end[1] - start[1]
    length = math.sqrt(across * across + down * down)
    offset, along = (across * y - down * x) / length, (across * x + down * y) / length**2
    side = 1 if offset >= 0 else -1
    if standing.is_known and (offset >= 0) != (standing.offset >= 0):
        # One who was hidden meanwhile is taken to have gone straight.
        share = standing.offset / (standing.offset - offset)
        passed_at = standing.along + share * (along - standing.along)
        if is_in_region and line.span[0] <= passed_at <= line.span[1]:
            standing.passes = max(min(standing.passes + side, 1), -1)
    standing.is_known, standing.offset, standing.along = True, offset, along

    away = -down / length * side, across / length * side
    margin = _margin(box, away)
    is_clear = abs(offset) > margin
    has_passed = standing.side == -side and standing.passes == side
    is_cornered = not is_clear and _is_at_edge(site, box, away, margin)
    standing.is_leaving = has_passed and is_cornered and standing.has_been_clear
    if not standing.side:
        if is_cornered or abs(offset) > _FIRST_MARGIN * margin:
            standing.side, standing.passes, standing.has_been_clear = side, 0, is_clear
    elif is_clear and (is_sure or not has_passed):
        standing.side, standing.passes, standing.has_been_clear = side, 0, True
        if has_passed:
            return IN if side > 0 else OUT
    return _NOTHING


@_inner
def _at_zone(
    zone: Record, standing: Record, depth: float, margin: float, track: Record, now: float
) -> int:
    if not standing.is_known:
        standing.passed_seconds = now
    elif (depth >= 0) != (standing.offset >= 0):
        share = standing.offset / (standing.offset - depth)
        standing.passed_seconds = track.seen_seconds + share * (now - track.seen_seconds)
    standing.is_known, standing.offset = True, depth
    if depth >= -_NEAR_MARGIN * margin:
        standing.near_seconds = now

    if standing.side <= 0:
        if depth > margin or (depth >= 0 and now - standing.passed_seconds >= _ENTER_SECONDS):
            standing.side, standing.has_overstayed = 1, False
            standing.entered_seconds = standing.passed_seconds
            return ENTER
    elif depth < -margin or now - standing.near_seconds >= _EXIT_SECONDS:
        standing.side = -1
        return EXIT
    elif depth >= 0 and not standing.has_overstayed:
        standing.has_overstayed = now - standing.entered_seconds >= zone.max_dwell_seconds
        if standing.has_overstayed:
            return OVERSTAY
    return _NOTHING


@_inner
def _depth(polygon: Record, points: Array, at: Point) -> tuple[float, Point]:
    """How far a point is within a polygon, negative if outside, and the way to the nearest edge."""
    x = min(max(at[0], polygon.bounds[0]), polygon.bounds[2])
    y = min(max(at[1], polygon.bounds[1]), polygon.bounds[3])
    is_inside, least, nearest = False, math.inf, (1.0, 0.0)
    last = polygon.first_point + polygon.point_count - 1
    x1, y1 = points[last, 0] - x, points[last, 1] - y
    for index in range(polygon.first_point, last + 1):
        x2, y2 = points[index, 0] - x, points[index, 1] - y
        across, down = x2 - x1, y2 - y1
        if (y1 > 0) != (y2 > 0) and x1 - y1 * across / down > 0:
            is_inside = not is_inside
        share = -(x1 * across + y1 * down) / max(across * across + down * down, 1e-12)
        share = min(max(share, 0.0), 1.0)
        to_x, to_y = x1 + share * across, y1 + share * down
        square = to_x * to_x + to_y * to_y
        if square < least:
            least, nearest = square, (to_x, to_y)
        x1, y1 = x2, y2
    distance = math.sqrt(least)
    if distance < 1e-6:
        return 0.0, (1.0, 0.0)
    return distance if is_inside else -distance, (nearest[0] / distance, nearest[1] / distance)


@_inner
def _margin(box: tuple[float, ...], direction: Point) -> float:
    across = direction[0] * _MARGIN_OF_WIDTH * (box[2] - box[0])
    down = direction[1] * _MARGIN_OF_HEIGHT * (box[3] - box[1])
    return math.sqrt(across * across + down * down)


@_inner
def _is_at_edge(site: Record, box: tuple[float, ...], direction: Point, margin: float) -> bool:
    """Whether the picture ends within `margin` of the box, in that direction."""
    axis = 0 if abs(direction[0]) > abs(direction[1]) else 1
    if direction[axis] < 0:
        return box[axis] < margin
    return box[axis + 2] > (site.size[axis] or site.reach[axis]) - margin


@_inner
def _note(site: Record, track: Record, box: tuple[float, ...], score: float, now: float) -> bool:
    """Learn from a box what its source and its track are like, and return whether it is sure."""
    site.reach[0], site.reach[1] = max(site.reach[0], box[2]), max(site.reach[1], box[3])
    site.usual_score += (score - site.usual_score) * (_SITE_SCORE_BLEND if site.usual_score else 1)
    track.sightings += 1
    blend = max(1 / track.sightings, (now - track.seen_seconds) / _TRACK_SCORE_SECONDS)
    track.usual_score += (score - track.usual_score) * min(blend, 1.0)
    return min(score, track.usual_score) >= min(
        _SURE_SCORE, _SURE_SHARE_OF_USUAL * site.usual_score
    )


@_inner
def _scaled(box: Array, frame: Array) -> tuple[float, ...]:
    return box[0] / frame[2], box[1] / frame[3], box[2] / frame[2], box[3] / frame[3]


@_inner
def _anchor(site: Record, box: tuple[float, ...]) -> Point:
    return box[0] + site.anchor[0] * (box[2] - box[0]), box[1] + site.anchor[1] * (box[3] - box[1])


@_inner
def _root(parents: Array, row: int) -> int:
    for _ in range(len(parents)):  # bounded, since a stage may have made a ring of them
        if parents[row] < 0:
            break
        row = parents[row]
    return row


@_inner
def _insert(keys: Array, order: Array, count: int, place: int, key: int) -> None:
    free_slot = order[count]
    for index in range(count, place, -1):
        keys[index], order[index] = keys[index - 1], order[index - 1]
    keys[place], order[place] = key, free_slot
