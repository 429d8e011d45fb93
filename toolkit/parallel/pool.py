"""Jobs on joblib's active backend: local processes unless the caller has chosen another."""

import multiprocessing
import os
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from joblib import Parallel, cpu_count, delayed
from joblib.externals.loky.backend.context import get_start_method
from joblib.parallel import LokyBackend, get_active_backend

from marlpe._core import checks
from marlpe.parallel.dask import ClusterBackend
from marlpe.parallel.user_code import pickled
from marlpe.startup import use_one_thread
from marlpe.versions import __version__

MOST_WORKERS = 1024

# Jobs seed the global generators, so those that share a process must take turns.
_TURN = threading.RLock()


class Pool:
    """Workers that share nothing with the caller, not even a disk.

    Args:
        workers: 1 runs jobs in this process. `None` takes all that the backend has.
        fresh_code: send the user's code even to local workers, which may hold an older import.
    """

    def __init__(self, workers: int | None, *, fresh_code: bool = False) -> None:
        backend, configured = get_active_backend()
        is_local = isinstance(backend, LokyBackend)
        self._with_code = fresh_code or not is_local
        self._is_local = is_local
        self._options: dict[str, Any] = {}
        if hasattr(backend, "client"):
            self._options = {"backend": (backend := ClusterBackend(backend.client))}
        if workers is not None:
            self.count = checks.integer("workers", workers, 1, MOST_WORKERS)
        elif is_local and configured is None:
            self.count = int(cpu_count())
        else:
            self.count = int(backend.effective_n_jobs(configured or -1))

    def map(
        self, function: Callable[..., Any], shared: Any, jobs: Sequence[Any], ordered: bool = True
    ) -> Iterator[Any]:
        """`function(shared, job)` for each job. Each result comes as soon as the order allows."""
        if self.count == 1 or not jobs:
            yield from (function(shared, job) for job in jobs)
            return
        # As bytes, it is part of every job. Dask would keep an object on one worker, which may die.
        payload = pickled((function, shared, uuid.uuid4()), self._with_code)
        order = "generator" if ordered else "generator_unordered"
        options = _local_options() if self._is_local else self._options
        parallel = Parallel(self.count, batch_size=1, return_as=order, **options)
        results = parallel(delayed(_work)(__version__, payload, job) for job in jobs)
        try:
            for result in results:  # noqa: UP028 - `yield from` would close it, with a warning
                yield result
        finally:
            with warnings.catch_warnings(action="ignore"):  # that the rest were cancelled
                results.close()


def _work(version: str, payload: bytes, job: Any) -> Any:
    if version != __version__:
        raise ValueError(
            f"a worker has marlpe {__version__}, but the caller has {version}: install the same "
            "version on all machines"
        )
    with _TURN:
        function, shared, _ = _unpickled(payload)
        return function(shared, job)


@lru_cache(maxsize=1)
def _unpickled(payload: bytes) -> Any:
    try:
        return pickle.loads(payload)
    except Exception as error:
        raise pickle.PicklingError(f"a worker cannot load it: {error!r}") from error


def _local_options() -> dict[str, Any]:
    if get_start_method() == "forkserver":  # see startup.py
        return {"initializer": _start_fork, "initargs": (dict(os.environ),)}
    return {"initializer": _start_child, "initargs": (os.getpid(),)}


def _start_child(parent: int) -> None:
    def wait() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)

    if os.getppid() == parent:
        _end_after(wait)


def _start_fork(environment: dict[str, str]) -> None:
    os.environ.clear()  # the user's code may have changed it since the server started
    os.environ.update(environment)
    use_one_thread()
    if caller := multiprocessing.parent_process():
        _end_after(caller.join)


def _end_after(wait_for_caller: Callable[[], None]) -> None:
    """Have this worker stop when its caller is killed, which would otherwise leave it running."""

    def watch() -> None:
        wait_for_caller()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
