"""The settings in a TOML file, within limits on their size and nesting."""

import io
import re
import tomllib
from pathlib import Path
from typing import Any

_MOST_BYTES = 2**24
_MOST_LEVELS = 64
_TOO_DEEP = f"it has tables or lists within each other more than {_MOST_LEVELS} deep"

# tomllib's time and memory grow with the square of the number of parts in a dotted key.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{_MOST_LEVELS}}}")


def read_settings(path: Path) -> tuple[dict[str, Any], str]:
    """The keys of a study file, and its text."""
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ValueError(f"a study file may have up to {_MOST_BYTES:,} bytes")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
        if _DEEP_KEY.search(text):
            raise ValueError(_TOO_DEEP)
        return tomllib.loads(text), text
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def check_nesting(settings: dict[str, Any]) -> None:
    """Refuse settings that are too deep to be walked, or that hold themselves."""
    level: list[Any] = [settings]
    for _ in range(_MOST_LEVELS):
        held = (each.values() if isinstance(each, dict) else each for each in level)
        inner = (item for items in held for item in items if type(item) in (dict, list, tuple))
        level = list({id(item): item for item in inner}.values())
    if level:
        raise ValueError(_TOO_DEEP)
