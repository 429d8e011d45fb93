"""Jobs on joblib's active backend: local processes unless the caller has chosen another."""

import multiprocessing
import re
import threading
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any

from joblib import Parallel, cpu_count, delayed
from joblib.parallel import LokyBackend, get_active_backend

from marlpe._core import checks
from marlpe.parallel.dask import ClusterBackend
from marlpe.parallel.local_workers import CallersState, starting_workers
from marlpe.parallel.pickling import pickled, portable_errors, unpickled
from marlpe.versions import __version__

MOST_WORKERS = 1024

# Jobs seed the global generators, so those that share a process must take turns.
_ONE_JOB_AT_A_TIME = threading.RLock()


class Pool:
    """Workers that share nothing with the caller, not even a disk.

    Args:
        workers: 1 runs jobs in this process. `None` takes all that the backend has.
        fresh_code: have local workers run the user's code as it is now, not as they imported it.

    Attributes:
        count: the number of workers.
    """

    def __init__(self, workers: int | None, *, fresh_code: bool = False) -> None:
        backend, configured_count = get_active_backend()
        self._is_local = isinstance(backend, LokyBackend)
        self._sends_code = fresh_code or not self._is_local
        self._code_version = uuid.uuid4() if fresh_code else None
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
        """`function(shared, job)` for each job. Each result comes as soon as the order allows.

        Raises:
            ValueError: if `shared` cannot be copied to the workers.
            OSError: if a worker dies.
        """
        if self.count == 1 or not jobs:
            yield from (function(shared, job) for job in jobs)
            return
        # As bytes, it is part of every job. Dask would keep an object on one worker, which may die.
        # The random id stops a worker from using what it unpickled, and changed, for another call.
        payload = pickled((function, shared, uuid.uuid4()), self._sends_code)
        try:
            with ExitStack() as stack:
                results = self._submit(payload, jobs, ordered, stack)
                for result in results:  # noqa: UP028 - `yield from` would close it, with a warning
                    yield result
        except BrokenExecutor as error:
            exit_codes = re.search(r"\{(.+)\}", str(error))  # as in {SIGSEGV(-11)}
            how = f" with {exit_codes[1]}" if exit_codes else ""
            raise OSError(
                f"a worker died{how}, from a lack of memory or a crash in the environment or the "
                "policy: use fewer workers, or one to see the crash"
            ) from error

    def _submit(
        self, payload: bytes, jobs: Sequence[Any], ordered: bool, stack: ExitStack
    ) -> Iterator[Any]:
        """Start the jobs, and have `stack` cancel those that are left when it closes."""
        return_as = "generator" if ordered else "generator_unordered"
        options = {"n_jobs": self.count, "batch_size": 1, "return_as": return_as} | self._options
        starting: AbstractContextManager[dict[str, object]]
        if self._is_local:
            run = partial(_run_locally, CallersState.now(self._code_version))
            starting = starting_workers()
        else:
            run = partial(_run, __version__)
            starting = nullcontext({})
        with starting as start_options:
            calls = (delayed(run)(payload, job) for job in jobs)
            results: Generator[Any, None, None] = Parallel(**options, **start_options)(calls)
            stack.callback(_cancel, results)
        return results


def _cancel(results: Generator[Any, None, None]) -> None:
    with warnings.catch_warnings(action="ignore"):  # that the rest were cancelled
        results.close()


def _run_locally(state: CallersState, payload: bytes, job: Any) -> Any:
    state.adopt()
    return _run(__version__, payload, job)


def _run(callers_version: str, payload: bytes, job: Any) -> Any:
    if callers_version != __version__:
        raise ValueError(
            f"a worker has marlpe {__version__}, but the caller has {callers_version}: install the "
            "same version on all machines"
        )
    with _ONE_JOB_AT_A_TIME, _allowing_children(), portable_errors():
        function, shared, _ = _unpickled_once(payload)
        return function(shared, job)


_unpickled_once = lru_cache(maxsize=1)(unpickled)


@contextmanager
def _allowing_children() -> Iterator[None]:
    """Let an environment start processes. Dask's workers are daemons, to which that is denied."""
    process = multiprocessing.current_process()
    was_daemon = process.daemon
    process.daemon = False
    try:
        yield
    finally:
        process.daemon = was_daemon
