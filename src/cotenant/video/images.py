"""An image, or a folder of them, as a source."""

import re
from collections.abc import Generator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cotenant.device.stream import CPU, Stream
from cotenant.errors import SourceError
from cotenant.video.source import EVERY_FRAME, Frame, Source
from cotenant.vision.picture import Layout, Picture

SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})


class ImageSource(Source):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path.resolve().name if path.is_dir() else path.stem)
        self._path = path
        self.files: list[Path] = []

    def probe(self) -> None:
        self.files = images_in(self._path) if self._path.is_dir() else [self._path]
        if not self.files:
            raise SourceError(
                f"The folder {self.name} has no images ({', '.join(sorted(SUFFIXES))}). "
                "To read the videos in it, name each one."
            )
        self.frame_count = len(self.files)
        layout = self._picture(self.files[0], CPU.stream()).layout
        self.frame_size = layout.width, layout.height

    def read(self, stream: Stream, wanted: range = EVERY_FRAME) -> Generator[Frame, None, None]:
        for index in range(len(self.files))[wanted.start : wanted.stop : wanted.step]:
            yield Frame(
                self, index, index / self.frame_rate, self._picture(self.files[index], stream)
            )

    def _picture(self, path: Path, stream: Stream) -> Picture:
        try:
            with Image.open(path) as image:
                self.check_size(*image.size)
                pixels = np.array(_as_shown(image))
        except (OSError, Image.DecompressionBombError) as error:
            raise SourceError(f"Cannot read the image {path}: {error}. Check the file.") from None
        height, width, _ = pixels.shape
        return Picture(stream.send(pixels.ravel()), Layout.packed_rgb(width, height))


def _as_shown(image: Image.Image) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow would clip it, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def images_in(folder: Path) -> list[Path]:
    """In the order that a person would count them: 2.jpg before 10.jpg."""

    def natural(path: Path) -> list[int | str]:
        parts = re.split(r"(\d+)", path.name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return sorted((path for path in visible if path.suffix.lower() in SUFFIXES), key=natural)
