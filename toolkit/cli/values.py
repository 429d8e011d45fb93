"""Python values from the words of a command line."""

import ast
import inspect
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
    """The two parts of `LABEL=TEXT`. Text with no label is its own."""
    label, equals, rest = text.partition("=")
    return label, rest if equals else text


def pairs(option: str, texts: list[str] | None, form: str) -> list[tuple[str, str]]:
    """The two parts of each `NAME=TEXT` that was given to an option."""
    for text in texts or []:
        if "=" not in text:
            raise ValueError(f"{option} takes {form} here, got {text!r}")
    return [labelled(text) for text in texts or []]


def one_or_by_name(option: str, texts: list[str], read: Callable[[str], Any]) -> Any:
    """The value of a single text, or a dict of the values of several `NAME=TEXT`."""
    if len(texts) == 1 and not _is_named(texts[0]):
        return read(texts[0])
    return {name: read(text) for name, text in _by_name(option, texts, "NAME=...").items()}


def teams(texts: list[str] | None) -> dict[str, list[str]] | None:
    """The agents of each `NAME=AGENT,AGENT`."""
    members = _by_name("--team", texts, "NAME=AGENT,AGENT")
    return {name: list(map(str.strip, text.split(","))) for name, text in members.items()} or None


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
    if not arguments:
        return found
    if isinstance(found, str):
        found = CRITICS[checks.choice("critic", found, CRITICS)]
        known = [key for key in inspect.signature(found).parameters if key not in _NOT_CRITIC_ARGS]
        for key in arguments:
            checks.choice(f"a --critic-arg of {text}", key, known)
    return partial(found, **arguments)


def _by_name(option: str, texts: list[str] | None, form: str) -> dict[str, str]:
    by_name: dict[str, str] = {}
    for name, text in pairs(option, texts, form):
        if name in by_name:
            raise ValueError(f"{option} is given twice for {name!r}")
        by_name[name] = text
    return by_name


def _is_named(text: str) -> bool:
    """A path may hold an equals sign too, as in lr=0.1/policy.py:act."""
    return "=" in text and not (Path(text).is_file() or Path(text.rpartition(":")[0]).is_file())


def _literal_or_text(text: str) -> Any:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError) as error:
        if "too many nested" in str(error):
            raise RecursionError from error
        return text
