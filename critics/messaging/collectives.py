"""Operations in which all MPI ranks take part, made so that none waits for one that has left."""

import atexit
import os
import pickle
import sys
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from marlpe._core.errors import DivergenceError

_PRIVATE = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, private: private.Free())


def private_copy(comm: Any) -> Any:
    """Our one duplicate of a communicator, so that the user's messages never meet ours."""
    if comm.Get_attr(_PRIVATE) is None:
        comm.Set_attr(_PRIVATE, comm.Dup())
        atexit.register(_answer_until_all_leave, comm.Get_attr(_PRIVATE))
    return comm.Get_attr(_PRIVATE)


def all_gather(comm: Any, error: Exception | None, value: Any) -> list[tuple[Any, Any]]:
    """Every rank's error and value. mpi4py's `allgather` has no form that `wait` could take."""
    mine = pickle.dumps((error, value))
    size = np.array([len(mine)], dtype=np.int64)
    sizes = np.zeros(comm.size, dtype=np.int64)
    wait([comm.Iallgather(size, sizes)])
    everyones = np.empty(sizes.sum(), dtype=np.uint8)
    wait([comm.Iallgatherv(np.frombuffer(mine, np.uint8), (everyones, sizes))])
    return [pickle.loads(part.data) for part in np.split(everyones, sizes.cumsum()[:-1])]


def wait(requests: list[Any]) -> None:
    """MPI's own wait spins. With more ranks than cores, that starves the rank being waited for."""
    while not MPI.Request.Testall(requests):
        if sys.platform != "win32":
            os.sched_yield()


def for_other_ranks(error: Exception, rank: int) -> Exception:
    """The error as the other ranks raise it. A user's own class might not reach them."""
    for kind in (DivergenceError, ValueError, OSError):
        if isinstance(error, kind):
            return kind(f"on rank {rank}: {error}")
    return RuntimeError(f"on rank {rank}: {type(error).__name__}: {error}")


@cache
def abort_on_uncaught_errors() -> None:
    """Or a rank that dies in the user's code would wait at exit for ranks that wait for it."""
    report = sys.excepthook

    def report_and_abort(*error: Any) -> None:
        report(*error)
        set_abort_status(1)

    sys.excepthook = report_and_abort


def _answer_until_all_leave(comm: Any) -> None:
    """At exit, answer with an error any rank that still makes calls."""
    if MPI.Is_finalized() or comm == MPI.COMM_NULL or hasattr(sys, "last_value"):
        return  # after an uncaught error, the others are aborted
    farewell = RuntimeError(
        f"rank {comm.rank} has ended without making this call: all ranks must make the same calls "
        "on a network or critic, `save` included"
    )
    while not all(error and is_leaving for error, is_leaving in all_gather(comm, farewell, True)):
        pass
