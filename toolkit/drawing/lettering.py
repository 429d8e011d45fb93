"""Users' names in figures: as plain text, and in a font that has their characters."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import ParamSpec

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FaceFlags, FT2Font
from matplotlib.text import Text

from marlpe.text import printable

NO_FONT = "No installed font can draw"  # how the message starts
_MOST_LISTED = 8
_PLACEHOLDER_FONTS = ("Last Resort", "LastResort")  # they have a box for every character
_Arguments = ParamSpec("_Arguments")

# The characters of the figure that is being drawn, as far as the chosen fonts lack them.
_lacking: ContextVar[set[str]] = ContextVar("lacking")


def lettered(draw: Callable[_Arguments, Figure]) -> Callable[_Arguments, Figure]:
    """A decorator for a function that makes a figure, and passes users' names through `drawable`.

    They are never read as formulas. Characters that the chosen fonts lack come from other installed
    fonts, and one warning tells of those that none has.
    """

    @wraps(draw)
    def draw_lettered(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Figure:
        lacking: set[str] = set()
        _lacking.set(lacking)
        with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
            figure = draw(*args, **kwargs)
        if families := sorted(filter(None, set(map(_family_with, lacking)))):
            for text in figure.findobj(Text):
                text.set_fontfamily([*text.get_fontfamily(), *families])
        if message := why_undrawable(lacking):
            warnings.warn(message, stacklevel=3)
        return figure

    return draw_lettered


def drawable(name: object) -> str:
    r"""A user's name, with a code such as \u4e2d for each character that no font has."""
    text = printable(name)
    lacking = _lacking_in_chosen_fonts(text)
    _lacking.get().update(lacking)
    return text.translate({ord(each): _code(each) for each in lacking if not _family_with(each)})


def why_undrawable(names: Iterable[str]) -> str | None:
    """A message on the characters of these names that no font has, if there are any."""
    lacking = _lacking_in_chosen_fonts(printable("".join(names)))
    characters = sorted(each for each in lacking if not _family_with(each))
    if not characters:
        return None
    listed = " ".join(characters[:_MOST_LISTED])
    if len(characters) > _MOST_LISTED:
        listed += f" and {len(characters) - _MOST_LISTED} more"
    return (
        f"{NO_FONT} {listed}, so figures show codes such as {_code(characters[0])}. Change the "
        "labels, or install a font that has them, such as Noto Sans CJK or Noto Emoji."
    )


def _code(character: str) -> str:
    return ascii(character).strip("'")


def _lacking_in_chosen_fonts(text: str) -> set[str]:
    """The characters that none of the fonts in matplotlib's `font.family` has."""
    lacking = {character for character in text if not character.isascii()}
    for family in matplotlib.rcParams["font.family"] if lacking else ():
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        font = font_manager.get_font(path)
        lacking = {character for character in lacking if not font.get_char_index(ord(character))}
    return lacking


@cache
def _family_with(character: str) -> str | None:
    """The name of an installed font that has the character."""
    for path in _installed_fonts():
        font = FT2Font(path)
        if font.get_char_index(ord(character)):
            font_manager.fontManager.addfont(path)  # matplotlib's own list may be older
            return font.family_name
    return None


@cache
def _installed_fonts() -> list[str]:
    """The files of the fonts that matplotlib can draw. It cannot draw coloured emoji."""
    paths = []
    for path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError):  # a file that FreeType cannot read
            font = FT2Font(path)
            is_outline = FaceFlags.SCALABLE in font.face_flags
            is_coloured = FaceFlags.COLOR in font.face_flags
            is_placeholder = font.family_name.lstrip(".").startswith(_PLACEHOLDER_FONTS)
            if is_outline and not is_coloured and not is_placeholder:
                paths.append(path)
    return paths
