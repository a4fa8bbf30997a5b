"""Compiles the geometry that a model needs while it loads."""

import numpy as np

from cotenant.vision.nms import ANGLE, place_in_pictures
from cotenant.vision.preprocessing import TRANSFORM, box_regions


def compile_geometry() -> None:
    bounds = np.array([[0, 0, 1, 1]], np.float32)
    transforms = box_regions(np.zeros(1), bounds, (1, 1))[:, TRANSFORM].copy()
    place_in_pictures(np.zeros((1, 1, ANGLE + 1), np.float32), transforms, bounds)
