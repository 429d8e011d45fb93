"""The traffic of an averaging on a tree: when each key, sum and mean is sent, and how often.

Each of those is a *hop* on one link. It is sent as soon as it is ready and its link is up. Where
messages can be lost, it is repeated until its sender knows that it has arrived. On a link that
works both ways the receiver acknowledges each copy, with one number. All that takes one link in one
round is one message.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Integers
from marlpe._core.numerics.compiling import kernel, rule
from marlpe.critics.graphs.rounds import DOWN, LOST
from marlpe.critics.graphs.trees import NOBODY, Tree, links_between
from marlpe.critics.messaging.agreement import masks
from marlpe.critics.messaging.agreement.offers import Request
from marlpe.critics.messaging.messages import Tally, Traffic

_KEY, _SUM, _SWAP, _MEAN = range(4)  # the kinds of hop. Twin roots swap their sums.
_NEVER = 2**62


class Hops(NamedTuple):
    """All that must arrive. Each array is (H,)."""

    kinds: Integers
    senders: Integers
    receivers: Integers
    sizes: Integers  # in numbers
    links: Integers
    links_back: Integers  # for acknowledgements, or `NOBODY` where there are none


class Progress(NamedTuple):
    """How far the hops have got. A message can take up to D rounds."""

    has_arrived: Flags  # (H,)
    is_owed: Flags  # (H,): an acknowledgement, by the receiver
    next_copy: Integers  # (H,): the first round in which the sender may send one
    copies: Flags  # (D, H): those in flight, by the round that they reach, modulo D
    acknowledgements: Flags  # (D, H): the same
    n_missing: Integers  # (4, N): the hops of each kind for which each agent waits


def without_faults(request: Request, tree: Tree) -> Traffic:
    """What `relay` gives on reliable links, in a time that does not grow with the tree's depth."""
    n_keys = len(_keyed_links(request, tree))
    n_sums = len(tree.parts) - len(tree.roots) + len(tree.twins) // 2
    n_means = n_sums - len(tree.twins)
    floats = n_keys * masks.KEY_WORDS + n_sums * _size_of_sum(request) + n_means * request.width
    return Traffic(tree.n_rounds + bool(n_keys), n_keys + n_sums + n_means, floats)


def relay(request: Request, tree: Tree, most_rounds: int) -> Traffic:
    """All that is sent until every agent has the mean, or until `most_rounds` have passed."""
    topology = request.topology
    conditions = topology.conditions
    hops = _hops_of(request, tree)
    progress = _at_the_start(hops, topology.n_agents, 1 + conditions.delay)
    patience = _NEVER  # the rounds between two copies
    if conditions.message_loss:
        round_trip = 2 + 2 * conditions.delay
        patience = round_trip if request.minimize == "messages" else 1

    rounds = topology.rounds(marks_losses=True)
    spent = Tally()
    n_rounds = 0
    while n_rounds < most_rounds:
        count = min(2 * (tree.n_rounds + n_rounds + 1), rounds.most, most_rounds - n_rounds)
        drawn = rounds.draw(request.first_round + n_rounds, count)
        fates = np.where(drawn.weights == 0, DOWN, drawn.fates)
        n_held, n_messages, n_floats = _hold_rounds(hops, progress, fates, n_rounds, patience)
        spent.add(n_held, n_messages, n_floats)
        n_rounds += n_held
        if n_held < count:
            break
    return Traffic(*spent.counts)


def _at_the_start(hops: Hops, n_agents: int, longest_trip: int) -> Progress:
    n_hops = len(hops.kinds)
    is_key = hops.kinds == _KEY
    n_missing = np.zeros((4, n_agents), np.int64)
    np.add.at(n_missing, (hops.kinds, hops.receivers), 1)
    return Progress(
        has_arrived=np.zeros(n_hops, bool),
        is_owed=np.zeros(n_hops, bool),
        next_copy=np.where(is_key, 0, is_key.any()),  # keys have the first round to themselves
        copies=np.zeros((longest_trip, n_hops), bool),
        acknowledgements=np.zeros((longest_trip, n_hops), bool),
        n_missing=n_missing,
    )


@rule
def _receive(hops: Hops, progress: Progress, now: int) -> None:
    """Take in what has come in time for this round."""
    slot = now % len(progress.copies)
    for hop in range(len(hops.kinds)):
        if progress.acknowledgements[slot, hop]:
            progress.acknowledgements[slot, hop] = False
            progress.next_copy[hop] = _NEVER
        if progress.copies[slot, hop]:
            progress.copies[slot, hop] = False
            progress.is_owed[hop] = hops.links_back[hop] != NOBODY
            if not progress.has_arrived[hop]:
                progress.has_arrived[hop] = True
                progress.n_missing[hops.kinds[hop], hops.receivers[hop]] -= 1


@rule
def _wants_to_send(kind: int, agent: int, n_missing: Integers) -> bool:
    """Whether an agent has such a hop ready, and cannot tell that it is needless."""
    has_sum = n_missing[_KEY, agent] == 0 and n_missing[_SUM, agent] == 0
    has_mean = has_sum and n_missing[_SWAP, agent] == 0 and n_missing[_MEAN, agent] == 0
    if kind == _MEAN:
        return has_mean
    if kind == _SWAP:
        return has_sum
    # The mean shows an agent that its keys and its sum have arrived.
    return not has_mean and (kind == _KEY or has_sum)


@rule
def _launch(in_flight: Flags, hop: int, now: int, fate: int) -> None:
    if fate != LOST:
        in_flight[(now + 1 + fate) % len(in_flight), hop] = True


@kernel
def _hold_rounds(
    hops: Hops, progress: Progress, fates: NDArray[np.int16], first: int, patience: int
) -> tuple[int, int, int]:
    """Go through rounds with these (R, L) fates. Count them, their messages and their numbers."""
    n_messages = n_floats = 0
    for r in range(len(fates)):
        now = first + r
        _receive(hops, progress, now)
        if progress.has_arrived.all():
            return r, n_messages, n_floats
        is_used = np.zeros(fates.shape[1], np.bool_)
        for hop in range(len(hops.kinds)):
            link, link_back = hops.links[hop], hops.links_back[hop]
            if progress.is_owed[hop] and fates[r, link_back] != DOWN:
                _launch(progress.acknowledgements, hop, now, fates[r, link_back])
                progress.is_owed[hop] = False
                is_used[link_back] = True
                n_floats += 1
            may_send = progress.next_copy[hop] <= now and fates[r, link] != DOWN
            if may_send and _wants_to_send(hops.kinds[hop], hops.senders[hop], progress.n_missing):
                _launch(progress.copies, hop, now, fates[r, link])
                progress.next_copy[hop] = now + patience
                is_used[link] = True
                n_floats += hops.sizes[hop]
        n_messages += is_used.sum()
    return len(fates), n_messages, n_floats


def _hops_of(request: Request, tree: Tree) -> Hops:
    links = request.topology.links
    keyed = _keyed_links(request, tree)
    children = np.flatnonzero(tree.inward.parents != NOBODY)
    ends: dict[int, tuple[Integers, Integers]] = {
        _KEY: (links.senders[keyed].astype(int), links.receivers[keyed]),
        _SUM: (children, tree.inward.parents[children]),
        _SWAP: (tree.twins, tree.twins[::-1]),
        _MEAN: (tree.outward.parents[children], children),
    }
    senders, receivers = np.hstack(list(ends.values()))
    kinds = np.repeat(list(ends), [len(each) for each, _ in ends.values()])
    sizes = np.full(len(kinds), _size_of_sum(request))
    sizes[kinds == _KEY] = masks.KEY_WORDS
    sizes[kinds == _MEAN] = request.width
    links_back = np.full(len(kinds), NOBODY)
    if request.topology.conditions.message_loss:
        links_back = links_between(links, receivers, senders)
    links_ahead = links_between(links, senders, receivers)
    return Hops(kinds, senders, receivers, sizes, links_ahead, links_back)


def _keyed_links(request: Request, tree: Tree) -> Integers:
    if request.topology.conditions.masked:
        return masks.keyed_links(request.topology.links, tree)
    return np.zeros(0, np.int64)


def _size_of_sum(request: Request) -> int:
    is_masked = request.topology.conditions.masked
    return request.width * masks.VALUE_WORDS if is_masked else request.width
