"""Agents spread over MPI ranks, in blocks. Messages go only to ranks that hold neighbours.

No rank may wait for one that has failed. So ranks meet in just two ways. One is `share`, which a
failed rank answers with its error, even as it exits. The other is the rounds that they have
announced, which a failed rank sees out with messages of zeros.
"""

import pickle
import zlib
from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from marlpe._core.arrays import Floats, Integers
from marlpe._core.storage import storable_label
from marlpe.critics.graphs.links import Links
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging import collectives
from marlpe.critics.messaging.placement import Placement
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.schedules import is_built_in


class Ranks(Placement):
    """One rank's part of a network."""

    name = "this rank"
    has_all_agents = False

    def __init__(self, comm: Any, topology: Topology, labels: tuple[Hashable, ...]) -> None:
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise ValueError(
                f"comm must be a communicator such as MPI.COMM_WORLD, got {comm!r:.80}"
            )
        collectives.abort_on_uncaught_errors()
        if comm.size > len(labels):
            raise ValueError(f"{comm.size} ranks need an agent each, but there are {len(labels)}")
        self.comm = comm
        self.is_first = comm.rank == 0
        self._comm = collectives.private_copy(comm)
        self._rounds_owed = 0
        self._width = 0  # of the messages in those rounds
        self._all_know = False  # of the error that is being raised

        links = topology.links
        self._require_same(
            agents=zlib.crc32(repr(list(map(storable_label, labels))).encode()),
            links=zlib.crc32(links.starts.tobytes() + links.senders.tobytes()),
            weights=[zlib.crc32(matrix.data.tobytes()) for matrix in topology.matrices],
            faults=topology.conditions.without_code(),
        )
        blocks = np.array_split(np.arange(len(labels)), comm.size)
        self._find_neighbours(links, np.repeat(np.arange(comm.size), list(map(len, blocks))))

    def _find_neighbours(self, links: Links, rank_of: Integers) -> None:
        """Work out which rows go to which rank in a round, and which are filled from which."""
        here = self.comm.rank
        first, stop = np.searchsorted(rank_of, [here, here + 1]).tolist()
        self._n_here = stop - first
        self.agents = slice(first, stop)

        senders = links.senders[int(links.starts[first]) : int(links.starts[stop])]
        remote = np.unique(senders[rank_of[senders] != here])
        self._rows = np.full(len(rank_of), -1)
        self._rows[self.agents] = np.arange(self._n_here)
        self._rows[remote] = self._n_here + np.arange(len(remote))
        self._n_remote = len(remote)
        ends = self._n_here + np.searchsorted(rank_of[remote], np.arange(self.comm.size + 1))
        sources = np.unique(rank_of[remote]).tolist()
        self._rows_from = {rank: slice(ends[rank], ends[rank + 1]) for rank in sources}

        leaves = (rank_of[links.senders] == here) & (rank_of[links.receivers] != here)
        targets = rank_of[links.receivers[leaves]]
        leaving_rows = links.senders[leaves].astype(int) - first
        self._rows_to = {
            rank: np.unique(leaving_rows[targets == rank]) for rank in np.unique(targets).tolist()
        }

    def rows(self, topology: Topology) -> Integers:
        return self._rows

    def announce(self, n_rounds: int, width: int) -> None:
        self._require_same(rounds=n_rounds, message_sizes=width)
        self._rounds_owed = n_rounds
        self._width = width

    def with_neighbours(self, sent: Floats) -> Floats:
        rows = np.empty((self._n_here + self._n_remote, sent.shape[1]))
        comm = self._comm
        tag = collectives.MESSAGE_TAG
        requests = [comm.Irecv(rows[theirs], rank, tag) for rank, theirs in self._rows_from.items()]
        requests += [
            comm.Isend(sent.take(ours, 0), rank, tag) for rank, ours in self._rows_to.items()
        ]
        rows[: self._n_here] = sent
        collectives.wait(requests)
        self._rounds_owed -= 1
        return rows

    def share(self, value: Any) -> list[Any]:
        answers = collectives.all_gather(self._comm, None, value)
        for error, _ in answers:
            if error:
                self._all_know = True
                raise error
        return [value for _, value in answers]

    def swap(self, parcels: list[Any]) -> list[Any]:
        pickled = list(map(pickle.dumps, parcels))
        sizes = self.share(list(map(len, pickled)))  # so a rank that has failed is found first
        expected = [theirs[self.comm.rank] for theirs in sizes]
        return list(map(pickle.loads, collectives.all_to_all(self._comm, pickled, expected)))

    def begin_call(self, **facts: Any) -> None:
        self._all_know = False
        self._require_same(**_comparable(facts))

    def end_call(self, error: BaseException | None) -> None:
        if error is None:
            self.share(None)
        elif isinstance(error, Exception) and not self._all_know:
            while self._rounds_owed:
                self.with_neighbours(np.zeros((self._n_here, self._width)))
            self._all_know = True
            theirs = collectives.for_other_ranks(error, self.comm.rank)
            collectives.all_gather(self._comm, theirs, None)

    def require_same_samples(self, samples: Samples, view: str) -> None:
        common = {"ratios": samples.ratios[..., 0]}
        if view == "shared":
            common = samples._asdict() | common
            del common["rewards"]
        checksums = {name: _checksum(array) for name, array in common.items()}
        self._require_same(numbers_of_steps=len(samples.rewards), **checksums)

    def require_one_process(self, what: str) -> None:
        raise ValueError(f"{what} runs all agents in one process: leave comm out of the network")

    def __deepcopy__(self, memo: Any) -> "Ranks":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a network on MPI ranks cannot be pickled: use critic.save")

    def _require_same(self, **facts: Any) -> None:
        first, *others = self.share(facts)
        for rank, theirs in enumerate(others, start=1):
            if theirs != first:
                self._all_know = True
                raise ValueError(
                    f"ranks 0 and {rank} differ in their {_difference(first, theirs)}: all ranks "
                    "must build the same network and critic, and make the same calls on the same "
                    "steps"
                )


def _difference(ours: Any, theirs: Any) -> str:
    """The name of the first fact that differs. A rank in another call shares other things."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        return next(name for name in ours if ours[name] != theirs[name]).replace("_", " ")
    return "calls"


def _checksum(array: Any) -> int:
    """The same for any dtype, and for flags that are all false as for none."""
    return zlib.crc32(np.ascontiguousarray(array, float).data) if array.any() else 0


def _comparable(fact: Any) -> Any:
    """What stands for a fact between ranks. A user's functions cannot be compared."""
    if isinstance(fact, dict):
        return {name: _comparable(each) for name, each in fact.items()}
    if isinstance(fact, np.ndarray):
        return zlib.crc32(pickle.dumps(fact.tolist()))
    return fact if is_built_in(fact) or np.isscalar(fact) else None
