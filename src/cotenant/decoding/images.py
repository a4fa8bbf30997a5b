"""A Pillow image as a viewer shows it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cotenant.decoding.appearance import hdr_of
from cotenant.vision.hdr import Hdr

# Files do not say how much of a deep sample is in use. These are the whites that are customary.
_WHITES = (255, 1023, 4095, 16383, 65535)
_OVERSHOOT = 0.25  # how far a filter may leave floats outside their range
# The primaries and the transfer, which Pillow does not tell. An AVIF's first tag is its picture's.
_COLOUR_TAGS = {"PNG": rb"\0\0\0\x04cICP(.)(.)|IDAT", "AVIF": rb"colrnclx\0(.)\0(.)"}
_HEADER_BYTES = 1 << 18


def as_shown(image: Image.Image) -> NDArray[np.uint8]:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip it, not scale it
        image = Image.fromarray(in_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def hdr_tag(image: Image.Image, path: Path) -> Hdr | None:
    if image.format not in _COLOUR_TAGS:
        return None
    with path.open("rb") as file:
        tag = re.search(_COLOUR_TAGS[image.format], file.read(_HEADER_BYTES), re.DOTALL)
    return hdr_of(ord(tag[1]), ord(tag[2])) if tag and tag[1] else None


def in_8_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """By the least customary range that holds the samples, or else from darkest to brightest."""
    is_finite = np.isfinite(samples)
    low, high = (float(end(samples, where=is_finite, initial=0)) for end in (np.min, np.max))
    whites, spare = ((1, *_WHITES), _OVERSHOOT) if samples.dtype.kind == "f" else (_WHITES, 0)
    fitting = (white for white in whites if -spare * white <= low and high <= (1 + spare) * white)
    black, white = next(((0.0, float(each)) for each in fitting), (low, high))
    scaled = (samples.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
