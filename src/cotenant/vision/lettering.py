"""Turns text into pixels, in a font that has its characters."""

import functools
import unicodedata

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_NO_CHARACTER = "\U0010ffff"  # so a font shows its sign for a missing one
_TRIAL_HEIGHT = 16


@functools.lru_cache(maxsize=1024)
def lettering(text: str, height: int) -> NDArray[np.uint8]:
    """How much of each pixel the letters cover, from 0 to 255."""
    text = unicodedata.normalize("NFC", text)
    file = max(_font_files(), key=lambda each: sum(_has(each, letter) for letter in set(text)))
    font, baseline = _font(file, height), (0, height)
    ruler = ImageDraw.Draw(Image.new("L", (0, 0)))
    _, _, right, bottom = ruler.textbbox(baseline, text, font, anchor="ls")
    image = Image.new("L", (round(right), round(bottom)))
    ImageDraw.Draw(image).text(baseline, text, 255, font, anchor="ls")
    return np.asarray(image)


@functools.cache
def _font_files() -> tuple[str, str]:
    """One for Latin, Greek and Cyrillic, and one for Chinese, Japanese and Korean."""
    import font_source_sans_pro
    import noto_cjk_sans_jp_regular

    latin = font_source_sans_pro.font_files_ttf["SourceSansProSemibold"]
    return latin, str(noto_cjk_sans_jp_regular.FONT_PATH)


@functools.lru_cache(maxsize=32)
def _font(file: str, height: int) -> ImageFont.FreeTypeFont:
    """The basic layout is in every build of Pillow, and takes any character."""
    return ImageFont.truetype(file, height, layout_engine=ImageFont.Layout.BASIC)


@functools.cache
def _has(file: str, character: str) -> bool:
    font = _font(file, _TRIAL_HEIGHT)
    return bytes(font.getmask(character)) != bytes(font.getmask(_NO_CHARACTER))
