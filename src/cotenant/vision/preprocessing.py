"""What a model expects of its picture, and where in a frame each input pixel comes from."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from cotenant.errors import UsageError, check_choice
from cotenant.jit import compiled

Color = Literal["rgb", "bgr"]
Resize = Literal["stretch", "letterbox", "letterbox-top-left", "center-crop", "pad-right"]
Size = tuple[int, int]  # height, width

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
GREY_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue, as in OpenCV and Pillow

# A region is a row of 11 floats, in the order of `struct Region` in warp.cu:
PICTURE = 0  # the index of the picture that it is cut from
TRANSFORM = slice(1, 7)  # the 2 by 3 matrix from input coordinates to the picture's
WINDOW = slice(7, 11)  # x1, y1, x2, y2 of the input that is picture; the rest is padding
Regions = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """A pixel from 0 to `pixel_range`, in `color` order, becomes (pixel - mean) / std.

    An input of one channel gets grey, with the first mean and the first std.
    """

    color: Color = "rgb"
    pixel_range: float = 1.0
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    resize: Resize = "stretch"
    padding: float = 114.0  # a grey from 0 to 255

    def __post_init__(self) -> None:
        check_choice("color order", self.color, get_args(Color))
        check_choice("way to resize", self.resize, get_args(Resize))
        for name, values in (("mean", self.mean), ("std", self.std)):
            if np.shape(values) != (3,) or not np.isfinite(values).all():
                raise UsageError(f"The {name} must be one number or three, not {values!r}.")
        if not (self.pixel_range > 0 and min(self.std) > 0):
            raise UsageError(
                f"The pixel range ({self.pixel_range}) and std {self.std} must be above zero."
            )

    @functools.cached_property
    def scale_and_bias(self) -> NDArray[np.float32]:
        """What takes each channel from 0-255 to the model's values: three scales, three biases."""
        std = np.array(self.std)
        scale_and_bias = [self.pixel_range / 255 / std, -np.array(self.mean) / std]
        return np.concatenate(scale_and_bias).astype(np.float32)

    def __str__(self) -> str:
        parts = [self.color.upper(), f"0 to {self.pixel_range:g}"]
        if any(self.mean) or set(self.std) != {1}:
            parts.append(f"mean {tuple(self.mean)}, std {tuple(self.std)}")
        return ", ".join([*parts, self.resize])


IMAGENET = Preprocessing(mean=IMAGENET_MEAN, std=IMAGENET_STD)
BYTES = Preprocessing(pixel_range=255)


def box_regions(
    picture_indices: NDArray[Any], boxes: NDArray[Any], size: Size, resize: Resize = "stretch"
) -> Regions:
    """Regions that fit each box (x1, y1, x2, y2) of a picture into an input of `size`."""
    indices, boxes = np.array(picture_indices, np.intp), np.ascontiguousarray(boxes, np.float32)
    if resize == "center-crop":
        boxes, resize = _middles(boxes, size), "stretch"
    if resize == "pad-right":
        return _fit_lines(indices, boxes, size)
    return _fit_boxes(indices, boxes, *size, resize != "stretch", resize == "letterbox")


def _fit_lines(indices: NDArray[np.intp], boxes: NDArray[np.float32], size: Size) -> Regions:
    """Each box fills the height and keeps its shape, unless it must be squeezed into the width."""
    height, width = size
    regions = _fit_boxes(indices, boxes, height, width, False, False)
    across, down = np.maximum(boxes[:, 2:] - boxes[:, :2], 1).T
    filled = np.minimum(np.ceil(height * across / down), width)
    regions[:, TRANSFORM][:, 0], regions[:, WINDOW][:, 2] = across / filled, filled
    return regions


def _middles(boxes: NDArray[np.float32], size: Size) -> NDArray[np.float32]:
    """The largest part of each box that has the shape of the input."""
    sides, extents = np.array(size[::-1], np.float32), boxes[:, 2:] - boxes[:, :2]
    margins = (extents - sides * (extents / sides).min(axis=1, keepdims=True)) / 2
    return boxes + np.hstack([margins, -margins])


# Compiled so as to keep the GIL, which NumPy would give up and queue for at every step.
@compiled()
def _fit_boxes(
    indices: Any, boxes: Any, height: int, width: int, keeps_shape: bool, is_centred: bool
) -> Regions:
    regions = np.zeros((len(boxes), 11), np.float32)
    for row in range(len(boxes)):
        box, region = boxes[row], regions[row]
        extents = max(np.float64(box[2]) - box[0], 1.0), max(np.float64(box[3]) - box[1], 1.0)
        scale = min(width / extents[0], height / extents[1])
        region[PICTURE] = indices[row]
        for axis, side in enumerate((width, height)):
            filled, scaled = float(side), extents[axis] * scale
            if keeps_shape:  # each rounds as the code that such models are trained with does
                filled = max(np.rint(scaled) if is_centred else np.floor(scaled + 1e-6), 1.0)
            margin, step = (side - filled) // 2 if is_centred else 0.0, extents[axis] / filled
            region[1 + 4 * axis], region[3 + 3 * axis] = step, box[axis] - margin * step
            region[7 + axis], region[9 + axis] = margin, margin + filled
    return regions


def to_input_coordinates(points: NDArray[Any], region: Regions) -> NDArray[np.float32]:
    """Map points [..., 2] of a picture into a model's input, through one upright region."""
    matrix = region[0, TRANSFORM].reshape(2, 3)
    return ((points - matrix[:, 2]) / matrix.diagonal()).astype(np.float32)
