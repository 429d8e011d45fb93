"""Jobs on joblib's active backend: local processes unless the caller has chosen another."""

import pickle
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import lru_cache
from typing import Any

from joblib import Parallel, cpu_count, delayed
from joblib.parallel import LokyBackend, get_active_backend

from marlpe._core import checks
from marlpe.parallel.dask import ClusterBackend
from marlpe.parallel.local_workers import starting_workers, use_callers_path
from marlpe.parallel.user_code import pickled
from marlpe.versions import __version__

MOST_WORKERS = 1024

# Jobs seed the global generators, so those that share a process must take turns.
_ONE_JOB_AT_A_TIME = threading.RLock()


class Pool:
    """Workers that share nothing with the caller, not even a disk.

    Args:
        workers: 1 runs jobs in this process. `None` takes all that the backend has.
        fresh_code: send the user's code even to local workers, which may hold an older import.
        preload: the module that a local worker imports before the user's files can stand in for
            libraries. By default that of the job's function.

    Attributes:
        count: the number of workers.
    """

    def __init__(
        self, workers: int | None, *, fresh_code: bool = False, preload: str | None = None
    ) -> None:
        backend, configured_count = get_active_backend()
        self._is_local = isinstance(backend, LokyBackend)
        self._sends_code = fresh_code or not self._is_local
        self._preload = preload
        self._options: dict[str, Any] = {}
        if hasattr(backend, "client"):  # Dask
            backend = ClusterBackend(backend.client)
            self._options["backend"] = backend

        if workers is not None:
            self.count = checks.integer("workers", workers, 1, MOST_WORKERS)
        elif self._is_local and configured_count is None:
            self.count = int(cpu_count())
        else:
            self.count = int(backend.effective_n_jobs(configured_count or -1))

    def map(
        self, function: Callable[..., Any], shared: Any, jobs: Sequence[Any], ordered: bool = True
    ) -> Iterator[Any]:
        """`function(shared, job)` for each job. Each result comes as soon as the order allows."""
        if self.count == 1 or not jobs:
            yield from (function(shared, job) for job in jobs)
            return
        results = self._submit(function, shared, jobs, ordered)
        try:
            for result in results:  # noqa: UP028 - `yield from` would close it, with a warning
                yield result
        finally:
            with warnings.catch_warnings(action="ignore"):  # that the rest were cancelled
                results.close()

    def _submit(
        self, function: Callable[..., Any], shared: Any, jobs: Sequence[Any], ordered: bool
    ) -> Generator[Any, None, None]:
        # As bytes, it is part of every job. Dask would keep an object on one worker, which may die.
        # The random id stops a worker from using what it unpickled, and changed, for another call.
        payload = pickled((function, shared, uuid.uuid4()), self._sends_code)
        return_as = "generator" if ordered else "generator_unordered"
        options = {"n_jobs": self.count, "batch_size": 1, "return_as": return_as} | self._options
        if not self._is_local:
            return Parallel(**options)(delayed(_run)(__version__, payload, job) for job in jobs)
        path = list(sys.path)
        module = self._preload or function.__module__
        calls = (delayed(_run_locally)(path, module, payload, job) for job in jobs)
        with starting_workers() as start_options:
            return Parallel(**options, **start_options)(calls)


def _run_locally(path: list[str], module: str, payload: bytes, job: Any) -> Any:
    use_callers_path(path, after_importing=module)
    return _run(__version__, payload, job)


def _run(callers_version: str, payload: bytes, job: Any) -> Any:
    if callers_version != __version__:
        raise ValueError(
            f"a worker has marlpe {__version__}, but the caller has {callers_version}: install the "
            "same version on all machines"
        )
    with _ONE_JOB_AT_A_TIME:
        function, shared, _ = _unpickled(payload)
        return function(shared, job)


@lru_cache(maxsize=1)
def _unpickled(payload: bytes) -> Any:
    try:
        return pickle.loads(payload)
    except Exception as error:
        raise pickle.PicklingError(f"a worker cannot load it: {error!r}") from error
