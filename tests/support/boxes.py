import numpy as np

from cotenant.vision.preprocessing import TRANSFORM


def iou(first, second):
    """[len(first), len(second)], for boxes as x1, y1, x2, y2."""
    first, second = np.asarray(first)[:, None], np.asarray(second)[None]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    both = sides.clip(0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return both / (areas[0] + areas[1] - both)


def to_picture_coordinates(points, regions):
    """Map points [N, K, 2] of a model's input, each through its own region."""
    matrices = regions[:, TRANSFORM].reshape(-1, 1, 2, 3)
    return (
        matrices[..., 0] * points[..., :1] + matrices[..., 1] * points[..., 1:] + matrices[..., 2]
    )
