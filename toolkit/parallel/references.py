"""The user's objects, from the text that names them: `module:name` or `file.py:name`."""

import importlib
import importlib.util
import inspect
import sys
import zlib
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from marlpe.parallel.user_code import own_folders, use_folders

# Text that stands for a Python constant, in any case, on a command line or in a study file.
WORDS = {"true": True, "false": False, "none": None, "null": None}


def name_or_object(text: str | None) -> Any:
    """The object for `module:name` or `file.py:name`. Any other text is itself a name.

    `module:Maze-v0` imports the module, and stays the name of the id that this registers.
    """
    if text is None or ":" not in text:
        return text
    place, _, name = text.rpartition(":")
    try:
        module = _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
        is_attribute = name.replace(".", "").isidentifier()
        if is_attribute and (hasattr(module, name) or not _is_gymnasium_id(name)):
            return attrgetter(name)(module)
        return name if place.endswith(".py") else text  # so that a worker imports the module too
    except Exception as error:
        raise ValueError(f"cannot load {text!r}: {type(error).__name__}: {error}") from error


def named_features(text: str | None) -> Any:
    """A map, function or table. One that takes no state, such as `navigation`, is called first."""
    found = name_or_object(text)
    takes_nothing = inspect.isfunction(found) and not inspect.signature(found).parameters
    return found() if takes_nothing or inspect.isclass(found) else found


def _is_gymnasium_id(name: str) -> bool:
    """Whether it is registered, with or without a version."""
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    return any(spec.name == name for spec in registry.values())


def _import_module(name: str) -> ModuleType:
    _add_to_path(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Run a file once, under a name of its own: two folders may both have a policy.py."""
    import cloudpickle  # here, so that the command's help does not wait for it

    path = path.resolve(strict=True)
    name = f"{path.stem}_{zlib.crc32(bytes(path)):08x}"
    if name not in sys.modules:
        _add_to_path(path.parent)
        spec: Any = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        spec.loader.exec_module(module)
        cloudpickle.register_pickle_by_value(module)  # workers cannot import that name
    return sys.modules[name]


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        use_folders([str(folder), *own_folders()])
