"""What an agent hears in a round: the weighted sum of the messages on its links."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import kernel, rule, unchecked
from marlpe.critics.graphs.links import Links
from marlpe.critics.graphs.plans import advance
from marlpe.critics.kernels.simd import Simd, add_scaled, next_index, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, load, load_each, padded, store

Message = tuple[Simd, ...]  # a few entries of each vector sent


class Mixing(NamedTuple):
    """The weights of one round, on links that are as in `Links`."""

    starts: NDArray[np.uint64]
    senders: NDArray[np.uint32]
    weights: Floats
    first: np.uint64  # the link that has the first of the weights


class Mixings(NamedTuple):
    """The same for R rounds. `weights` and `graphs` have one row if it is alike in all rounds."""

    starts: NDArray[np.uint64]  # (G, N + 1), for each graph
    senders: NDArray[np.uint32]
    weights: Floats  # (R, L). A shorter row starts at the first link of its round's graph.
    graphs: Integers  # (R,)


@rule
def mixing_of(mixings: Mixings, row: int) -> Mixing:
    """That of one of the rounds."""
    graph = mixings.graphs[np.uint64(min(row, len(mixings.graphs) - 1))]
    weights = mixings.weights[np.uint64(min(row, len(mixings.weights) - 1))]
    starts = mixings.starts[np.uint64(graph)]
    first = starts[0] if len(weights) < len(mixings.senders) else np.uint64(0)
    return Mixing(starts, mixings.senders, weights, first)


@rule
def hear(mixing: Mixing, sent: Floats, nothing: Message, i: int, j: int) -> Message:
    """Agent i's weighted sum, from entry j on.

    `sent` is (vectors, N, padded entries), and `nothing` a message of zeros.
    """

    def with_link(heard: Message, link: int) -> Message:
        message = load_each(sent, (mixing.senders[link], j), nothing)
        return add_scaled(heard, mixing.weights[link - mixing.first], message)

    link = mixing.starts[np.uint64(i)]
    end = mixing.starts[np.uint64(i + 1)]
    heard = with_link(nothing, link)  # there is always one, since an agent hears itself
    link = next_index(link, 1)
    while link != end:
        heard = with_link(heard, link)
        link = next_index(link, 1)
    return heard


@rule
def _advance_all(
    mixing: Mixing, current: Floats, previous: Floats, pull: float, momentum: float
) -> None:
    """One round of a plan. The new values take the place of the `previous`."""
    for i in range(current.shape[1]):
        for j in range(0, current.shape[2], WIDTH):
            (heard,) = hear(mixing, current, (zeros(WIDTH),), i, j)
            x = load(current, (0, i, j), WIDTH)
            previous_x = load(previous, (0, i, j), WIDTH)
            store(previous, (0, i, j), advance(x, previous_x, heard, pull, momentum))


@unchecked
@kernel
def _follow(mixing: Mixing, plan: Floats, current: Floats, previous: Floats) -> None:
    """The two arrays take turns to hold the newest values."""
    for k in range(len(plan)):
        _advance_all(mixing, current, previous, plan[k, 0], plan[k, 1])
        current, previous = previous, current


def follow_plan(links: Links, weights: Floats, plan: Floats, values: Floats) -> Floats:
    """`plans.outcome` for (N, k) values, on links whose weights are the same in every round."""
    n_agents, width = values.shape
    turns = np.zeros((2, 1, n_agents, padded(width)))
    turns[..., :width] = values
    mixing = Mixing(links.starts, links.senders, weights, np.uint64(0))
    _follow(mixing, plan, turns[0], turns[1])
    return turns[len(plan) % 2, 0, :, :width]
