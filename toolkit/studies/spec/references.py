"""The user's objects and files that a study names, as `file.py:name` or `data.csv`."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marlpe.parallel.references import WORDS, name_or_object
from marlpe.parallel.user_code import own_modules
from marlpe.studies.spec.error_location import errors_at

_imported: set[str] = set()  # the user's modules that were imported for a study


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(.+\.py|[\w.]+):[^\W\d][\w./-]*", value))


def resolve(value: Any, folder: Path, load: Callable[[str], Any] = name_or_object) -> Any:
    """The object that a reference names, or any other value as it is."""
    if not is_reference(value):
        return value
    place, _, name = value.rpartition(":")
    return load(f"{folder / place}:{name}" if place.endswith(".py") else value)


def converted(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Settings with what TOML cannot say: `None`, the user's objects, and paths from `folder`."""

    def convert(value: Any) -> Any:
        if isinstance(value, str) and WORDS.get(value.lower(), value) is None:
            return None
        # A bare word is more likely an option that happens to share a file's name.
        is_path = isinstance(value, Path) or (isinstance(value, str) and re.search(r"[./]", value))
        if is_path and os.path.isfile(path := folder / value):  # noqa: PTH113 - takes any text
            return path if isinstance(value, Path) else str(path)
        return resolve(value, folder)

    values = {}
    for key, value in settings.items():
        with errors_at(key):
            values[key] = nested(convert, value)
    return values


def nested(change: Callable[[Any], Any], value: Any) -> Any:
    """A value with `change` applied to all that its tables and lists hold, at any depth."""
    if type(value) is dict:
        return {key: nested(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(nested(change, item) for item in value)
    return change(value)


@contextmanager
def fresh_imports(folder: Path) -> Iterator[None]:
    """Import from `folder` first, and read again what was imported for an earlier study."""
    for name in _imported:
        sys.modules.pop(name, None)
    _imported.clear()
    importlib.invalidate_caches()
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path[:0] = places = [str(folder), str(Path.cwd())]
    sys.dont_write_bytecode = True  # it would hide an edit made within the same second
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        _imported.update(own_modules().keys() - before - {"__mp_main__"})
        for place in places:
            sys.path.remove(place)
