"""Masks, which hide each agent's values from its neighbours and cancel in the sum.

Of every two neighbours, one sends the other a secret key. Both expand it to the same random mask,
which the sender subtracts from its values and the receiver adds. Values and masks are fixed-point
integers that wrap around. So a masked value is uniformly random, and the masks cancel exactly.

The integers have room for every float. A scale that was fitted to the values would give them away,
and a shorter fixed one would round away LSTD's smallest sums. An agent's k values lie end to end
in one Python integer, its `amount`.
"""

import hashlib
import secrets
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers
from marlpe.critics.graphs.links import Links
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.graphs.trees import NOBODY, Tree, links_between
from marlpe.critics.messaging.agreement.post import Post

# In words of 64 bits, each of which `Traffic` counts as a number.
KEY_WORDS = 4
VALUE_WORDS = 34  # floats span 2,098 bits, and the rest is for the sign and for sums

_VALUE_BYTES = 8 * VALUE_WORDS
_ONE = 2**1074  # every float is a multiple of its inverse
_HALF_RANGE = 2 ** (8 * _VALUE_BYTES - 1)

Amounts = NDArray[Any]  # (N,) Python integers


def keyed_links(links: Links, tree: Tree) -> Integers:
    """The links that carry a key: one for every two neighbours in a part of the tree."""
    is_one_way = links_between(links, links.receivers, links.senders) == NOBODY
    in_one_part = tree.parts[links.senders] == tree.parts[links.receivers]
    return np.flatnonzero(in_one_part & (is_one_way | (links.senders < links.receivers)))


def why_unhidden(topology: Topology, agents: Sequence[Hashable]) -> str | None:
    """Why a masked network cannot hide some agent, if it is so."""
    if not topology.conditions.masked:
        return None
    links = topology.links
    for in_round in sorted({0, *topology.conditions.crash_rounds}):
        keyed = keyed_links(links, topology.tree(in_round))
        n_neighbours = np.bincount(np.append(links.senders[keyed], links.receivers[keyed]))
        if 1 in n_neighbours:
            exposed = agents[int(np.argmax(n_neighbours == 1))]
            when = f" after the crash in round {in_round}" if in_round else ""
            return (
                f"masks cannot hide agent {exposed!r}, which has only one neighbour{when}: that "
                "one could work out its values. Give every agent two neighbours, as a ring of "
                "three or more does, or leave out masked()"
            )
    return None


def masked(post: Post, links: Links, tree: Tree, values: Floats) -> Amounts:
    """Send the keys, and return the amounts of the agents in this process, with their masks."""
    keyed = keyed_links(links, tree)
    senders, receivers = links.senders[keyed].astype(int), links.receivers[keyed]
    sending_rows = post.rows(senders)
    # The operating system makes the keys, since every agent knows the network's seed.
    sent = np.array([secrets.token_bytes(8 * KEY_WORDS) for _ in sending_rows], dtype=object)
    received = post.carry(senders, receivers, sent)

    amounts = np.array([encoded(row) for row in values], dtype=object)
    width = values.shape[1]
    for row, key in zip(sending_rows, sent, strict=True):
        amounts[row] -= mask(key, width)
    for row, key in zip(post.rows(receivers), received, strict=True):
        amounts[row] += mask(key, width)
    return amounts


def mask(key: bytes, width: int) -> int:
    """The mask for so many values."""
    return int.from_bytes(hashlib.shake_256(key).digest(width * _VALUE_BYTES), "little")


def modulus(width: int) -> int:
    """Where an amount of so many values wraps around."""
    return 1 << (8 * _VALUE_BYTES * width)


def encoded(values: Floats) -> int:
    """The amount for one agent's (k,) values."""
    ratios = map(float.as_integer_ratio, values.tolist())
    fields = [numerator * (_ONE // denominator) + _HALF_RANGE for numerator, denominator in ratios]
    return _joined(fields) - _offset(len(fields))


def decoded(amounts: Amounts, width: int) -> Floats:
    """The nearest floats, (N, k), to the values in these amounts."""
    values = np.empty((len(amounts), width))
    for row, amount in enumerate(amounts):
        joined = (amount + _offset(width)) % modulus(width)
        data = joined.to_bytes(width * _VALUE_BYTES, "little")
        for column in range(width):
            field = data[column * _VALUE_BYTES : (column + 1) * _VALUE_BYTES]
            values[row, column] = (int.from_bytes(field, "little") - _HALF_RANGE) / _ONE
    return values


def _offset(width: int) -> int:
    """Added to an amount, it makes every value positive, so that none borrows from the next."""
    return _joined([_HALF_RANGE] * width)


def _joined(fields: list[int]) -> int:
    data = b"".join(field.to_bytes(_VALUE_BYTES, "little") for field in fields)
    return int.from_bytes(data, "little")
