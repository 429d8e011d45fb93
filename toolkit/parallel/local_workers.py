"""The start and the end of the processes that joblib starts on this machine.

A worker imports every library afresh, and a user's `secrets.py` or `random.py` must not stand in
for one. So workers start with the user's folders out of sight, and see them only for their jobs.
"""

import importlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_LIBRARY_PATH = list(sys.path)  # as it is before marlpe adds a folder of the user's
_SAFE_PATH = "PYTHONSAFEPATH"  # keeps the working folder off a new interpreter's path
_variables = {_SAFE_PATH: "1"}  # that workers start with, unless the user has set them


def use_one_thread() -> None:
    """Give each numerical library one thread in workers yet to start, unless the user chose."""
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        _variables[f"{library}_NUM_THREADS"] = "1"


@contextmanager
def starting_workers() -> Iterator[dict[str, object]]:
    """Where joblib may start workers, which copy this process's variables and path.

    It gives the options for `joblib.Parallel`.
    """
    added = {name: value for name, value in _variables.items() if not os.environ.get(name)}
    path = sys.path
    os.environ.update(added)
    sys.path = list(_LIBRARY_PATH)
    try:
        yield {"initializer": _start_worker, "initargs": (os.getpid(), _SAFE_PATH in added)}
    finally:
        sys.path = path
        for name in added:
            del os.environ[name]


def use_callers_path(path: list[str], after_importing: str) -> None:
    """In a worker, load a job's module with its libraries, and then admit the user's folders."""
    importlib.import_module(after_importing)
    sys.path[:] = path


def _start_worker(caller: int, was_made_safe: bool) -> None:
    if was_made_safe:  # programs that the user's code starts must not inherit it
        os.environ.pop(_SAFE_PATH, None)
    if os.name == "posix":  # elsewhere the calls below mean something else
        threading.Thread(target=_end_with, args=(caller,), daemon=True).start()


def _end_with(caller: int) -> None:
    """Stop this worker when its caller is killed, which would otherwise leave it running."""
    parent = os.getppid()  # not the caller, if that has ended already or used a launcher
    with suppress(ProcessLookupError):
        while os.getppid() == parent:
            os.kill(caller, 0)  # sends no signal, but raises if there is no such process
            time.sleep(0.5)
    os._exit(1)
