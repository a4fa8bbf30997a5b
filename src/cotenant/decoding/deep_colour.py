"""Colour images of more than 8 bits, of which Pillow reads only the high bytes, or nothing."""

from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from cotenant.decoding.images import in_8_bits
from cotenant.vision.picture import MAX_FRAME_PIXELS

_PNG_BITS_AT = 24
_DIM = 64  # the high byte of 14 bits
_INTEGER, _FLOAT, _RGB, _PLANAR = 1, 3, 2, 2  # of TIFF


def with_all_bits(image: Image.Image, path: Path) -> Image.Image:
    """The image itself, unless it may fill only a part of its 16 bits, or is misread."""
    if image.format not in ("PNG", "PPM", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return image
    if image.format == "PNG" and _png_bits(path) <= 8:
        return image
    tags = getattr(image, "tag_v2", {})
    is_misread = tags.get(Tag.PlanarConfiguration) == _PLANAR
    if not is_misread and np.asarray(image)[..., :3].max() > _DIM:
        return image
    if image.format == "TIFF":
        return deep_tiff(path) or image
    deep = _decoded(path.read_bytes(), image.format.lower(), image.getexif())
    if deep and image.tell():
        raise ValueError("deep colours are read only on the first page")
    return deep or image


def deep_tiff(path: Path) -> Image.Image | None:
    """None unless it is a TIFF in RGB of more than 8 bits."""
    with path.open("rb") as file:
        header = file.read(16)
        if header[:4] not in TiffImagePlugin.PREFIXES:
            return None
        is_big = 43 in header[2:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_big else header[:8])
        file.seek(tags.next)
        tags.load(file)
    bits, kind = (tags.get(tag, (1,))[0] for tag in (Tag.BitsPerSample, Tag.SampleFormat))
    if bits <= 8 or tags.get(Tag.PhotometricInterpretation) != _RGB:
        return None
    # FFmpeg would give black for tiles, and take other floats for integers.
    is_plain = not (is_big or tags.next or Tag.TileWidth in tags)
    if not is_plain or (bits, kind) not in ((16, _INTEGER), (32, _FLOAT)):
        raise ValueError(
            f"its colours have {bits} bits, and such a TIFF is read only as one page of 16-bit "
            "integers or 32-bit floats, with no tiles and not as BigTIFF"
        )
    return _decoded(path.read_bytes(), "tiff", tags)


def _png_bits(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(_PNG_BITS_AT + 1)[-1]


def _decoded(content: bytes, codec_name: str, tags: Any) -> Image.Image | None:
    codec: Any = av.CodecContext.create(codec_name, "r")
    codec.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    frame, *_ = codec.decode(av.Packet(content)) + codec.decode()
    if frame.format.components[0].bits <= 8:
        return None
    samples = frame.to_ndarray(format=None if frame.format.is_rgb else "rgba64le")
    colours, alpha = np.split(samples, [3], axis=2)
    image = Image.fromarray(np.dstack([in_8_bits(colours), in_8_bits(alpha)]))
    image.getexif()[Tag.Orientation] = tags.get(Tag.Orientation, 1)
    return image
