"""The user's own code, which unlike a library's may change, and may be missing on a worker."""

import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle

# Wherever these are installed, a copy of one of their classes would fail our isinstance checks.
_LIBRARIES = {"marlpe", "gymnasium", "pettingzoo", "mpe2", *sys.stdlib_module_names}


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


def pickled(thing: Any, with_code: bool) -> bytes:
    """A pickle. `with_code` puts in the user's functions and classes, and not just their names."""
    if with_code:
        # This fails on, say, a lock among a module's globals. Workers may yet import that module.
        with suppress(Exception), _own_modules_by_value():
            return bytes(cloudpickle.dumps(thing))
    try:
        return bytes(cloudpickle.dumps(thing))
    except Exception as error:
        raise pickle.PicklingError(str(error)) from error


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    added = [
        module
        for name, module in own_modules().items()
        if name == module.__name__ and name not in registered
    ]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
