"""Agents spread over MPI ranks, in blocks. Messages go only to ranks that hold neighbours.

No rank may wait for one that has failed. So ranks meet in just two ways. One is `share`, which a
failed rank answers with its error, even as it exits. The other is the rounds announced by `begin`,
which a failed rank sees out with messages of zeros.
"""

import atexit
import ctypes
import math
import os
import pickle
import sys
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from marlpe._core.arrays import Floats
from marlpe._core.errors import DivergenceError
from marlpe._core.storage import storable_label
from marlpe.critics.graphs.rounds import Links, Rounds
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.placement import Placement

_FETCH = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_size_t)
_PRIVATE = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, private: private.Free())


class Ranks(Placement):
    """One rank's part of a network. Its stacks of messages end with rows for its ghosts."""

    def __init__(self, comm: Any, topology: Topology, labels: tuple[Hashable, ...]) -> None:
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise ValueError(
                f"comm must be a communicator such as MPI.COMM_WORLD, got {comm!r:.80}"
            )
        _abort_on_uncaught_errors()
        if comm.size > len(labels):
            raise ValueError(f"{comm.size} ranks need an agent each, but there are {len(labels)}")
        if comm.Get_attr(_PRIVATE) is None:  # so that the user's messages never meet ours
            comm.Set_attr(_PRIVATE, comm.Dup())
            atexit.register(_take_leave, comm.Get_attr(_PRIVATE))
        self.comm, self.is_first = comm, comm.rank == 0
        self._comm: Any = comm.Get_attr(_PRIVATE)
        self._n_owed, self._shape = 0, (0, 0, 0)
        self._fetch = _FETCH(self._fetch_into)
        self._interruption: BaseException | None = None
        self._is_settled = False  # whether all ranks know of the error that is being raised
        rounds = topology.reliable_rounds
        self.require_same(
            agents=zlib.crc32(repr(list(map(storable_label, labels))).encode()),
            links=zlib.crc32(rounds.starts.tobytes() + rounds.senders.tobytes()),
            weights=[zlib.crc32(each.data.tobytes()) for each in topology.matrices],
            faults=topology.chance,
        )
        self._find_neighbours(rounds, comm.rank, comm.size)

    def _find_neighbours(self, rounds: Rounds, here: int, n_ranks: int) -> None:
        """Which rows go to which rank in a round, and which rows are filled from which."""
        sizes = list(map(len, np.array_split(rounds.starts[1:], n_ranks)))
        rank_of, first = np.repeat(np.arange(n_ranks), sizes), sum(sizes[:here])
        self._n_here, self.agents = sizes[here], slice(first, first + sizes[here])
        starts = rounds.starts[first : self.agents.stop + 1]
        self._starts, self.links = starts - starts[0], slice(int(starts[0]), int(starts[-1]))

        senders = rounds.senders[self.links].astype(int)
        is_here = rank_of[senders] == here
        ghosts = np.unique(senders[~is_here])
        rows = np.where(is_here, senders - first, self._n_here + np.searchsorted(ghosts, senders))
        self._senders, self.n_ghosts = rows.astype(np.uint32), len(ghosts)
        ends = self._n_here + np.searchsorted(rank_of[ghosts], np.arange(n_ranks + 1))
        self._sources = {int(r): slice(ends[r], ends[r + 1]) for r in np.unique(rank_of[ghosts])}
        leaves = (rank_of[rounds.senders] == here) & (rank_of[rounds.receivers] != here)
        told, teller = rank_of[rounds.receivers[leaves]], rounds.senders[leaves].astype(int) - first
        self._targets = {int(rank): np.unique(teller[told == rank]) for rank in np.unique(told)}

    @contextmanager
    def together(self) -> Iterator[None]:
        self._is_settled = False
        try:
            yield
        except Exception as error:
            if self._interruption is not None:
                raise self._interruption from None
            if not self._is_settled:
                while self._n_owed:
                    self._swap(np.zeros(self._shape))
                self._is_settled = True
                _all_say(self._comm, (_portable(error, self._comm.rank), None))
            raise
        self.share(None)

    def share(self, value: Any) -> list[Any]:
        errors, values = zip(*_all_say(self._comm, (None, value)), strict=True)
        if any(errors):
            self._is_settled = True
            raise next(filter(None, errors))
        return list(values)

    def gather(self, array: Floats, axis: int = 0) -> Floats:
        return np.concatenate(self.share(array), axis)

    def require_same(self, **facts: Any) -> None:
        first, *others = self.share(facts)
        for rank, theirs in enumerate(others, start=1):
            if theirs != first:
                self._is_settled = True
                alike = (
                    isinstance(theirs, dict)
                    and isinstance(first, dict)
                    and theirs.keys() == first.keys()
                )
                what = next(k for k in first if first[k] != theirs[k]) if alike else "calls"
                raise ValueError(
                    f"ranks 0 and {rank} differ in their {what.replace('_', ' ')}: all ranks must "
                    "build the same network and critic, and make the same calls on the same steps"
                )

    def begin(self, n_rounds: int, n_vectors: int, width: int) -> None:
        self.require_same(rounds=n_rounds, message_sizes=(n_vectors, width))
        self._n_owed, self._shape = n_rounds, (n_vectors, self._n_here + self.n_ghosts, width)

    def local(self, links: Links) -> Links:
        weights, lost = links.weights[:, self.links].copy(), links.lost[:, self.links].copy()
        address = ctypes.cast(self._fetch, ctypes.c_void_p).value or 0
        return Links(self._starts, self._senders, weights, lost, self.n_ghosts, address)

    def __deepcopy__(self, memo: Any) -> "Ranks":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a network on MPI ranks cannot be pickled: use critic.save")

    def _fetch_into(self, address: int) -> int:
        """What compiled code calls in each round, with the place of its stack of messages."""
        try:
            numbers = (ctypes.c_double * math.prod(self._shape)).from_address(address)
            self._swap(np.frombuffer(memoryview(numbers)).reshape(self._shape))
        except BaseException as error:  # such as Ctrl-C, which cannot pass through compiled code
            self._interruption = error
            return 0
        return 1

    def _swap(self, stack: Floats) -> None:
        requests = []
        for vectors in stack:
            sources, targets = self._sources.items(), self._targets.items()
            requests += [self._comm.Irecv(vectors[rows], rank) for rank, rows in sources]
            requests += [self._comm.Isend(vectors.take(rows, 0), rank) for rank, rows in targets]
        _wait(*requests)
        self._n_owed -= 1


def _all_say(comm: Any, value: Any) -> list[Any]:
    """mpi4py's `allgather`, which has no form that `_wait` could take."""
    mine, sizes = pickle.dumps(value), np.zeros(comm.size, dtype=np.int64)
    size = np.array([len(mine)], dtype=np.int64)
    _wait(comm.Iallgather(size, sizes))
    everyone = np.empty(sizes.sum(), dtype=np.uint8)
    _wait(comm.Iallgatherv(np.frombuffer(mine, np.uint8), (everyone, sizes)))
    return [pickle.loads(part.data) for part in np.split(everyone, sizes.cumsum()[:-1])]


def _take_leave(comm: Any) -> None:
    """At exit, answer with an error any rank that still makes calls, until all are leaving."""
    if MPI.Is_finalized() or comm == MPI.COMM_NULL or hasattr(sys, "last_value"):
        return  # after an uncaught error, the others are aborted
    error = RuntimeError(
        f"rank {comm.rank} has ended without making this call: all ranks must make the same calls "
        "on a network or critic, `save` included"
    )
    while not all(theirs and is_leaving for theirs, is_leaving in _all_say(comm, (error, True))):
        pass


def _wait(*requests: Any) -> None:
    """MPI's own wait spins. With more ranks than cores, that starves the rank being waited for."""
    while not MPI.Request.Testall(requests):
        if sys.platform != "win32":
            os.sched_yield()


def _portable(error: Exception, rank: int) -> Exception:
    """The error as the other ranks raise it. A user's own class might not reach them."""
    for kind in (DivergenceError, ValueError, OSError):
        if isinstance(error, kind):
            return kind(f"on rank {rank}: {error}")
    return RuntimeError(f"on rank {rank}: {type(error).__name__}: {error}")


@cache
def _abort_on_uncaught_errors() -> None:
    """Or a rank that dies in the user's code would wait at exit for ranks that wait for it."""
    report = sys.excepthook

    def report_and_abort(*error: Any) -> None:
        report(*error)
        set_abort_status(1)

    sys.excepthook = report_and_abort
