"""What travels to workers and back."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle

from marlpe.parallel.user_code import own_modules

_NEED = "workers need copies of the environment, the policy and your other objects"


def pickled(thing: Any, with_code: bool) -> bytes:
    """A pickle. `with_code` puts in the user's functions and classes, and not just their names."""
    if with_code:
        # This fails on, say, a lock among a module's globals. Workers may yet import that module.
        with suppress(Exception), _own_modules_by_value():
            return bytes(cloudpickle.dumps(thing))
    try:
        return bytes(cloudpickle.dumps(thing))
    except Exception as error:
        raise ValueError(
            f"{_NEED}, but one cannot be pickled ({error}): pass a function that makes the "
            "environment, or use one worker"
        ) from error


def unpickled(payload: bytes) -> Any:
    """In a worker, the inverse of `pickled`."""
    try:
        return pickle.loads(payload)
    except Exception as error:
        raise ValueError(
            f"{_NEED}, but a worker cannot unpickle one ({error!r}): define it in a script or in a "
            "module that workers can import, pass a function that makes the environment, or use "
            "one worker"
        ) from error


@contextmanager
def portable_errors() -> Iterator[None]:
    """In a worker, turn an error that the caller could not unpickle into one with the same text.

    An exception whose `__init__` takes several arguments is such an error.
    """
    try:
        yield
    except Exception as error:
        try:
            pickle.loads(cloudpickle.dumps(error))
        except Exception:
            raise RuntimeError(f"{type(error).__name__}: {error}") from error
        raise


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
