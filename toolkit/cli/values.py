"""Python values from the words of a command line."""

import ast
import inspect
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from marlpe.parallel.references import WORDS, name_or_object

_NOT_CRITIC_ARGS = ("network", "n_features", "gamma", "view", "n_copies")  # the run decides them


def keyword_arguments(option: str, pairs: list[str] | None) -> dict[str, Any]:
    """The `KEY=VALUE` pairs that were given to an option."""
    arguments = {}
    for pair in pairs or []:
        key, equals, text = map(str.strip, pair.partition("="))
        if not (equals and key.isidentifier()):
            raise ValueError(f"{option} takes KEY=VALUE, such as N=5, got {pair!r}")
        try:
            arguments[key] = _literal_or_text(text)
        except (RecursionError, MemoryError):  # the ways in which Python's parser gives up
            raise ValueError(f"the value of {option} {key} is nested too deeply") from None
    return arguments


def labelled(text: str) -> tuple[str, str]:
    """The two parts of `LABEL=TEXT`. Text with no label is its own.

    A label may hold an equals sign, and so may a path, as in lr=0.1=runs/lr=0.1/policy.py:act.
    """
    if not _is_named(text):
        return text, text
    signs = [place for place, character in enumerate(text) if character == "="]
    sign = next((place for place in signs if _names_a_file(text[place + 1 :])), signs[-1])
    return text[:sign], text[sign + 1 :]


def pairs(option: str, texts: list[str] | None, form: str) -> list[tuple[str, str]]:
    """The two parts of each `NAME=TEXT` that was given to an option."""
    for text in texts or []:
        if not _is_named(text):
            raise ValueError(f"{option} takes {form} here, got {text!r}")
    return [labelled(text) for text in texts or []]


def one_or_by_name(option: str, texts: list[str], read: Callable[[str], Any]) -> Any:
    """The value of a single text, or a dict of the values of several `NAME=TEXT`."""
    if len(texts) == 1 and not _is_named(texts[0]):
        return read(texts[0])
    by_name: dict[str, Any] = {}
    for name, text in pairs(option, texts, "NAME=..."):
        if name in by_name:
            raise ValueError(f"{option} is given twice for {name!r}")
        by_name[name] = read(text)
    return by_name


def teams(texts: list[str] | None) -> dict[str, list[str]] | None:
    """The agents of each `NAME=AGENT,AGENT`."""
    members: dict[str, list[str]] = {}
    for text in texts or []:
        name, equals, agents = text.partition("=")
        if not equals or name in members:
            raise ValueError(f"--team takes NAME=AGENT,AGENT, once for each team; got {text!r}")
        # The comma in a label such as ('red', 0) parts no agents.
        members[name] = [agent.strip() for agent in re.split(r",(?![^(]*\))", agents)]
    return members or None


def network(text: str) -> Any:
    """A name, the object for `module:name`, or the network in a file."""
    from marlpe.critics.network import NAMES, Network

    looks_like_file = bool(Path(text).suffix) and ":" not in text
    if text not in NAMES and (looks_like_file or Path(text).is_file()):
        return Network.from_file(text)
    return name_or_object(text)


def is_log(text: str) -> bool:
    return text.endswith(".npz")


def environment(text: str) -> Any:
    """An id, the object for `module:name`, or the `Transitions` in an `.npz` file."""
    from marlpe._core.transitions import Transitions

    return Transitions.load(text) if is_log(text) else name_or_object(text)


def policy(text: str) -> Any:
    """The name "random", or the object for `module:name`."""
    if text != "random" and ":" not in text:
        raise ValueError(f"--policy takes random, module:name or file.py:name, got {text!r}")
    return name_or_object(text)


def critic(text: str, pairs: list[str] | None) -> Any:
    """A name or a function, with the `--critic-arg` settings if there are any."""
    from marlpe._core import checks
    from marlpe.critics.catalogue import CRITICS

    found = name_or_object(text)
    arguments = keyword_arguments("--critic-arg", pairs)
    if text.lower() == "none":
        if arguments:
            raise ValueError("--critic none takes no --critic-arg")
        return None
    if not arguments:
        return found
    if isinstance(found, str):
        found = CRITICS[checks.choice("critic", found, CRITICS)]
        known = [key for key in inspect.signature(found).parameters if key not in _NOT_CRITIC_ARGS]
        for key in arguments:
            checks.choice(f"a --critic-arg of {text}", key, known)
    return partial(found, **arguments)


def _is_named(text: str) -> bool:
    """A path may hold an equals sign too, as in lr=0.1/policy.py:act."""
    return "=" in text and not _names_a_file(text)


def _names_a_file(text: str) -> bool:
    """Whole, or before a colon. `Path.is_file` would raise for text that is too long."""
    return any(map(os.path.isfile, (text, text.rpartition(":")[0])))


def _literal_or_text(text: str) -> Any:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError) as error:
        if "too many nested" in str(error):
            raise RecursionError from error
        return text
