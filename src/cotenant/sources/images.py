"""An image, or a folder of them, as a source."""

import contextlib
import functools
import itertools
import os
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted, ns
from PIL import Image, UnidentifiedImageError

from cotenant.data.frame import Frame
from cotenant.data.reader import EVERY_FRAME, Reader
from cotenant.data.source import Source
from cotenant.decoding.deep_colour import deep_tiff, with_all_bits
from cotenant.decoding.images import as_shown, hdr_tag
from cotenant.device.stream import Stream
from cotenant.errors import SourceError
from cotenant.vision.picture import Picture

# Pillow knows these by name but cannot decode them, or would run another program to do so.
_NOT_DECODED = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"})
# Photographs that Pillow reads only with a plugin, and that must not be passed over in silence.
_OTHER_PHOTOS = frozenset({".heic", ".heif", ".jxl", ".avif", ".mpo"})
# Named alone, these are read as videos, which keeps the times of their frames.
_ANIMATIONS = frozenset({".gif", ".apng", ".avifs", ".fli", ".flc"})
_WITH_PAGES = _ANIMATIONS | {".tif", ".tiff", ".png", ".webp", ".avif", ".dcx", ""}
_SUBFILE_TYPE, _IS_THUMBNAIL = 254, 1  # of TIFF
_FAULTS_NAMED = 20


class _Page(NamedTuple):
    path: Path
    number: int


class Images(Reader):
    """Each page is a frame. One that cannot be read keeps its number, and is named at the end."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path.resolve().name if path.is_dir() else path.stem)
        self._path, self.location = path, str(path.absolute())
        self._pages: list[_Page] = []

    @classmethod
    def of(cls, source: Source) -> Reader | None:
        if not isinstance(source.url, str | os.PathLike):
            return None
        path = Path(source.url).expanduser()
        is_images = path.is_dir() or path.suffix.lower() in _formats().keys() - _ANIMATIONS
        return cls(os.fspath(source.url), path) if is_images else None

    def files(self) -> list[Path]:
        """In the order that a person would count them: 2.jpg before 10.jpg."""
        if not self._path.is_dir():
            return [self._path]
        images = filter(_is_image, sorted(self._path.iterdir()))
        return natsorted(images, key=lambda path: path.name, alg=ns.IGNORECASE)

    def frame_files(self) -> list[Path]:
        files = self.files()
        return [] if any(number for path in files for number in _pages_of(path)) else files

    def probe(self) -> None:
        self._pages = [_Page(path, number) for path in self.files() for number in _pages_of(path)]
        if not self._pages:
            raise SourceError(
                f"The folder {self.name} has no images. To read the videos in it, name each one."
            )
        self.frame_count = len(self._pages)
        if first := self.sample():
            self.frame_size = first.layout.width, first.layout.height

    def read(self, stream: Stream, wanted: range = EVERY_FRAME) -> Generator[Frame, None, None]:
        indices = range(len(self._pages))[wanted.start : wanted.stop : wanted.step]
        faults = []
        for path, of_file in itertools.groupby(indices, lambda index: self._pages[index].path):
            with contextlib.ExitStack() as opened:
                image = None
                for index in of_file:
                    number = self._pages[index].number
                    try:
                        image = image or opened.enter_context(_open_any(path))
                        pixels, hdr = self._pixels(image, path, number), hdr_tag(image, path)
                    except Exception as error:  # Pillow's plugins raise every kind
                        page = f"page {number + 1} of " if number else ""
                        faults.append(
                            f"Cannot read {page}the image {path}: {_reason(path, error)}."
                        )
                        continue
                    data, layout = Picture.of_rgb(pixels, stream)
                    picture = Picture(data, replace(layout, hdr=hdr) if hdr else layout)
                    yield Frame(self, index, index / self.frame_rate, picture)
        if len(faults) > _FAULTS_NAMED:
            faults[_FAULTS_NAMED:] = [f"Nor can {len(faults) - _FAULTS_NAMED} more be read."]
        if faults:
            raise SourceError("\n".join(faults) + " Check the file, or save it again.")

    def _pixels(self, image: Image.Image, path: Path, page_number: int) -> Any:
        if page_number:
            image.seek(page_number)
        self.check_size(*image.size)
        return as_shown(with_all_bits(image, path))


@functools.cache
def _formats() -> dict[str, str]:
    """Those that Pillow can decode, by suffix."""
    known = Image.registered_extensions().items()
    return {end: name for end, name in known if name in Image.OPEN and name not in _NOT_DECODED}


def _open(path: Path) -> Image.Image:
    usable = set(_formats().values())
    return Image.open(path, formats=[name for name in Image.ID if name in usable])


def _open_any(path: Path) -> Image.Image:
    try:
        return _open(path)
    except UnidentifiedImageError:
        if image := deep_tiff(path):
            return image
        raise


def _is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    if path.name.startswith(".") or path.is_dir():
        return False
    if suffix in _formats() or suffix in _OTHER_PHOTOS:
        return True
    if not suffix and path.is_file():
        with contextlib.suppress(Exception), _open(path):
            return True
    return False


def _pages_of(path: Path) -> Iterator[int]:
    """Where the list of pages breaks off, one more is given, so that reading it fails."""
    yield 0
    if path.suffix.lower() not in _WITH_PAGES:
        return
    number = 0
    try:
        with _open(path) as image:
            if image.format != "TIFF":
                number = 1
                # The further pictures in a JPEG are previews and depth maps.
                yield from range(1, 1 if image.format == "MPO" else getattr(image, "n_frames", 1))
                return
            for number in itertools.count(1):
                image.seek(number)
                if not image.getexif().get(_SUBFILE_TYPE, 0) & _IS_THUMBNAIL:
                    yield number
    except EOFError:
        return
    except Exception:
        if number:
            yield number


def _reason(path: Path, error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "Pillow does not know its format" if path.stat().st_size else "it is empty"
    return str(getattr(error, "strerror", None) or error).rstrip(".")
