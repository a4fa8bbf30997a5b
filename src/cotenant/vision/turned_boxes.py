"""Boxes that are turned about their centres, clockwise in a picture whose y points down."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.jit import compiled
from cotenant.vision.preprocessing import PICTURE, TRANSFORM, Regions, Resize, Size, box_regions

_SIGNS = ((-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0))  # of the corners, clockwise
_NEARLY_SQUARE = 0.05  # the difference of two sides, over their sum


@compiled()
def corners_of(boxes: Any, angles: Any) -> NDArray[np.float32]:
    """[N, 4, 2] for boxes that are x1, y1, x2, y2 before they are turned, by radians."""
    corners = np.empty((len(boxes), 4, 2), np.float32)
    for row in range(len(boxes)):
        centre, half = _centre_and_half(boxes[row])
        turn = np.exp(1j * angles[row])
        for index, (across, down) in enumerate(_SIGNS):
            corner = centre + turn * complex(across * half.real, down * half.imag)
            corners[row, index, 0], corners[row, index, 1] = corner.real, corner.imag
    return corners


def set_upright(regions: Regions, corners: NDArray[Any], size: Size, resize: Resize) -> None:
    """Replace the region of each object that has corners by one that shows it upright."""
    is_turned = np.isfinite(corners).all(axis=(1, 2))
    pictures = regions[is_turned, PICTURE]
    regions[is_turned] = _upright_regions(pictures, corners[is_turned], size, resize)


def _upright_regions(
    picture_indices: NDArray[Any], corners: NDArray[Any], size: Size, resize: Resize
) -> Regions:
    """A box's long side is laid along the input's, with the least turn that does so.

    For a square input or a box that is nearly square, it is just the least turn.
    """
    points = corners.astype(np.float64) @ (1, 1j)  # as x + iy, so that a turn is a multiplication
    sides = np.roll(points, -1, axis=1) - points
    lengths = abs(sides)
    directions = sides / np.maximum(lengths, 1e-9)
    next_lengths = np.roll(lengths, -1, axis=1)
    excess = (lengths - next_lengths) / np.maximum(lengths + next_lengths, 1e-9)
    suits = excess * np.sign(size[1] - size[0]) > -_NEARLY_SQUARE  # as the top of the crop
    rows, top = np.arange(len(points)), np.where(suits, directions.real, -2).argmax(axis=1)
    boxes = np.zeros((len(points), 4))
    boxes[:, 2], boxes[:, 3] = lengths[rows, top], lengths[rows, top - 1]

    regions = box_regions(picture_indices, boxes, size, resize)
    into_box = regions[:, TRANSFORM].reshape(-1, 2, 3)
    across, down = directions[rows, top, None], -directions[rows, top - 1, None]
    into_picture = across * into_box[:, 0] + down * into_box[:, 1]
    into_picture[:, 2] += points[rows, top]
    regions[:, TRANSFORM] = np.hstack([into_picture.real, into_picture.imag])
    return regions


@compiled()
def shared_area(box: Any, angle: float, other: Any, other_angle: float) -> float:
    """The area that two turned boxes have in common. nms.cu has its twin.

    Seen from the first box, that is the sum of the signed areas under the edges of the other.
    """
    centre, half = _centre_and_half(box)
    other_centre, other_half = _centre_and_half(other)
    if abs(other_centre - centre) >= abs(half) + abs(other_half):
        return 0.0
    place = (other_centre - centre) * np.exp(-1j * angle)
    turn = np.exp(1j * (other_angle - angle))
    area, start = 0.0, place + turn * complex(-other_half.real, other_half.imag)
    for across, down in _SIGNS:
        end = place + turn * complex(across * other_half.real, down * other_half.imag)
        area, start = area + _area_under(start, end, half.real, half.imag), end
    return abs(area)


@compiled()
def _centre_and_half(box: Any) -> tuple[complex, complex]:
    low, high = complex(box[0], box[1]), complex(box[2], box[3])
    return (low + high) / 2, (high - low) / 2


@compiled()
def _area_under(start: complex, end: complex, half_width: float, half_height: float) -> float:
    """Between an edge and the x axis, as far as that lies in an upright box about the origin."""
    left = min(max(start.real, -half_width), half_width)
    right = min(max(end.real, -half_width), half_width)
    if left == right:
        return 0.0
    slope = (end.imag - start.imag) / (end.real - start.real)
    first, last = (
        start.imag + slope * (left - start.real),
        start.imag + slope * (right - start.real),
    )
    if abs(last - first) <= 1e-3 * half_height:
        return (right - left) * min(max((first + last) / 2, -half_height), half_height)
    rise = _clamped_integral(last, half_height) - _clamped_integral(first, half_height)
    return (right - left) * rise / (last - first)


@compiled()
def _clamped_integral(y: float, bound: float) -> float:
    """The integral from 0 to y of a value that is clamped to within the bound."""
    inside = min(abs(y), bound)
    return inside * (abs(y) - inside / 2)
