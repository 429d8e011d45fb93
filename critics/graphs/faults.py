"""What a network's faults do to the messages of each round."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Integers
from marlpe._core.numerics.compiling import kernel, rule, unchecked
from marlpe.critics.graphs import uniforms
from marlpe.critics.graphs.conditions import Conditions
from marlpe.critics.graphs.links import Entries, Links, Messages
from marlpe.critics.graphs.uniforms import Row, Words, row_at, uniform

Places = NDArray[np.uint32]  # of one round's messages, among `Entries`
Fates = NDArray[np.int16]

_NEVER = 2**62
_NO_ROWS = np.zeros((0, 2, 2), np.uint64)


class _Risks(NamedTuple):
    """What can go wrong. Each kind has a table of uniform numbers, with a row for each round."""

    link_failure: float
    asleep: float
    message_loss: float
    delay: int
    sums: Words  # as `power_sums` gives them
    pairs: NDArray[np.uint32]  # for each entry, its column in the table of link failures
    edges: NDArray[np.uint32]  # and in those of losses and delays
    crashes: Integers  # for each entry, the first round that one of its ends misses; or empty


class _Tables(NamedTuple):
    """The `row_starts` of some rounds in each kind's table, or none."""

    failures: Words
    sleep: Words
    losses: Words
    delays: Words
    is_up: Flags  # (pairs,): room for one round
    is_awake: Flags  # (N,): the same


class Faults:
    """One network's faults. What befalls a link in a round does not depend on the round's graph."""

    def __init__(self, conditions: Conditions, links: Links, entries: Entries) -> None:
        n_agents = len(links.starts) - 1
        n_edges = len(links.senders) - n_agents
        edges = (np.cumsum(~links.is_own) - 1)[entries.links]
        pairs = links.pairs()[edges] if conditions.link_failure else edges[:0]
        self._n_agents = n_agents
        self._n_edges = n_edges
        self._n_pairs = int(pairs.max(initial=-1)) + 1
        self._entries = entries
        self._seed = conditions.fault_seed
        self._risks = _Risks(
            link_failure=float(conditions.link_failure),
            asleep=float(conditions.asleep),
            message_loss=float(conditions.message_loss),
            delay=int(conditions.delay),
            sums=uniforms.power_sums(max(n_agents, n_edges)),
            pairs=pairs.astype(np.uint32),
            edges=edges.astype(np.uint32),
            crashes=_crash_rounds(conditions, entries, n_agents),
        )

    def strike(self, first: int, firsts: Integers, stops: Integers) -> Messages:
        """The messages of rounds from `first` on, whose graphs have the entries in these ranges."""
        risks = self._risks

        def rows(risk: float, stream: int, width: int) -> Words:
            if not risk:
                return _NO_ROWS
            return uniforms.row_starts(risks.sums, self._seed, stream, first, len(firsts), width)

        tables = _Tables(
            failures=rows(risks.link_failure, uniforms.LINK_FAILURE, self._n_pairs),
            sleep=rows(risks.asleep, uniforms.SLEEP, self._n_agents),
            losses=rows(risks.message_loss, uniforms.MESSAGE_LOSS, self._n_edges),
            delays=rows(risks.delay, uniforms.DELAY, self._n_edges),
            is_up=np.empty(self._n_pairs, bool),
            is_awake=np.empty(self._n_agents, bool),
        )
        most = (stops - firsts).sum()
        messages = Messages(firsts, stops, np.empty(most, np.uint32), np.zeros(most, np.int16))
        _strike(risks, tables, self._entries, first, messages)
        return messages


def _crash_rounds(conditions: Conditions, entries: Entries, n_agents: int) -> Integers:
    if not conditions.crashes:
        return np.zeros(0, np.int64)
    by_agent = np.full(n_agents, _NEVER)
    for agent, when in conditions.crashes:
        by_agent[agent] = min(when, _NEVER)
    return np.minimum(by_agent[entries.senders], by_agent[entries.receivers])


@rule
def _draw_whole_row(risks: _Risks, row: Row, risk: float, is_spared: Flags) -> None:
    for column in range(len(is_spared)):
        is_spared[column] = uniform(risks.sums, row, column) >= risk


@rule
def _drop_failed(risks: _Risks, row: Row, is_up: Flags, sent: Places) -> int:
    """Move the messages whose links are up to the front of `sent`, and return their number."""
    has_few_pairs = len(is_up) < len(sent)
    if has_few_pairs:
        _draw_whole_row(risks, row, risks.link_failure, is_up)
    n_left = 0
    for entry in sent:
        sent[np.uint64(n_left)] = entry  # a branch would often be mispredicted
        if has_few_pairs:
            n_left += is_up[risks.pairs[entry]]
        else:
            n_left += uniform(risks.sums, row, risks.pairs[entry]) >= risks.link_failure
    return n_left


@rule
def _drop_asleep(risks: _Risks, entries: Entries, row: Row, is_awake: Flags, sent: Places) -> int:
    """As `_drop_failed`, for the messages between two agents that are awake."""
    _draw_whole_row(risks, row, risks.asleep, is_awake)
    n_left = 0
    for entry in sent:
        sent[np.uint64(n_left)] = entry
        n_left += is_awake[entries.senders[entry]] & is_awake[entries.receivers[entry]]
    return n_left


@rule
def _drop_crashed(risks: _Risks, now: int, sent: Places) -> int:
    """As `_drop_failed`, for the messages between two agents that have not crashed."""
    n_left = 0
    for entry in sent:
        sent[np.uint64(n_left)] = entry
        n_left += now < risks.crashes[entry]
    return n_left


@rule
def _delay(risks: _Risks, row: Row, sent: Places, fates: Fates) -> None:
    for m in range(len(sent)):
        fates[m] = uniform(risks.sums, row, risks.edges[sent[m]]) * (risks.delay + 1)


@rule
def _lose(risks: _Risks, row: Row, sent: Places, fates: Fates) -> None:
    for m in range(len(sent)):
        margin = uniform(risks.sums, row, risks.edges[sent[m]]) - risks.message_loss
        # The sign, spread over all bits, is `LOST` or 0. A comparison would compile to a branch.
        fates[m] |= np.float64(margin).view(np.int64) >> 63


@rule
def _strike_rounds(
    risks: _Risks, tables: _Tables, entries: Entries, first: int, messages: Messages
) -> None:
    failures, sleep, losses, delays, is_up, is_awake = tables
    start = 0
    for r in range(len(messages.firsts)):
        sent, fates = messages.entries[start:], messages.fates[start:]
        n_sent = messages.stops[r] - messages.firsts[r]
        for m in range(n_sent):
            sent[m] = messages.firsts[r] + m
        if len(failures):
            n_sent = _drop_failed(risks, row_at(failures, r), is_up, sent[:n_sent])
        if len(sleep):
            n_sent = _drop_asleep(risks, entries, row_at(sleep, r), is_awake, sent[:n_sent])
        if len(risks.crashes):
            n_sent = _drop_crashed(risks, first + r, sent[:n_sent])
        if len(delays):
            _delay(risks, row_at(delays, r), sent[:n_sent], fates)
        if len(losses):
            _lose(risks, row_at(losses, r), sent[:n_sent], fates)
        messages.firsts[r] = start
        start += n_sent
        messages.stops[r] = start


@unchecked
@kernel
def _strike(
    risks: _Risks, tables: _Tables, entries: Entries, first: int, messages: Messages
) -> None:
    """Fill in the messages that are sent. Until now, `firsts` and `stops` bound their entries."""
    _strike_rounds(risks, tables, entries, first, messages)
