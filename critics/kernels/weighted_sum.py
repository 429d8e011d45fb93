"""One round of messages, in compiled code."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.compiling import call_back, kernel, rule, unchecked
from marlpe.critics.graphs.plans import advance
from marlpe.critics.graphs.rounds import Links
from marlpe.critics.kernels.simd import Simd, add_scaled, onward, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, load, load_each, padded, store, store_each

Message = tuple[Simd, ...]

_INTERRUPTED = "an exchange between MPI ranks was interrupted"


@rule
def hear(
    links: Links, turn: int, sent: Floats, nothing: Message, pending: Floats, i: int, j: int
) -> Message:
    """Agent i's weighted sum of what was `sent` to it, from entry j on. `nothing` has its shape."""
    link, end = links.starts[np.uint64(i)], links.starts[np.uint64(i + 1)]

    def with_link(heard: Any, link: int) -> Any:
        message = load_each(sent, (links.senders[link], j), nothing)
        return add_scaled(heard, links.weights[np.uint64(turn), link], message)

    heard, link = with_link(nothing, link), onward(link, 1)  # an agent always hears itself
    while link != end:
        heard, link = with_link(heard, link), onward(link, 1)
    return heard


@rule
def hear_running_sums(
    links: Links, turn: int, sent: Floats, nothing: Message, pending: Floats, i: int, j: int
) -> Message:
    """As `hear`, but what is lost arrives with the next message on its link.

    A sender sends the sum of all its shares so far, and the hearer subtracts the last sum that it
    got. `pending` is their difference on each link, which unlike the sums stays small.
    """
    heard = nothing
    for link in range(links.starts[i], links.starts[i + 1]):
        message = load_each(sent, (links.senders[link], j), nothing)
        owed = add_scaled(
            load_each(pending, (link, j), nothing), links.weights[turn, link], message
        )
        if not links.lost[turn, link]:
            heard, owed = add_scaled(heard, 1.0, owed), nothing
        store_each(pending, (link, j), owed)
    return heard


@rule
def fetch_ghosts(links: Links, sent: Floats) -> bool:
    """Complete a stack with the messages from other MPI ranks, and say whether that worked."""
    return links.fetch == 0 or call_back(links.fetch, (sent.ctypes.data,)) == 1


def stacked(values: Floats, n_ghosts: int = 0) -> Floats:
    """(N, k) values as a stack of one padded vector."""
    stack = np.zeros((1, len(values) + n_ghosts, padded(values.shape[1])))
    stack[0, : len(values), : values.shape[1]] = values
    return stack


def _for_all(hearing: Callable[..., Any]) -> Callable[..., Floats]:
    def exchange(links: Links, turn: int, sent: Floats, pending: Floats) -> Floats:
        if not fetch_ghosts(links, sent):
            raise RuntimeError(_INTERRUPTED)
        heard = np.empty((len(sent), len(links.starts) - 1, sent.shape[2]))
        nothing = (zeros(WIDTH),)
        for k in range(len(sent)):
            said, owed, sums = sent[k : k + 1], pending[k : k + 1], heard[k : k + 1]
            for i in range(heard.shape[1]):
                for j in range(0, heard.shape[2], WIDTH):
                    store_each(sums, (i, j), hearing(links, turn, said, nothing, owed, i, j))
        return heard

    return unchecked(kernel(exchange, variant=hearing.__name__))


_KERNELS = _for_all(hear), _for_all(hear_running_sums)


def exchange(links: Links, turn: int, sent: Floats, pending: Floats) -> Floats:
    """What all agents hear of a stack of padded vectors, in one of the rounds of `links`."""
    return _KERNELS[links.lost.size > 0](links, turn, sent, pending)


@rule
def _advance_all(links: Links, now: Floats, before: Floats, pull: float, momentum: float) -> None:
    for i in range(len(links.starts) - 1):
        for j in range(0, now.shape[2], WIDTH):
            (heard,), place = hear(links, 0, now, (zeros(WIDTH),), now, i, j), (0, i, j)
            store(
                before,
                place,
                advance(load(now, place, WIDTH), load(before, place, WIDTH), heard, pull, momentum),
            )


@unchecked
@kernel
def averaged(links: Links, plan: Floats, stack: Floats) -> Floats:
    """A stack of one vector, after the rounds of a plan, (rounds, 2), over links that stay."""
    now, before = stack.copy(), stack.copy()
    for pull, momentum in plan:
        if not fetch_ghosts(links, now):
            raise RuntimeError(_INTERRUPTED)
        _advance_all(links, now, before, pull, momentum)
        now, before = before, now
    return now
