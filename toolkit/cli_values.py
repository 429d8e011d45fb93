"""Python values from the words of a command line."""

import ast
import importlib
import sys
from functools import partial, reduce
from pathlib import Path
from typing import Any

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def keyword_arguments(option: str, pairs: list[str] | None) -> dict[str, Any]:
    """`KEY=VALUE` pairs. A value is a Python literal if it reads as one, and text otherwise."""
    arguments = {}
    for pair in pairs or []:
        key, equals, text = map(str.strip, pair.partition("="))
        if not (equals and key.isidentifier()):
            raise ValueError(f"{option} takes KEY=VALUE, such as N=5, got {pair!r}")
        try:
            arguments[key] = (
                _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
            )
        except (ValueError, SyntaxError):
            arguments[key] = text
    return arguments


def name_or_object(text: str | None) -> Any:
    """The object for `module:name` or `file.py:name`. Any other text is itself a name."""
    if text is None or ":" not in text:
        return text
    place, _, name = text.rpartition(":")
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise ValueError(f"cannot load {text!r}: there is no file {place}")
    folder = str(Path(place).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(Path(place).stem if is_file else place)
        found = reduce(getattr, name.split("."), module)
    except Exception as error:
        raise ValueError(f"cannot load {text!r}: {type(error).__name__}: {error}") from error
    if is_file and not Path(place).samefile(module.__file__ or "."):
        raise ValueError(
            f"cannot load {text!r}: another module is called {module.__name__!r}, so rename it"
        )
    return found


def environment(text: str) -> Any:
    """An id, the object for `module:name`, or the `Transitions` in an `.npz` file."""
    from marlpe._core.transitions import Transitions

    return Transitions.load(text) if text.endswith(".npz") else name_or_object(text)


def policy(text: str) -> Any:
    if text != "random" and ":" not in text:
        raise ValueError(f"--policy takes random, module:name or file.py:name, got {text!r}")
    return name_or_object(text)


def critic(text: str, pairs: list[str] | None) -> Any:
    """A name or a function, with the `--critic-arg` settings if there are any."""
    from marlpe._core import checks
    from marlpe.critics.catalogue import CRITICS

    found, arguments = name_or_object(text), keyword_arguments("--critic-arg", pairs)
    if not arguments:
        return found
    if isinstance(found, str):
        found = CRITICS[checks.choice("critic", found, CRITICS)]
        own = [
            name
            for name in found.__dataclass_fields__
            if name not in ("network", "n_features", "gamma", "view", "n_copies", "_state")
        ]
        for key in arguments:
            checks.choice(f"a --critic-arg of {text}", key, own)
    return partial(found, **arguments)
