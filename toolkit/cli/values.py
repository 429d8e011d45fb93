"""Python values from the words of a command line."""

import ast
import importlib
import importlib.util
import inspect
import sys
import zlib
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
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
    try:
        module = _load_file(Path(place)) if place.endswith(".py") else _import(place)
        # A name such as "Maze-v0" is an id that the module registers.
        return (
            reduce(getattr, name.split("."), module)
            if name.replace(".", "").isidentifier()
            else name
        )
    except Exception as error:
        raise ValueError(f"cannot load {text!r}: {type(error).__name__}: {error}") from error


def _import(name: str) -> ModuleType:
    _look_in(Path.cwd())
    return importlib.import_module(name)


def _load_file(path: Path) -> ModuleType:
    """Run a file once, under a name of its own: two folders may both have a policy.py."""
    path = path.resolve(strict=True)
    name = f"{path.stem}_{zlib.crc32(bytes(path)):08x}"
    if name not in sys.modules:
        _look_in(path.parent)
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        import cloudpickle  # workers cannot import that name, so they need the code itself

        cloudpickle.register_pickle_by_value(module)
    return sys.modules[name]


def _look_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def features(text: str | None) -> Any:
    """A map, function or table. One that takes no state, such as `navigation`, is called first."""
    found = name_or_object(text)
    is_maker = inspect.isfunction(found) and not inspect.signature(found).parameters
    return found() if is_maker or inspect.isclass(found) else found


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
