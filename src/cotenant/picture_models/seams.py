"""Makes one list of objects from what a detector found in a picture's overlapping tiles.

A tile may show a whole object, or only a piece that the tile's edge has cut off. Finds that agree
wherever both of their tiles can see are grouped, and each group becomes one object.
"""

from typing import Any

import numpy as np

from cotenant.data.figures import box_the_corners
from cotenant.data.objects import Column, Objects
from cotenant.jit import compiled

_EDGE = 0.02  # of a tile's side; a box that comes this near to its edge may have been cut off
_AGREEING_OVERLAP = 0.4  # of two finds, within what both tiles show
_COVERED_SHARE = 0.6  # a piece with this much of it in another object is a part of that one


def merged(found: Objects, tiles: Column, iou_threshold: float) -> Objects:
    """`tiles` begins with the whole picture, and a find's "frame" is the index of its tile.

    The objects come from the best score down.
    """
    interiors = _interiors(tiles)
    is_whole = _contains(interiors[found["frame"]], found["box"])
    first, second = _touching(found["box"], found["class_id"]).T
    agreements = _agreements(found, tiles, is_whole, first, second)
    best = np.argsort(-agreements, kind="stable")[: (agreements > _AGREEING_OVERLAP).sum()]
    groups = np.unique(_grouped(found["frame"], first[best], second[best]), return_inverse=True)[1]
    objects, is_piece = _one_for_each(found, groups, is_whole)

    # Where another tile shows all that is round a piece, and finds nothing, the cut has misled.
    is_false = is_piece.copy()
    is_false[is_piece] = _contains(interiors[1:], objects["box"][is_piece, None]).any(axis=1)
    merits = np.where(is_piece, _area(objects["box"]), objects["score"])
    ranked = np.lexsort((-merits, is_piece))
    ranked = ranked[~is_false[ranked]]
    kept = ranked[_are_distinct(objects[ranked], is_piece[ranked], iou_threshold)]
    return objects[kept[np.argsort(-objects["score"][kept], kind="stable")]]


def _interiors(tiles: Column) -> Column:
    """The part of each tile in which a box is whole. The picture's own edges cut nothing off."""
    inwards = np.array([1, 1, -1, -1])
    margins = _EDGE * np.tile(tiles[:, 2:] - tiles[:, :2], 2)
    return tiles + inwards * np.where(tiles == tiles[0], -np.inf, margins)


def _agreements(
    found: Objects, tiles: Column, is_whole: Column, first: Column, second: Column
) -> Column:
    boxes, views = found["box"], tiles[found["frame"]]
    agreements = _iou(_shared(boxes[first], views[second]), _shared(boxes[second], views[first]))
    if "corners" in found:
        are_whole = is_whole[first] & is_whole[second]
        agreements[are_whole] = _iou(*_boxes_of(found, first[are_whole], second[are_whole]))
    return agreements


def _one_for_each(found: Objects, groups: Column, is_whole: Column) -> tuple[Objects, Column]:
    """An object for each group, and whether no tile showed it whole.

    It is the best whole find, from a tile rather than from the shrunken picture, and its box is
    the mean of the whole ones. With no whole find, the pieces are put together.
    """
    order = np.lexsort((-found["score"], found["frame"] == 0, ~is_whole, groups))
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    objects, is_piece = found[order[starts]], ~is_whole[order[starts]]
    boxes, scores = found["box"][order], found["score"][order]
    objects["score"] = np.maximum.reduceat(scores, starts)
    if "polygons" not in found:  # a mask keeps the box that it was cut to
        weights = (scores**2 * is_whole[order])[:, None]
        totals = np.add.reduceat(weights, starts)
        np.divide(
            np.add.reduceat(boxes * weights, starts), totals, objects["box"], where=totals > 0
        )
    members = np.split(order, starts[1:])
    for row in np.flatnonzero(is_piece).tolist():
        _put_together(objects, row, found, members[row])
    box_the_corners(objects)
    return objects, is_piece


def _put_together(objects: Objects, row: int, found: Objects, pieces: Column) -> None:
    boxes = found["box"][pieces]
    objects["box"][row] = *boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)
    if "polygons" in found:
        objects["polygons"][row] = [p for each in found["polygons"][pieces] for p in each or ()]
    if "keypoints" in found:
        points = found["keypoints"][pieces]
        objects["keypoints"][row] = points[points[..., 2].argmax(axis=0), range(points.shape[1])]
    if "corners" in found:
        axes = _axes(found["corners"][pieces[_area(boxes).argmax()]])
        x1, y1, x2, y2 = _box_along(axes, found["corners"][pieces].reshape(-1, 2))
        objects["corners"][row] = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)]) @ axes.T


def _are_distinct(objects: Objects, is_piece: Column, iou_threshold: float) -> Column:
    """False for an object that repeats one before it in the table, or is a piece of that one."""
    better, worse = np.sort(_touching(objects["box"], objects["class_id"]), axis=1).T
    boxes, others = _boxes_of(objects, better, worse)
    is_covered = _area(_shared(boxes, others)) > _COVERED_SHARE * _area(others)
    repeats = (_iou(boxes, others) > iou_threshold) | (is_piece[worse] & is_covered)
    are_distinct = np.ones(len(objects), bool)
    for row, repeat in sorted(zip(better[repeats].tolist(), worse[repeats].tolist(), strict=True)):
        are_distinct[repeat] &= not are_distinct[row]
    return are_distinct


def _boxes_of(objects: Objects, first: Column, second: Column) -> tuple[Column, Column]:
    """For pairs of rows. Turned boxes are measured along the sides of the first of each pair."""
    if (corners := objects.get("corners")) is None:
        return objects["box"][first], objects["box"][second]
    axes = _axes(corners[first])
    return _box_along(axes, corners[first]), _box_along(axes, corners[second])


def _axes(corners: Column) -> Column:
    """Matrices whose columns are the directions of a turned box's top edge and left edge."""
    top = corners[..., 1, :] - corners[..., 0, :]
    angles = np.arctan2(top[..., 1], top[..., 0])
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos, -sin, sin, cos], axis=-1).reshape(*angles.shape, 2, 2)


def _box_along(axes: Column, points: Column) -> Column:
    turned = points @ axes
    return np.concatenate([turned.min(axis=-2), turned.max(axis=-2)], axis=-1)


def _contains(outer: Column, inner: Column) -> Column:
    is_within = (outer[..., :2] <= inner[..., :2]) & (inner[..., 2:] <= outer[..., 2:])
    return is_within[..., 0] & is_within[..., 1]


def _shared(a: Column, b: Column) -> Column:
    return np.hstack([np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:])])


def _area(boxes: Column) -> Column:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)


def _iou(a: Column, b: Column) -> Column:
    shared = _area(_shared(a, b))
    return shared / np.maximum(_area(a) + _area(b) - shared, 1e-9)


@compiled()
def _touching(boxes: Any, class_ids: Any) -> Any:
    """[pairs, 2]: the rows of boxes of one class that overlap."""
    left_to_right, pairs = np.argsort(boxes[:, 0].copy()), [0 for _ in range(0)]
    for place, row in enumerate(left_to_right):
        for other in left_to_right[place + 1 :]:
            if boxes[other, 0] >= boxes[row, 2]:
                break
            is_level = boxes[other, 1] < boxes[row, 3] and boxes[row, 1] < boxes[other, 3]
            if is_level and class_ids[row] == class_ids[other]:
                pairs.append(row)
                pairs.append(other)
    return np.array(pairs).reshape(-1, 2)


@compiled()
def _grouped(tiles: Any, first: Any, second: Any) -> Any:
    """A number for each find, which its group shares. The pairs are joined in their order.

    A group takes one find from each tile, since two in one tile are neighbours.
    """
    groups, rings = np.arange(len(tiles)), np.arange(len(tiles))
    for pair in range(len(first)):
        ours, theirs = _members(rings, first[pair]), _members(rings, second[pair])
        shares_a_tile = False
        for row in ours:
            for other in theirs:
                shares_a_tile |= tiles[row] == tiles[other]
        if not shares_a_tile:
            for other in theirs:
                groups[other] = groups[ours[0]]
            rings[ours[0]], rings[theirs[0]] = rings[theirs[0]], rings[ours[0]]
    return groups


@compiled()
def _members(rings: Any, row: int) -> list[int]:
    """`rings` has for each row the next one of its group, and the last leads back to the first."""
    members = [row]
    while rings[members[-1]] != row:
        members.append(rings[members[-1]])
    return members
