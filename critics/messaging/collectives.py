"""Operations in which all MPI ranks take part, made so that none waits for one that has left."""

import atexit
import os
import pickle
import sys
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from marlpe._core.errors import DivergenceError

Answers = list[tuple[Any, Any]]
Polling = Iterator[None]  # an operation that yields whenever it would have to wait

MESSAGE_TAG = 0
_FAREWELL_TAG = 1

_copies: list[Any] = []  # the private copies that are in use
_freeing: list[Polling] = []  # for those that are not, the wait until no rank uses them


def private_copy(comm: Any) -> Any:
    """Our one duplicate of a communicator, so that the user's messages never meet ours."""
    if comm.Get_attr(_private_key()) is None:
        copy = _duplicate(comm)
        comm.Set_attr(_private_key(), copy)
        _copies.append(copy)
    return comm.Get_attr(_private_key())


def all_gather(comm: Any, error: Exception | None, value: Any) -> Answers:
    """Every rank's error and value."""
    answers: Answers = []
    _finish(_gathering(comm, error, value, answers))
    return answers


def all_to_all(comm: Any, parcels: list[bytes], sizes: list[int]) -> list[bytearray]:
    """Give each rank its parcel, and get one of these sizes from each."""
    arrived = list(map(bytearray, sizes))
    requests = [comm.Irecv(parcel, rank, MESSAGE_TAG) for rank, parcel in enumerate(arrived)]
    requests += [comm.Isend(parcel, rank, MESSAGE_TAG) for rank, parcel in enumerate(parcels)]
    wait(requests)
    return arrived


def wait(requests: list[Any]) -> None:
    """MPI's own wait spins. With more ranks than cores, that starves the rank being waited for."""
    while not MPI.Request.Testall(requests):
        _give_way()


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


@cache
def _private_key() -> int:
    """The attribute that holds a communicator's copy. From now on, leaving is announced."""
    atexit.register(_leave)
    # MPI.Finalize starts by deleting the attributes of COMM_SELF.
    on_finalize = MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave())
    MPI.COMM_SELF.Set_attr(on_finalize, True)
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, copy: _free(copy))


def _duplicate(comm: Any) -> Any:
    """`comm.Dup()`. A rank that has left knows nothing of `comm`, so look out for its farewell."""
    members = [(known, _ranks_in(known, comm)) for known in _copies]
    copy, request = comm.Idup()
    while not request.Test():
        for known, ranks in members:
            for rank, known_as in ranks.items():
                if known.Iprobe(known_as, _FAREWELL_TAG):
                    raise _has_ended(rank)
        _give_way()
    return copy


def _ranks_in(other: Any, comm: Any) -> dict[int, int]:
    """For each rank of `comm` that is also one of `other`, its number there."""
    ours = comm.Get_group()
    theirs = other.Get_group()
    numbers = MPI.Group.Translate_ranks(ours, list(range(comm.size)), theirs)
    ours.Free()
    theirs.Free()
    return {rank: number for rank, number in enumerate(numbers) if number != MPI.UNDEFINED}


def _free(copy: Any) -> None:
    """The user frees the original. That must not block, so later calls complete it."""
    if copy not in _copies:  # MPI is ending
        return
    _copies.remove(copy)
    _freeing.append(_leaving(copy, is_ending=False))
    _freeing[:] = [each for each in _freeing if next(each, "done") != "done"]


def _leave() -> None:
    """At exit, answer with an error any rank that still makes calls, on all copies at once."""
    operations = [*_freeing, *(_leaving(copy, is_ending=True) for copy in _copies)]
    _freeing.clear()
    _copies.clear()
    if not hasattr(sys, "last_value"):  # after an uncaught error, the others are aborted
        _finish(*operations)


def _leaving(comm: Any, is_ending: bool) -> Polling:
    """Ranks that still make calls get an error, until all leave. Then the copy is freed."""
    others = [rank for rank in range(comm.size) if rank != comm.rank]
    farewells = [comm.Isend(b"", rank, _FAREWELL_TAG) for rank in others if is_ending]
    state = "ending" if is_ending else "freeing"
    answers: Answers = [(None, None)]
    while not all(error and their_state for error, their_state in answers):
        yield from _gathering(comm, _has_ended(comm.rank), state, answers)
    ending = [rank for rank in others if answers[rank][1] == "ending"]
    farewells += [comm.Irecv(bytearray(), rank, _FAREWELL_TAG) for rank in ending]
    yield from _waiting(farewells)
    comm.Free()


def _has_ended(rank: int) -> RuntimeError:
    return RuntimeError(
        f"rank {rank} has ended without making this call: all ranks must make the same calls on a "
        "network or critic, `save` included"
    )


def _gathering(comm: Any, error: Exception | None, value: Any, answers: Answers) -> Polling:
    """Fill `answers`. mpi4py's `allgather` has no form that does not block."""
    mine = pickle.dumps((error, value))
    size = np.array([len(mine)], dtype=np.int64)
    sizes = np.zeros(comm.size, dtype=np.int64)
    yield from _waiting([comm.Iallgather(size, sizes)])
    everyones = np.empty(sizes.sum(), dtype=np.uint8)
    yield from _waiting([comm.Iallgatherv(np.frombuffer(mine, np.uint8), (everyones, sizes))])
    answers[:] = [pickle.loads(part.data) for part in np.split(everyones, sizes.cumsum()[:-1])]


def _waiting(requests: list[Any]) -> Polling:
    while not MPI.Request.Testall(requests):
        yield


def _finish(*operations: Polling) -> None:
    for _ in zip_longest(*operations):
        _give_way()


def _give_way() -> None:
    if sys.platform != "win32":
        os.sched_yield()
