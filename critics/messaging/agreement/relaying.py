"""The traffic of an averaging on a tree: when each key, sum and mean is sent, and how often.

Each of those is a *hop* on one link. It is sent as soon as it is ready and its link is up. Where
messages can be lost, it is repeated until its sender knows that it has arrived. On a link that
works both ways the receiver acknowledges each copy, with one number. All that takes one link in one
round is one message.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Flags, Integers
from marlpe.critics.graphs.rounds import DOWN
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.graphs.trees import NOBODY, Tree, links_between
from marlpe.critics.messaging.agreement import masks
from marlpe.critics.messaging.agreement.offers import Request
from marlpe.critics.messaging.messages import Traffic

_KEY, _SUM, _SWAP, _MEAN = range(4)  # the kinds of hop. Twin roots swap their sums.
_NEVER = np.iinfo(np.int64).max


class Hops(NamedTuple):
    """All that must arrive. Each array is (H,)."""

    kinds: Integers
    senders: Integers
    receivers: Integers
    sizes: Integers  # in numbers


class _Way:
    """A link for each hop, or `NOBODY` where there is none, and what is in flight there."""

    def __init__(self, topology: Topology, senders: Integers, receivers: Integers) -> None:
        self.links = links_between(topology.links, senders, receivers)
        self._topology = topology
        self._in_flight: dict[int, list[int]] = defaultdict(list)  # by the first round to have them

    def send(self, is_chosen: Flags, now: int) -> Integers:
        """Send for the chosen hops whose links are up, and return those."""
        chosen = np.flatnonzero(is_chosen)
        if not len(chosen):
            return chosen
        fates = self._topology.fates(now, self.links[chosen])
        arrives = fates >= 0
        for hop, lateness in zip(chosen[arrives].tolist(), fates[arrives].tolist(), strict=True):
            self._in_flight[now + 1 + lateness].append(hop)
        return chosen[fates != DOWN]

    def arriving(self, now: int) -> list[int]:
        """The hops for which something has come in time for this round."""
        return self._in_flight.pop(now, [])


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
    hops = _hops_of(request, tree)
    copies = _Way(topology, hops.senders, hops.receivers)
    acknowledgements = _Way(topology, hops.receivers, hops.senders)
    can_be_lost = topology.conditions.message_loss > 0
    is_acknowledged = can_be_lost & (acknowledgements.links != NOBODY)
    round_trip = 2 + 2 * topology.conditions.delay
    patience = round_trip if request.minimize == "messages" else 1  # the rounds between copies

    has_arrived = np.zeros(len(hops.kinds), bool)
    is_wanted = _is_wanted(hops, has_arrived, topology.n_agents)
    is_owed = np.zeros_like(has_arrived)  # an acknowledgement, by the receiver
    next_copy = np.zeros(len(hops.kinds), np.int64)  # the first round in which it may be sent
    n_messages = n_floats = 0
    for n_rounds in range(most_rounds):
        now = request.first_round + n_rounds
        next_copy[acknowledgements.arriving(now)] = _NEVER
        if arriving := copies.arriving(now):
            has_arrived[arriving] = True
            is_owed[arriving] = is_acknowledged[arriving]
            is_wanted = _is_wanted(hops, has_arrived, topology.n_agents)
        if has_arrived.all():
            return Traffic(n_rounds, n_messages, n_floats)

        answered = acknowledgements.send(is_owed, now)
        is_owed[answered] = False
        sent = copies.send(is_wanted & (next_copy <= now), now)
        next_copy[sent] = now + patience if can_be_lost else _NEVER
        n_messages += len(
            {*copies.links[sent].tolist(), *acknowledgements.links[answered].tolist()}
        )
        n_floats += int(hops.sizes[sent].sum()) + len(answered)
    return Traffic(most_rounds, n_messages, n_floats)


def _is_wanted(hops: Hops, has_arrived: Flags, n_agents: int) -> Flags:
    """Which hops their senders have ready, and cannot tell to be needless."""
    is_missing = np.zeros((4, n_agents), bool)  # whether an agent waits for a hop of each kind
    is_missing[hops.kinds[~has_arrived], hops.receivers[~has_arrived]] = True
    has_sum = ~(is_missing[_KEY] | is_missing[_SUM])
    has_mean = ~is_missing.any(axis=0)
    by_kind = np.empty_like(is_missing)
    by_kind[_KEY] = ~has_mean  # the mean shows that an agent's keys and sum have arrived
    by_kind[_SUM] = has_sum & ~has_mean
    by_kind[_SWAP] = has_sum
    by_kind[_MEAN] = has_mean
    return by_kind[hops.kinds, hops.senders]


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
    return Hops(kinds, senders, receivers, sizes)


def _keyed_links(request: Request, tree: Tree) -> Integers:
    if request.topology.conditions.masked:
        return masks.keyed_links(request.topology.links, tree)
    return np.zeros(0, np.int64)


def _size_of_sum(request: Request) -> int:
    is_masked = request.topology.conditions.masked
    return request.width * masks.VALUE_WORDS if is_masked else request.width
