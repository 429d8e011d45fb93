"""Python values from the words of a command line."""

import ast
import inspect
from functools import partial
from pathlib import Path
from typing import Any

from marlpe.parallel.references import WORDS, name_or_object


def keyword_arguments(option: str, pairs: list[str] | None) -> dict[str, Any]:
    """`KEY=VALUE` pairs. A value is a Python literal if it reads as one, and text otherwise."""
    arguments = {}
    for pair in pairs or []:
        key, equals, text = map(str.strip, pair.partition("="))
        if not (equals and key.isidentifier()):
            raise ValueError(f"{option} takes KEY=VALUE, such as N=5, got {pair!r}")
        try:
            arguments[key] = (
                WORDS[text.lower()] if text.lower() in WORDS else ast.literal_eval(text)
            )
        except (ValueError, SyntaxError):
            arguments[key] = text
    return arguments


def network(text: str) -> Any:
    """A name, the object for `module:name`, or the network in a file."""
    from marlpe.critics.network import NAMES, Network

    if text not in NAMES and (Path(text).is_file() or (Path(text).suffix and ":" not in text)):
        return Network.from_file(text)
    return name_or_object(text)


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
        given = ("network", "n_features", "gamma", "view", "n_copies")
        own = [name for name in inspect.signature(found).parameters if name not in given]
        for key in arguments:
            checks.choice(f"a --critic-arg of {text}", key, own)
    return partial(found, **arguments)
