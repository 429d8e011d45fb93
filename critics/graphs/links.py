"""A network's links, and the messages on them, in the form that kernels take."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.critics.graphs.mixing import folded

LOST = -1
"""The fate of a message that does not arrive. Any other fate is how late it is."""


class Links(NamedTuple):
    """The L links that any round may use, sorted by receiver. Each agent has one to itself.

    Agent i hears `senders[starts[i] : starts[i + 1]]`. Kernels read unsigned indices faster.
    """

    starts: NDArray[np.uint64]  # (N + 1,)
    senders: NDArray[np.uint32]  # (L,)
    receivers: Integers  # (L,)
    is_own: Flags  # (L,): from an agent to itself

    @classmethod
    def of(cls, blocks: sparse.csr_array, n_agents: int) -> Self:
        """Those of any of the (N, N) matrices along the diagonal of `blocks`."""
        pattern = folded(abs(blocks), n_agents) + sparse.eye_array(n_agents, format="csr")
        pattern.sort_indices()
        starts = pattern.indptr.astype(np.uint64)
        senders = pattern.indices.astype(np.uint32)
        receivers = np.repeat(np.arange(n_agents), np.diff(pattern.indptr))
        return cls(starts, senders, receivers, senders == receivers)

    def weights_in(self, matrix: sparse.csr_array) -> Floats:
        """The entry of an (N, N) matrix for each link."""
        return matrix[self.receivers, self.senders]

    def pairs(self) -> Integers:
        """For each link between two agents, a number that only the link back shares with it."""
        ends = self.receivers[~self.is_own], self.senders[~self.is_own]
        keys = np.minimum(*ends) * len(self.starts) + np.maximum(*ends)
        return np.unique(keys, return_inverse=True)[1]


class Entries(NamedTuple):
    """The links between two agents in each of G graphs. In gossip, each pair is a graph.

    Graph g has the entries from `starts[g]` to `starts[g + 1]`, in the order of `Links`.
    """

    starts: Integers
    links: NDArray[np.uint32]  # as places among `Links`
    senders: NDArray[np.uint32]
    receivers: NDArray[np.uint32]
    weights: Floats


class Messages(NamedTuple):
    """All that is sent in R rounds in a row. Round r has those from `firsts[r]` to `stops[r]`."""

    firsts: Integers
    stops: Integers
    entries: NDArray[np.uint32]  # for each message, its place among `Entries`
    fates: NDArray[np.int16]  # for each message: `LOST`, or how late

    def of_rounds(self, rounds: slice) -> "Messages":
        return Messages(self.firsts[rounds], self.stops[rounds], self.entries, self.fates)
