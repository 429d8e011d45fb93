"""The user's objects, from the text that names them: `module:name` or `file.py:name`."""

import importlib
import importlib.util
import inspect
import sys
import zlib
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

WORDS = {"true": True, "false": False, "none": None, "null": None}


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


def named_features(text: str | None) -> Any:
    """A map, function or table. One that takes no state, such as `navigation`, is called first."""
    found = name_or_object(text)
    is_maker = inspect.isfunction(found) and not inspect.signature(found).parameters
    return found() if is_maker or inspect.isclass(found) else found
