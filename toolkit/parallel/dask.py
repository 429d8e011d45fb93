"""A Dask cluster as a joblib backend."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any

from joblib import ParallelBackendBase, parallel_config

_SECONDS_TO_CONNECT = 10


class ClusterBackend(ParallelBackendBase):
    """Stands in for joblib's own Dask backend, which waits for ever for a job that Dask gives up.

    Jobs go to the cluster even while it has one worker, or none yet.
    """

    supports_retrieve_callback = True

    def __init__(self, client: Any, **options: Any) -> None:
        options.setdefault("nesting_level", 0)
        super().__init__(**options)
        self.client = client
        self._pending: set[Any] = set()  # Dask cancels a job once nothing refers to it

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs if n_jobs > 0 else max(2, sum(self.client.nthreads().values()))

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[Any]:
        result: Future[Any] = Future()
        result.add_done_callback(callback)
        job = self.client.submit(_call, func, pure=False)
        self._pending.add(job)
        job.add_done_callback(lambda job: self._finish(job, result))
        return result

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        abandoned = list(self._pending)
        self._pending = set()
        for job in abandoned:
            job.release()

    def _finish(self, job: Any, result: Future[Any]) -> None:
        """Pass a Dask job's value or error on to the future that joblib waits for."""
        from distributed import KilledWorker

        if job not in self._pending:  # it was abandoned
            return
        try:
            value = job.result()
        except KilledWorker:
            result.set_exception(
                OSError(
                    "several Dask workers died on one job, from a lack of memory or a crash in the "
                    "environment or the policy: see their logs"
                )
            )
        except CancelledError as error:
            result.set_exception(OSError(f"the Dask scheduler dropped a job: {error}"))
        except Exception as error:
            result.set_exception(error)
        else:
            self._pending.discard(job)
            result.set_result(value)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Make the cluster of the scheduler at `address` joblib's backend."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: install marlpe with the extra [dask]") from None
    if not address.strip():
        raise ValueError("--scheduler is empty: expected an address such as tcp://127.0.0.1:8786")
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {address!r}: {error}") from None
    with client, parallel_config(backend=ClusterBackend(client)):
        yield


def _call(func: Callable[[], Any]) -> Any:
    return func()
