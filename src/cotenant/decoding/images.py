"""A Pillow image as a viewer shows it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

# Files do not say how much of a deep sample is in use. These are the whites that are customary.
_WHITES = (255, 1023, 4095, 16383, 65535)
_OVERSHOOT = 0.25  # how far a filter may leave floats outside their range


def as_shown(image: Image.Image) -> NDArray[np.uint8]:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip it, not scale it
        image = Image.fromarray(_in_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def _in_8_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """By the least customary range that holds the samples, or else from darkest to brightest."""
    is_finite = np.isfinite(samples)
    low, high = (float(end(samples, where=is_finite, initial=0)) for end in (np.min, np.max))
    whites, spare = ((1, *_WHITES), _OVERSHOOT) if samples.dtype.kind == "f" else (_WHITES, 0)
    fitting = (white for white in whites if -spare * white <= low and high <= (1 + spare) * white)
    black, white = next(((0.0, float(each)) for each in fitting), (low, high))
    scaled = (samples.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
