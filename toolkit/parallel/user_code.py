"""The user's own code, which unlike a library's may change, and may be missing on a worker.

Its folders come first on the path. Libraries import some modules late, as Numba does `cmath` and
`cffi`, and a file of the user's with such a name must not stand in for them.
"""

import inspect
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from opcode import opname
from pathlib import Path
from typing import Any

# Wherever these are installed, a copy of one of their classes would fail our isinstance checks.
_LIBRARIES = {"marlpe", "gymnasium", "pettingzoo", "mpe2", *sys.stdlib_module_names}

_folders: list[str] = []  # those of the user's that marlpe has put on the path


def is_own(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a script, a notebook or a module that is not installed."""
    name = str(namespace.get("__name__"))
    file = str(namespace.get("__file__"))
    if name == "__main__":
        return True
    if name.partition(".")[0] in _LIBRARIES or not file.endswith(".py"):
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def own_modules() -> dict[str, Any]:
    """The user's modules that have been imported, by name."""
    modules = dict(sys.modules).items()
    return {name: each for name, each in modules if is_own(getattr(each, "__dict__", {}))}


def own_folders() -> list[str]:
    """The folders that `use_folders` last put on the path."""
    return list(_folders)


def use_folders(folders: Sequence[str], path: Sequence[str] | None = None) -> None:
    """Put these folders of the user's, in place of any earlier ones, before the `library_path`.

    Args:
        path: another process's `library_path`, to take over.
    """
    sys.path[:] = [*folders, *(library_path() if path is None else path)]
    _folders[:] = folders
    if _LibraryFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _LibraryFinder)


def library_path() -> list[str]:
    """The path without the folders that `use_folders` put there."""
    path = list(sys.path)
    for folder in _folders:
        if folder in path:
            path.remove(folder)
    return path


class _LibraryFinder:
    """Keeps the user's folders out of sight of the `import` statements in libraries."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_submodule = path is not None
        own = None if is_submodule else PathFinder.find_spec(name, _folders)
        if own is None or not _is_library_importing():
            return None
        installed = PathFinder.find_spec(name, library_path())
        # A package may be an editable install, which a later finder knows of.
        if installed is None and own.submodule_search_locations is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return installed


def _is_library_importing() -> bool:
    """Whether a library's `import` statement began the import that is under way.

    A library that imports by a name that it was given, as `gymnasium.make` and `pickle` do, may
    well mean the user's module.
    """
    machinery = (__name__, "importlib._bootstrap", "importlib._bootstrap_external")
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in machinery:
        frame = frame.f_back
    if frame is None or is_own(frame.f_globals):
        return False
    return opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_NAME"
