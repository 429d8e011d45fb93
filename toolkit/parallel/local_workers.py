"""The start and the end of the processes that joblib starts on this machine.

A worker imports every library afresh, and a user's `secrets.py` or `random.py` must not stand in
for one. So workers start with the user's folders out of sight, and see them only for their jobs.
"""

import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from multiprocessing import resource_tracker
from pathlib import Path
from typing import NamedTuple, Self

from joblib.externals.loky.backend import resource_tracker as loky_resource_tracker

from marlpe.parallel.user_code import library_path, own_folders, own_modules, use_folders

_SAFE_PATH = "PYTHONSAFEPATH"  # keeps the working folder off a new interpreter's path
_variables = {_SAFE_PATH: "1"}  # that workers start with, unless the user has set them


class CallersState(NamedTuple):
    """What a job needs of its caller. Workers are used again, and it may have changed since.

    Attributes:
        code_version: whenever it changes, a worker imports the user's modules afresh.
    """

    working_folder: str
    own_folders: list[str]
    library_path: list[str]
    start_method: str | None
    dont_write_bytecode: bool
    code_version: Hashable

    @classmethod
    def now(cls, code_version: Hashable) -> Self:
        return cls(
            working_folder=str(Path.cwd()),
            own_folders=own_folders(),
            library_path=library_path(),
            start_method=multiprocessing.get_start_method(allow_none=True),
            dont_write_bytecode=sys.dont_write_bytecode,
            code_version=code_version,
        )

    def adopt(self) -> None:
        """In a worker, take it over."""
        os.chdir(self.working_folder)
        sys.dont_write_bytecode = self.dont_write_bytecode
        _forget_imports(self.code_version)
        use_folders(self.own_folders, self.library_path)
        # joblib makes its own method the default, and vector environments cannot start with that.
        multiprocessing.set_start_method(self.start_method, force=True)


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
    sys.path = library_path()
    try:
        with _interrupts_held_back():
            yield {"initializer": _start_worker, "initargs": (os.getpid(), _SAFE_PATH in added)}
    finally:
        sys.path = path
        for name in added:
            del os.environ[name]


@contextmanager
def _interrupts_held_back() -> Iterator[None]:
    """Put off Ctrl-C until the block ends, and for workers started in it until `_start_worker`.

    A terminal sends it to them all, and each that is still starting would print a traceback.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    # Starting either of these would unblock the signal.
    resource_tracker.ensure_running()
    loky_resource_tracker.ensure_running()
    received = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # new processes inherit it
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, signal.SIG_DFL if handler is None else handler)
        if received:
            signal.raise_signal(signal.SIGINT)


@lru_cache(maxsize=1)
def _forget_imports(code_version: Hashable) -> None:
    """Once for each version, drop the modules that earlier jobs took from the user's folders."""
    for name, module in own_modules().items():
        file = Path(getattr(module, "__file__", ""))
        if name != "__main__" and any(map(file.is_relative_to, own_folders())):
            del sys.modules[name]
    importlib.invalidate_caches()


def _start_worker(caller: int, was_made_safe: bool) -> None:
    if was_made_safe:  # programs that the user's code starts must not inherit it
        os.environ.pop(_SAFE_PATH, None)
    # On Ctrl-C the caller ends its workers. Unlike SIG_IGN, this does not pass to other programs.
    signal.signal(signal.SIGINT, lambda *_: None)
    if os.name == "posix":  # elsewhere the calls below are missing, or mean something else
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        threading.Thread(target=_end_with, args=(caller,), daemon=True).start()


def _end_with(caller: int) -> None:
    """Stop this worker when its caller is killed, which would otherwise leave it running."""
    parent = os.getppid()  # not the caller, if that has ended already or used a launcher
    with suppress(ProcessLookupError):
        while os.getppid() == parent:
            os.kill(caller, 0)  # sends no signal, but raises if there is no such process
            time.sleep(0.5)
    os._exit(1)
