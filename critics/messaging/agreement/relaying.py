"""The traffic of an averaging on a tree: when each key, sum and mean is sent, and how often.

Each of those is a *hop* on one link. It is sent as soon as it is ready and its link is up. Where
messages can be lost, it is repeated until its sender knows that it has arrived. On a link that
works both ways the receiver acknowledges each copy, with one number. All that takes one link in one
round is one message.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Integers
from marlpe._core.numerics.compiling import kernel, rule, unchecked
from marlpe.critics.graphs.links import LOST, Entries, Messages
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.graphs.trees import NOBODY, Tree, links_between
from marlpe.critics.messaging.agreement import masks
from marlpe.critics.messaging.agreement.offers import Request
from marlpe.critics.messaging.messages import Tally, Traffic

_KEY, _SUM, _SWAP, _MEAN = range(4)  # the kinds of hop. Twin roots swap their sums.
_NEVER = 2**62


class Hops(NamedTuple):
    """All H that must arrive, and what each link has to carry.

    A *parcel* is a copy of hop h, which has the number h, or its acknowledgement, H + h.
    """

    kinds: Integers  # (H,)
    senders: Integers  # (H,)
    receivers: Integers  # (H,)
    is_acknowledged: Flags  # (H,)
    n_awaited: Integers  # (4, N): the hops of each kind that go to each agent
    starts: NDArray[np.uint32]  # link l carries `parcels[starts[l] : starts[l + 1]]`
    parcels: Integers


class Progress(NamedTuple):
    """How far the hops have got. A message can take up to D rounds."""

    has_arrived: Flags  # (H,)
    is_owed: Flags  # (H,): an acknowledgement, by the receiver
    next_copy: Integers  # (H,): the first round in which the sender may send one
    n_missing: Integers  # (4, N): the hops of each kind for which each agent waits
    # The parcels in flight, by the round that they reach, modulo D:
    is_due: Flags  # (D, 2 H)
    due: NDArray[np.uint32]  # (D, 2 H): the same as lists
    n_due: Integers  # (D,)


def without_faults(request: Request, tree: Tree) -> Traffic:
    """What `relay` gives on reliable links, in a time that does not grow with the tree's depth."""
    n_keys = len(_keyed_links(request.topology, tree))
    n_sums = len(tree.parts) - len(tree.roots) + len(tree.twins) // 2
    n_means = n_sums - len(tree.twins)
    floats = n_keys * masks.KEY_WORDS + n_sums * _size_of_sum(request) + n_means * request.width
    return Traffic(tree.n_rounds + bool(n_keys), n_keys + n_sums + n_means, floats)


def relay(request: Request, tree: Tree, most_rounds: int) -> Traffic:
    """All that is sent until every agent has the mean, or until `most_rounds` have passed."""
    topology = request.topology
    conditions = topology.conditions
    key = "hops", topology.n_crashed(request.first_round)
    hops = topology.remembered(key, partial(_hops_of, topology, tree))
    progress = _at_the_start(hops, 1 + conditions.delay)
    patience = _NEVER  # the rounds between two copies
    if conditions.message_loss:
        round_trip = 2 + 2 * conditions.delay
        patience = round_trip if request.minimize == "messages" else 1

    rounds = topology.rounds()
    sizes = np.full(4, _size_of_sum(request))  # of each kind of hop, in numbers
    sizes[_KEY] = masks.KEY_WORDS
    sizes[_MEAN] = request.width
    spent = Tally()
    for messages in rounds.messages_from(request.first_round, most_rounds, 2 * tree.n_rounds + 2):
        now = spent.counts[0]
        counts = _hold_rounds(hops, progress, rounds.entries, messages, now, patience, sizes)
        spent.add(*counts)
        if counts[0] < len(messages.firsts):
            break
    return Traffic(*spent.counts)


def _at_the_start(hops: Hops, longest_trip: int) -> Progress:
    n_hops = len(hops.kinds)
    is_key = hops.kinds == _KEY
    return Progress(
        has_arrived=np.zeros(n_hops, bool),
        is_owed=np.zeros(n_hops, bool),
        next_copy=np.where(is_key, 0, is_key.any()),  # keys have the first round to themselves
        n_missing=hops.n_awaited.copy(),
        is_due=np.zeros((longest_trip, 2 * n_hops), bool),
        due=np.empty((longest_trip, 2 * n_hops), np.uint32),
        n_due=np.zeros(longest_trip, np.int64),
    )


@rule
def _receive(hops: Hops, progress: Progress, now: int) -> int:
    """Take in what has come in time for this round, and count the hops that have newly arrived."""
    slot, n_hops = now % len(progress.n_due), len(hops.kinds)
    n_new = 0
    for parcel in progress.due[slot, : progress.n_due[slot]]:
        progress.is_due[slot, parcel] = False
        if parcel >= n_hops:
            progress.next_copy[parcel - n_hops] = _NEVER
            continue
        progress.is_owed[parcel] = hops.is_acknowledged[parcel]
        if not progress.has_arrived[parcel]:
            progress.has_arrived[parcel] = True
            progress.n_missing[hops.kinds[parcel], hops.receivers[parcel]] -= 1
            n_new += 1
    progress.n_due[slot] = 0
    return n_new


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
def _launch(progress: Progress, parcel: int, now: int, fate: int) -> None:
    slot = (now + 1 + fate) % len(progress.n_due)
    if fate != LOST and not progress.is_due[slot, parcel]:
        progress.is_due[slot, parcel] = True
        progress.due[slot, progress.n_due[slot]] = parcel
        progress.n_due[slot] += 1


@unchecked
@kernel
def _hold_rounds(
    hops: Hops,
    progress: Progress,
    entries: Entries,
    messages: Messages,
    first: int,
    patience: int,
    sizes: Integers,
) -> tuple[int, int, int]:
    """Go through rounds in which these messages can be sent. Count rounds, messages and numbers."""
    n_hops = n_missing = len(hops.kinds)
    for hop in range(n_hops):
        n_missing -= progress.has_arrived[hop]
    n_messages = n_floats = 0
    for r in range(len(messages.firsts)):
        now = first + r
        n_missing -= _receive(hops, progress, now)
        if not n_missing:
            return r, n_messages, n_floats
        for m in range(np.uint64(messages.firsts[r]), np.uint64(messages.stops[r])):
            link = entries.links[messages.entries[m]]
            is_used = False
            for place in range(hops.starts[link], hops.starts[link + 1]):
                parcel = hops.parcels[place]
                if parcel >= n_hops:
                    if not progress.is_owed[parcel - n_hops]:
                        continue
                    progress.is_owed[parcel - n_hops] = False
                    n_floats += 1
                else:
                    kind, sender = hops.kinds[parcel], hops.senders[parcel]
                    may_send = progress.next_copy[parcel] <= now
                    if not (may_send and _wants_to_send(kind, sender, progress.n_missing)):
                        continue
                    progress.next_copy[parcel] = now + patience
                    n_floats += sizes[kind]
                _launch(progress, parcel, now, messages.fates[m])
                is_used = True
            n_messages += is_used
    return len(messages.firsts), n_messages, n_floats


def _hops_of(topology: Topology, tree: Tree) -> Hops:
    links = topology.links
    keyed = _keyed_links(topology, tree)
    children = np.flatnonzero(tree.inward.parents != NOBODY)
    ends: dict[int, tuple[Integers, Integers]] = {
        _KEY: (links.senders[keyed].astype(int), links.receivers[keyed]),
        _SUM: (children, tree.inward.parents[children]),
        _SWAP: (tree.twins, tree.twins[::-1]),
        _MEAN: (tree.outward.parents[children], children),
    }
    senders, receivers = np.hstack(list(ends.values()))
    kinds = np.repeat(list(ends), [len(each) for each, _ in ends.values()])
    n_awaited = np.zeros((len(ends), topology.n_agents), np.int64)
    np.add.at(n_awaited, (kinds, receivers), 1)

    links_back = np.full(len(kinds), NOBODY)
    if topology.conditions.message_loss:
        links_back = links_between(links, receivers, senders)
    link_of_parcel = np.append(links_between(links, senders, receivers), links_back)
    parcels = np.argsort(link_of_parcel, kind="stable")
    starts = np.searchsorted(link_of_parcel[parcels], np.arange(len(links.senders) + 1))
    is_acknowledged = links_back != NOBODY
    return Hops(
        kinds, senders, receivers, is_acknowledged, n_awaited, starts.astype(np.uint32), parcels
    )


def _keyed_links(topology: Topology, tree: Tree) -> Integers:
    if topology.conditions.masked:
        return masks.keyed_links(topology.links, tree)
    return np.zeros(0, np.int64)


def _size_of_sum(request: Request) -> int:
    is_masked = request.topology.conditions.masked
    return request.width * masks.VALUE_WORDS if is_masked else request.width
