"""A user's words in a picture: as plain text, and never as the boxes of a missing glyph."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

from anyascii import anyascii
from matplotlib import font_manager

_BUNDLED = "DejaVu Sans"
_GOOD_FOR_CHINESE = re.compile(
    "sanscjk(sc)?-regular|sanssc-regular|msyh\\.|pingfang|simhei|wqy", re.IGNORECASE
)


def letter(artist: Any, words: str) -> str:
    """Put the words in a Matplotlib Text, and return them as they are shown.

    A character that no installed font has is spelled in Latin letters: Chinese in pinyin.
    """
    families, shown = [_BUNDLED], ""
    for character in words:
        if character == "\n" or _has(font_manager.findfont(_BUNDLED), character):
            shown += character
        elif family := _installed_family(character):
            families.append(family)
            shown += character
        else:
            shown += anyascii(character)
    artist.set(text=shown, fontfamily=list(dict.fromkeys(families)), parse_math=False, usetex=False)
    return shown


def _has(font: str, character: str) -> bool:
    return bool(font_manager.get_font(font).get_char_index(ord(character)))


def _installed_family(character: str) -> str | None:
    for font in _installed_fonts():
        # Matplotlib refuses damaged fonts and those made of bitmaps.
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            if _has(font, character):
                family = _register(font)
                if _has(
                    font_manager.findfont(font_manager.FontProperties(family=[family])), character
                ):
                    return family
    return None


@functools.cache
def _installed_fonts() -> list[str]:
    """From the disk, since Matplotlib's own list misses a font that was installed after it."""
    # A "last resort" font answers every character with a box.
    fonts = [f for f in font_manager.findSystemFonts() if "lastresort" not in f.lower()]
    return sorted(fonts, key=lambda font: (not _GOOD_FOR_CHINESE.search(Path(font).name), font))


@functools.cache
def _register(font: str) -> str:
    font_manager.fontManager.addfont(font)
    return font_manager.get_font(font).family_name
