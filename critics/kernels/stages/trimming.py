"""The trimmed mean: each agent leaves out the messages that are furthest from its own.

Trimming each entry at both ends would let a liar who is always too high shift the rest by the
honest agents' spread, in every round. TD multiplies that by the horizon.
"""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.simd import REGISTER, dot, next_index, total, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH
from marlpe.critics.kernels.stages.edges import Edges, difference

_FAR = 10.0  # radii. From there on a clipped message fades, so that a wild one counts for nothing.


class Trimming(NamedTuple):
    """How many messages each agent distrusts, and what it does with them."""

    trim: int
    clips: bool  # keep them, but as if they were no further away than the furthest of the rest
    squares: Floats  # (E,): room for the squared distances of the messages that are trusted


@rule
def trim_furthest(trimming: Trimming, edges: Edges) -> None:
    """Take the weight from the edges whose messages are left out, or lower it to clip them."""
    weights, squares = edges.weights, trimming.squares
    for e in range(len(weights)):
        squares[e] = _squared_distance(edges, e) if weights[e] else -1.0

    for i in range(len(edges.starts) - 1):
        first, stop = edges.starts[i], edges.starts[i + 1]
        if first == stop:
            continue
        for _ in range(trimming.trim):
            furthest = _furthest(squares, first, stop)
            squares[furthest] = -1.0
            if not trimming.clips:
                weights[furthest] = 0.0
        if trimming.clips:
            _clip(edges, squares, first, stop)


@rule
def _clip(edges: Edges, squares: Floats, first: int, stop: int) -> None:
    squared_radius = max(squares[_furthest(squares, first, stop)], 0.0)
    for e in range(first, stop):
        if edges.weights[e] and squares[e] < 0:
            square = _squared_distance(edges, e)
            share = np.sqrt(squared_radius / square) if square else 0.0
            edges.weights[e] *= share * min(_FAR * share, 1.0)


@rule
def _furthest(squares: Floats, first: int, stop: int) -> int:
    furthest, most = first, -1.0
    for e in range(first, stop):
        furthest = e if squares[e] > most else furthest
        most = max(most, squares[e])
    return furthest


@rule
def _squared_distance(edges: Edges, e: int) -> float:
    squares = zeros(REGISTER)
    j = 0
    while j < edges.table.shape[1]:
        gap = difference(edges.table, edges.carried[e], edges.given[e], j)
        squares += dot(gap, gap)
        j = next_index(j, WIDTH)
    return total(squares)
