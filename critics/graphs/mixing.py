"""Mixing matrices: the one for a graph, and what a given one does."""

from collections.abc import Hashable, Sequence
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from marlpe._core.arrays import as_finite

SUM_TOLERANCE = 1e-6  # weights in float32 pass; 0.33 for a third does not
ROWS, COLUMNS = 1, 0  # the axes along which they are summed


def graph_weights(graph: nx.Graph, agents: Sequence[Hashable]) -> sparse.csr_array:
    """Weights that each agent can find from degrees alone. An edge u -> v lets v hear u."""
    links = links_of(nx.to_scipy_sparse_array(graph, agents, weight=None).T).tocoo()
    n_heard, n_told = links.sum(ROWS), links.sum(COLUMNS)
    if is_symmetric(links):
        links.data = 1 / (1 + np.maximum(n_heard[links.row], n_heard[links.col]))
    elif np.array_equal(n_heard, n_told):  # one weight for all links balances rows and columns
        links.data = links.data / (1 + n_told.max())
    else:
        links.data = 1 / (1 + n_told[links.col])
    axis = ROWS if is_symmetric(links) else COLUMNS
    return _tidy(links + sparse.diags_array(1 - links.sum(axis)))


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
    return _tidy(matrix - sparse.diags_array(excess))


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
