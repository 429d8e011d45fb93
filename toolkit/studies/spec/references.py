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
from marlpe.parallel.user_code import own_folders, own_modules, use_folders
from marlpe.studies.spec.error_location import errors_at

_imported: set[str] = set()  # the user's modules that were imported for a study


def is_reference(value: Any) -> bool:
    """Whether it is text of the form `module:name` or `file.py:name`."""
    return isinstance(value, str) and bool(re.fullmatch(r"(.+\.py|[\w.]+):[^\W\d][\w./-]*", value))


def resolve(value: Any, home: Path, load: Callable[[str], Any] = name_or_object) -> Any:
    """The object that a reference names, or any other value as it is. Paths start from `home`."""
    if not is_reference(value):
        return value
    module, _, name = value.rpartition(":")
    return load(f"{home / module}:{name}" if module.endswith(".py") else value)


def resolve_settings(settings: dict[str, Any], home: Path) -> dict[str, Any]:
    """Settings with what TOML cannot say put in: `None`, the user's objects, and full paths."""

    def resolve_one(value: Any) -> Any:
        if isinstance(value, str) and WORDS.get(value.lower(), value) is None:
            return None
        # A bare word is more likely an option that happens to share a file's name.
        is_path = isinstance(value, Path) or (isinstance(value, str) and re.search(r"[./]", value))
        if is_path and os.path.isfile(home / value):  # noqa: PTH113 - takes any text
            return home / value if isinstance(value, Path) else str(home / value)
        return resolve(value, home)

    resolved = {}
    for key, value in settings.items():
        with errors_at(key):
            resolved[key] = map_nested(resolve_one, value)
    return resolved


def map_nested(change: Callable[[Any], Any], value: Any) -> Any:
    """A value with `change` applied to all that its tables and lists hold, at any depth."""
    if type(value) is dict:
        return {key: map_nested(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_nested(change, item) for item in value)
    return change(value)


@contextmanager
def fresh_imports(home: Path) -> Iterator[None]:
    """Import from `home` first, and read again what was imported for an earlier study."""
    for name in _imported:
        sys.modules.pop(name, None)
    _imported.clear()
    importlib.invalidate_caches()
    modules_before = set(sys.modules)
    folders_before = own_folders()
    use_folders([str(home), str(Path.cwd()), *folders_before])
    bytecode_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # it would hide an edit made within the same second
    try:
        yield
    finally:
        sys.dont_write_bytecode = bytecode_setting
        _imported.update(own_modules().keys() - modules_before - {"__mp_main__"})
        use_folders(folders_before)
