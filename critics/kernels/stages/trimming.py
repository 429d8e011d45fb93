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
from marlpe.critics.kernels.stages.edges import Edges, Heard, difference

_FAR = 10.0  # radii. From there on a clipped message fades, so that a wild one counts for nothing.


class Trimming(NamedTuple):
    """How many messages each agent distrusts, and what it does with them."""

    trim: int
    clips: bool  # keep them, but as if they were no further away than the furthest of the rest
    squares: Floats  # room for the squared distances of the messages that are trusted


@rule
def trim_furthest(trimming: Trimming, edges: Edges, heard: Heard, n_here: int) -> None:
    """Take the weight from the messages that are left out, or lower it to clip them."""
    squares = trimming.squares
    n_heard = len(heard.edges)
    for m in range(n_heard):
        squares[m] = _squared_distance(edges, heard.edges[m])

    first = 0
    for stop in range(1, n_heard + 1):
        receiver = edges.receivers[heard.edges[np.uint64(first)]]
        if stop < n_heard and edges.receivers[heard.edges[stop]] == receiver:
            continue
        if receiver < n_here:
            _trim(trimming, edges, heard, first, stop)
        first = stop


@rule
def _trim(trimming: Trimming, edges: Edges, heard: Heard, first: int, stop: int) -> None:
    """The same for the messages to one agent."""
    for _ in range(trimming.trim):
        furthest = _furthest(trimming.squares, first, stop)
        trimming.squares[furthest] = -1.0
        if not trimming.clips:
            heard.weights[furthest] = 0.0
    if trimming.clips:
        _clip(edges, heard, trimming.squares, first, stop)


@rule
def _clip(edges: Edges, heard: Heard, squares: Floats, first: int, stop: int) -> None:
    squared_radius = max(squares[_furthest(squares, first, stop)], 0.0)
    for m in range(first, stop):
        if squares[m] < 0:
            square = _squared_distance(edges, heard.edges[m])
            share = np.sqrt(squared_radius / square) if square else 0.0
            heard.weights[m] *= share * min(_FAR * share, 1.0)


@rule
def _furthest(squares: Floats, first: int, stop: int) -> int:
    furthest, most = first, -1.0
    for m in range(first, stop):
        square = squares[np.uint64(m)]
        furthest = m if square > most else furthest
        most = max(most, square)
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
