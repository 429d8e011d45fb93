"""What all stages work on: a table of messages, and the rows of it that each edge has."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.simd import Simd, next_index
from marlpe.critics.kernels.simd_arrays import WIDTH, aligned_zeros, load, padded, store

Indices = NDArray[np.uint32]  # kernels read unsigned ones faster


class MessageRows(NamedTuple):
    """The shape of arrays that have a message in each row."""

    n_vectors: int
    length: int

    def zeros(self, n_rows: int) -> Floats:
        """(rows, width), with each vector padded."""
        return aligned_zeros((n_rows, self.n_vectors * padded(self.length)))

    def outbox(self, n_rows: int) -> Floats:
        """(vectors, rows, padded length)."""
        return aligned_zeros((self.n_vectors, n_rows, padded(self.length)))

    def vectors(self, rows: Floats) -> Floats:
        """A view of (rows, width) as (vectors, rows, length)."""
        by_row = rows.reshape(len(rows), self.n_vectors, padded(self.length))
        return by_row[..., : self.length].swapaxes(0, 1)

    def columns(self) -> Integers:
        """Where a row has the numbers of its message."""
        starts = padded(self.length) * np.arange(self.n_vectors)
        return np.add.outer(starts, np.arange(self.length)).ravel()


class Edges(NamedTuple):
    """The E links between two agents that start or end in this process, sorted by receiver.

    No message is copied to its edge. An edge has rows of `table`, which holds what each agent
    sends, then what each liar says instead, and then the estimates that compression keeps.
    """

    table: Floats  # (rows, width): a message's vectors end to end, each padded
    senders: Indices  # (E,): the row of the sender's true message
    receivers: Indices  # (E,), and N for one in another process
    told: Indices  # (E,): the row of what the sender says, be it true or not
    carried: Indices  # (E,): the row of what the receiver makes of that
    given: Indices  # (E,): the row of what is given up for it, which keeps the agents' sum


class Heard(NamedTuple):
    """The M messages that count in one round, in the order of their edges."""

    edges: Indices
    weights: Floats
    fates: NDArray[np.int16]  # `LOST`, or how late


@rule
def difference(table: Floats, row: int, other_row: int, j: int) -> Simd:
    """One row less another, from entry j on."""
    return load(table, (row, j), WIDTH) - load(table, (other_row, j), WIDTH)


@rule
def add_row(sums: Floats, row: int, factor: float, terms: Floats, term_row: int) -> None:
    """`sums[row] += factor * terms[term_row]`."""
    j = 0
    while j < sums.shape[1]:
        term = factor * load(terms, (term_row, j), WIDTH)
        store(sums, (row, j), load(sums, (row, j), WIDTH) + term)
        j = next_index(j, WIDTH)


@rule
def set_row(target: Floats, row: int, factor: float, source: Floats, source_row: int) -> None:
    """`target[row] = factor * source[source_row]`."""
    j = 0
    while j < target.shape[1]:
        store(target, (row, j), factor * load(source, (source_row, j), WIDTH))
        j = next_index(j, WIDTH)
