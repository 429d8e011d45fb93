"""Mixing matrices: the one for a graph, and what a given one does."""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from marlpe._core.arrays import Floats, Integers, as_finite

SUM_TOLERANCE = 1e-6  # weights in float32 pass; 0.33 for a third does not
ROWS, COLUMNS = 1, 0  # the axes along which they are summed


def graph_weights(graph: nx.Graph, agents: Sequence[Hashable]) -> sparse.csr_array:
    """Weights that each agent can find from degrees alone. An edge u -> v lets v hear u."""
    # networkx's own conversion to a matrix takes several times as long.
    place_of = {agent: place for place, agent in enumerate(agents)}
    hearers_of = dict(graph.adjacency())
    hearers = [hearers_of[agent] for agent in agents]
    senders = np.repeat(np.arange(len(agents)), list(map(len, hearers)))
    receivers = np.fromiter(map(place_of.__getitem__, chain.from_iterable(hearers)), np.int64)
    return _weights_from_degrees(senders, receivers, len(agents))


def reweighted(matrix: sparse.csr_array) -> sparse.csr_array:
    """`graph_weights` for the links of a matrix."""
    receivers, senders = matrix.nonzero()
    return _weights_from_degrees(senders.astype(int), receivers.astype(int), matrix.shape[0])


def placed(matrix: sparse.csr_array, places: Integers, n_agents: int) -> sparse.csr_array:
    """The matrix with its agents at these places among so many, of whom the rest are alone."""
    entries = matrix.tocoo()
    alone = np.setdiff1d(np.arange(n_agents), places, assume_unique=True)
    rows, columns = np.append(places[entries.row], alone), np.append(places[entries.col], alone)
    return _matrix_of(np.append(entries.data, np.ones(len(alone))), rows, columns, n_agents)


def _weights_from_degrees(senders: Integers, receivers: Integers, n: int) -> sparse.csr_array:
    keys = np.sort((receivers * n + senders)[receivers != senders])
    receivers, senders = np.divmod(keys, n)
    n_heard, n_told = np.bincount(receivers, minlength=n), np.bincount(senders, minlength=n)
    work_both_ways = np.array_equal(keys, np.sort(senders * n + receivers))
    if work_both_ways:
        weights = 1 / (1 + np.maximum(n_heard[receivers], n_heard[senders]))
    elif np.array_equal(n_heard, n_told):  # one weight for all links balances rows and columns
        weights = np.full(len(keys), 1 / (1 + n_told.max()))
    else:
        weights = 1 / (1 + n_told[senders])
    # Each agent gives itself what its row leaves of 1, or with one-way links its column.
    own_weights = 1 - np.bincount(receivers if work_both_ways else senders, weights, minlength=n)
    rows = np.append(receivers, np.arange(n))
    columns = np.append(senders, np.arange(n))
    return _matrix_of(np.append(weights, own_weights), rows, columns, n)


def _matrix_of(weights: Floats, rows: Integers, columns: Integers, n: int) -> sparse.csr_array:
    """From entries at distinct places. SciPy's checks would cost a small graph far more."""
    order = np.argsort(rows * n + columns, kind="stable")
    starts = np.append(0, np.bincount(rows, minlength=n).cumsum())
    return sparse.csr_array((weights[order], columns[order], starts), shape=(n, n))


def checked_weights(weights: Any) -> sparse.csr_array:
    """A copy of a user's matrix, whose rows or else whose columns sum to exactly 1."""
    if not sparse.issparse(weights):
        weights = as_finite("weights", weights)
    if weights.ndim != 2 or not weights.shape[0] == weights.shape[1] > 0:
        raise ValueError(f"weights has shape {weights.shape}: expected (N, N)")
    matrix = sparse.csr_array(weights, copy=True)
    matrix.data = as_finite("weights.data", matrix.data)
    axis = ROWS
    if fault := wrong_sum(matrix, ROWS):
        if wrong_sum(matrix, COLUMNS) or matrix.data.min() < 0:
            raise ValueError(
                f"row {fault[0]} of weights sums to {fault[1]:.8g}: expected 1. For an adjacency "
                "matrix use Network(networkx.from_numpy_array(matrix))"
            )
        axis = COLUMNS
    excess = matrix.sum(axis) - 1
    excess[np.abs(excess) < 1e-13] = 0  # so that a network's own weights come back unchanged
    return _tidy(matrix - sparse.diags_array(excess) if excess.any() else matrix)


def along_diagonal(matrices: Sequence[sparse.csr_array]) -> sparse.csr_array:
    """`sparse.block_diag` for matrices of one size, without its conversion of each."""
    n = matrices[0].shape[0]
    weights = np.concatenate([each.data for each in matrices])
    columns = np.concatenate([each.indices.astype(int) + k * n for k, each in enumerate(matrices)])
    starts = np.concatenate([[0], *(np.diff(each.indptr) for each in matrices)]).cumsum()
    return sparse.csr_array((weights, columns, starts), shape=(len(starts) - 1,) * 2)


def folded(blocks: sparse.csr_array, n: int) -> sparse.csr_array:
    """The sum of the (n, n) matrices along the diagonal."""
    entries = blocks.tocoo()
    return _tidy(sparse.coo_array((entries.data, (entries.row % n, entries.col % n)), (n, n)))


def wrong_sum(matrix: sparse.csr_array, axis: int) -> tuple[int, float] | None:
    """The row or column whose sum is furthest from 1, and that sum, unless all are 1."""
    sums = matrix.sum(axis)
    worst = int(np.abs(sums - 1).argmax())
    return (worst, float(sums[worst])) if abs(sums[worst] - 1) > SUM_TOLERANCE else None


def is_symmetric(matrix: Any) -> bool:
    return bool(abs(matrix - matrix.T).max() < 1e-14)


def links_of(matrix: Any) -> sparse.csr_array:
    """1 wherever a sparse matrix has an entry off its diagonal."""
    present = sparse.csr_array(matrix != 0, dtype=float)
    return _tidy(present - sparse.diags_array(present.diagonal()))


def laplacian_of(matrix: Any) -> sparse.csr_array:
    """Degrees minus links, whatever their weights."""
    links = links_of(matrix)
    return _tidy(sparse.diags_array(links.sum(ROWS)) - links)


def _tidy(matrix: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
