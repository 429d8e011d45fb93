"""The rounds of an averaging by push-sum, whose shares pass no stage but may be lost."""

from typing import NamedTuple, Self

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import kernel, rule, unchecked
from marlpe.critics.graphs.links import LOST, Entries, Messages
from marlpe.critics.kernels.simd import next_index
from marlpe.critics.kernels.simd_arrays import WIDTH, aligned_zeros, copy_into, load, store
from marlpe.critics.kernels.stages.edges import set_row


class Holdings(NamedTuple):
    """What the agents hold. Each row has k sums, and then a mass unless all masses stay 1."""

    amounts: Floats  # (N, padded length)
    before: Floats  # the same, at the start of the round
    pending: Floats  # a row for each link, with the shares that it has lost; or empty
    width: int  # k
    has_mass: bool

    @classmethod
    def of(cls, values: Floats, has_mass: bool, n_lossy_links: int) -> Self:
        n_agents, width = values.shape
        length = -(-(width + has_mass) // WIDTH) * WIDTH
        amounts, before = aligned_zeros((2, n_agents, length))
        amounts[:, :width] = values
        amounts[:, width : width + has_mass] = 1
        return cls(amounts, before, np.zeros((n_lossy_links, length)), width, has_mass)

    def ratios(self, agents: slice) -> Floats:
        sums = self.amounts[agents, : self.width]
        return sums / self.amounts[agents, self.width, None] if self.has_mass else sums


@rule
def _push_round(holdings: Holdings, entries: Entries, messages: Messages, r: int) -> None:
    """A share that is lost comes with the next on its link."""
    amounts, before, pending = holdings.amounts, holdings.before, holdings.pending
    sent = range(np.uint64(messages.firsts[r]), np.uint64(messages.stops[r]))
    if len(sent) >= len(amounts):
        copy_into(before, amounts)
    else:
        for m in sent:
            sender = entries.senders[messages.entries[m]]
            set_row(before, sender, 1.0, amounts, sender)

    for m in sent:
        entry = messages.entries[m]
        sender, receiver = entries.senders[entry], entries.receivers[entry]
        weight = entries.weights[entry]
        j = 0
        while j < amounts.shape[1]:
            share = weight * load(before, (sender, j), WIDTH)
            store(amounts, (sender, j), load(amounts, (sender, j), WIDTH) - share)
            if len(pending):
                place, arrives = (entries.links[entry], j), 1.0 * (messages.fates[m] != LOST)
                owed = load(pending, place, WIDTH) + share
                store(pending, place, (1 - arrives) * owed)
                share = arrives * owed
            store(amounts, (receiver, j), load(amounts, (receiver, j), WIDTH) + share)
            j = next_index(j, WIDTH)


@rule
def _is_within(holdings: Holdings, distance: float) -> bool:
    """Whether all ratios together are no further than this from 0."""
    squares = 0.0
    for i in range(len(holdings.amounts)):
        mass = holdings.amounts[i, holdings.width] if holdings.has_mass else 1.0
        for j in range(holdings.width):
            squares += (holdings.amounts[i, j] / mass) ** 2
        if not (mass > 0 and squares <= distance**2):  # in most rounds, at the first agent
            return False
    return True


@unchecked
@kernel
def push(
    holdings: Holdings, entries: Entries, messages: Messages, close_enough: float
) -> tuple[bool, int, int]:
    """Hold rounds until the ratios are `close_enough` to 0, or all rounds if that is 0.

    Say whether they are, and count the rounds and their messages.
    """
    n_messages = 0
    for r in range(len(messages.firsts)):
        _push_round(holdings, entries, messages, r)
        n_messages += messages.stops[r] - messages.firsts[r]
        if close_enough and _is_within(holdings, close_enough):
            return True, r + 1, n_messages
    return False, len(messages.firsts), n_messages
