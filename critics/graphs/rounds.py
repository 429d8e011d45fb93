"""What each round of a network is like: which links are up, with what weights, and what is lost.

Round k is drawn from the seed and k alone, so it is the same however rounds are grouped.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.compiling import kernel
from marlpe.critics.graphs.mixing import ROWS, laplacian_of, links_of, wrong_sum

Weighting = Literal["mix", "push", "laplacian"]
"""How agents weigh what they hear: rows that sum to 1, columns that do, or rows that sum to 0."""

Bytes = NDArray[np.uint8]

_AT_ONCE = 2**17  # link weights, over all the rounds of one draw


class Conditions(NamedTuple):
    """All that is random about a network."""

    shuffle_seed: int | None = None  # each round takes one of the matrices at random
    gossip_seed: int | None = None  # each round has one random pair
    link_failure: float = 0.0
    message_loss: float = 0.0
    fault_seed: int = 0


class Links(NamedTuple):
    """R rounds as kernels take them. Unsigned indices spare the test for negative ones.

    Agent i hears `senders[starts[i] : starts[i + 1]]`, itself included.
    """

    starts: NDArray[np.uint64]
    senders: NDArray[np.uint32]
    weights: Floats  # (R, links). R is 1 if all rounds are alike.
    lost: Flags  # (R, links), or empty if nothing is
    n_ghosts: int = 0  # senders on other MPI ranks, whose rows follow those of the agents here
    fetch: int = 0  # the address of a function that fills those rows, or 0


NO_LINKS = Links(
    np.zeros(1, np.uint64), np.zeros(0, np.uint32), np.zeros((1, 0)), np.zeros((0, 0), bool)
)


class Rounds:
    """The rounds of a network whose agents mix with each of `matrices` in turn.

    Attributes:
        are_alike: whether every round is the same.
        most: how many rounds to draw at a time.
    """

    def __init__(
        self, matrices: Sequence[sparse.csr_array], chance: Conditions, use: Weighting
    ) -> None:
        n = matrices[0].shape[0]
        pattern = sparse.csr_array(sum(map(links_of, matrices)) + sparse.eye_array(n))
        pattern.sort_indices()
        self.chance, self.use = chance, use
        self.starts = pattern.indptr.astype(np.uint64)
        self.senders = pattern.indices.astype(np.uint32)
        self.receivers = np.repeat(np.arange(n), np.diff(pattern.indptr))
        self.is_own = self.receivers == self.senders
        self.are_alike = len(matrices) == 1 and not (
            chance.gossip_seed is not None or chance.link_failure or chance.message_loss
        )
        self.most = max(1, _AT_ONCE // pattern.nnz)
        self._few = max(1, self.most // 8)  # fewer are not worth starting the generators for

        between = np.flatnonzero(~self.is_own)
        ends = np.sort([self.receivers, self.senders], axis=0)[:, between]
        pairs, pair = np.unique(ends[0] * n + ends[1], return_inverse=True)
        self._n_pairs = len(pairs)
        entries = (_for_use(matrix, use)[self.receivers, pattern.indices] for matrix in matrices)
        if chance.gossip_seed is None:
            tables = sparse.vstack([sparse.csr_array(row[None, between]) for row in entries], "csr")
        else:  # as if each pair had a matrix
            share = -1 if use == "laplacian" else 0.5
            tables = share * sparse.eye_array(len(pairs), format="csr")[pair].T.tocsr()
        self._tables = tables
        # What a silent link would have carried stays with the sender, or the hearer fills the gap.
        keepers = np.flatnonzero(self.is_own)[self.senders if use == "push" else self.receivers]
        places = np.column_stack([between, keepers[between], pair, np.arange(len(between))])
        self._places = places[tables.indices].astype(np.uint32)
        self._ahead = 0, NO_LINKS, np.zeros(0, np.int64)
        if self.are_alike:
            weights = _for_use(matrices[0], use)[self.receivers, pattern.indices][None]
            self._alike = self._links(weights, NO_LINKS.lost), np.array([tables.nnz])

    def draw(self, first: int, count: int) -> tuple[Links, Integers]:
        """`count` rounds from the round `first`, and the number of messages in each."""
        if self.are_alike:
            return self._alike
        if count > self._few:
            return self._draw(first, count)
        start, links, messages = self._ahead
        if not start <= first <= start + len(messages) - count or links is NO_LINKS:
            start, links, messages = self._ahead = first, *self._draw(first, self._few)
        rows = slice(first - start, first - start + count)
        return self._links(links.weights[rows], links.lost[rows]), messages[rows]

    def each(self, first: int) -> Iterator[tuple[Links, int, int]]:
        """Every round from `first` on: links that hold it, its place in them, and its messages."""
        count = 1
        while True:
            links, messages = self.draw(first, count)
            yield from ((links, turn, n) for turn, n in enumerate(messages.tolist()))
            first, count = first + len(messages), min(8 * count, self.most)

    @cached_property
    def presence(self) -> Floats:
        """For each link between two agents, the share of rounds that have it, faults aside."""
        return (self._tables != 0).mean(axis=0)

    @property
    def least_activity(self) -> float:
        """The fewest messages that any agent can expect to hear in a round."""
        arrival = (1 - self.chance.link_failure) * (1 - self.chance.message_loss)
        expected = np.bincount(self.receivers[~self.is_own], self.presence)
        return float(arrival * expected[expected > 0].min(initial=1 / arrival))

    def _links(self, weights: Floats, lost: Flags) -> Links:
        return Links(self.starts, self.senders, weights, lost)

    def _draw(self, first: int, count: int) -> tuple[Links, Integers]:
        chance, (n_tables, n_between) = self.chance, self._tables.shape
        turns = np.arange(first, first + count) % n_tables
        for stream, seed in enumerate([chance.shuffle_seed, chance.gossip_seed]):
            if seed is not None:
                turns = (n_tables * _uniform(seed, stream, first, count, 1)[:, 0]).astype(np.int64)
        up = _spared(chance.link_failure, chance.fault_seed, 2, first, count, self._n_pairs)
        kept = _spared(chance.message_loss, chance.fault_seed, 3, first, count, n_between)
        weights, lost = np.empty((count, len(self.senders))), NO_LINKS.lost
        weights[:] = self.is_own * (self.use != "laplacian")
        if chance.message_loss and self.use == "push":
            lost = np.tile(~self.is_own, (count, 1))
        starts, shares = self._tables.indptr.astype(np.uint64), self._tables.data
        messages = _weigh(turns, starts, shares, self._places, up, kept, weights, lost)
        return self._links(weights, lost), messages


@kernel
def _weigh(
    turns: Integers,  # each round's table
    starts: NDArray[np.uint64],  # of each table's entries
    shares: Floats,  # each entry's weight
    places: NDArray[np.uint32],  # its link, its keeper's own, and its columns in the next two
    up: Bytes,  # (R, pairs), or empty if no link fails
    kept: Bytes,  # (R, links between agents), or empty if no message is lost
    weights: Floats,
    lost: Flags,
) -> Integers:
    """Open the links of rounds in which all are silent so far, and count each round's messages."""
    messages = np.empty(len(turns), np.int64)
    for r in range(len(turns)):
        sent = 0
        for k in range(starts[turns[r]], starts[turns[r] + 1]):
            # Arithmetic, because the processor would guess every other branch wrongly.
            arrives = is_up = up[r, places[k, 2]] if len(up) else 1
            if len(kept):
                arrives = is_up & kept[r, places[k, 3]]
            if len(lost):  # a pusher cannot tell, and a running sum makes up for it
                lost[r, places[k, 0]], arrives = not arrives, is_up
            weights[r, places[k, 0]] = share = shares[k] * arrives
            weights[r, places[k, 1]] -= share
            sent += is_up
        messages[r] = sent
    return messages


def _for_use(matrix: sparse.csr_array, use: Weighting) -> sparse.csr_array:
    if use == "laplacian":
        return laplacian_of(matrix)
    if use == "mix" and wrong_sum(matrix, ROWS):
        return sparse.csr_array(matrix / matrix.sum(ROWS)[:, None])
    return matrix


def _uniform(seed: int, stream: int, first: int, count: int, width: int) -> Floats:
    """Rows `first` to `first + count` of an endless table of uniform numbers."""
    bits = np.random.PCG64([seed, stream]).advance(first * width)
    return np.random.Generator(bits).random((count, width))


def _spared(risk: float, seed: int, stream: int, first: int, count: int, width: int) -> Bytes:
    """1 where a fault of that `risk` does not strike, or nothing if there is no risk."""
    spared = _uniform(seed, stream, first, count, width) >= risk if risk else NO_LINKS.lost
    return spared.view(np.uint8)
