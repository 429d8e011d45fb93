"""Averaging by a plan from the spectrum (`graphs/plans.py`), for symmetric weights.

Where links come and go, an agent takes its next step of the plan once it has heard every
neighbour's value for that step. So neighbours are never more than a step apart, and each message
repeats the sender's step and its last two values. All end with what reliable links would give.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import kernel, unchecked
from marlpe.critics.graphs import plans
from marlpe.critics.graphs.links import LOST, Entries, Messages
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.kernels.weighted_sum import follow_plan
from marlpe.critics.messaging.agreement.offers import Offer, Request
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.messages import MessageForm, Tally, Traffic

# Rounds treat all columns alike. From so many columns on, it may be quicker to find what the
# rounds do to the identity matrix, and to multiply by that.
_WIDE = 512
_IN_CACHE = 2**15  # numbers
_LINE = 32  # the fewest columns that are worth a pass over the links
_COPYING = 64  # the multiplications that take as long as copying an entry to a kernel and back


class _Progress(NamedTuple):
    """How far the agents have got with a plan."""

    steps: Integers  # (N,): those that each has taken
    n_neighbours: Integers  # (N,)
    n_known: Integers  # (L,): on each link, the receiver has the values for so many steps
    n_heard: Integers  # (N, 2): the neighbours whose value each has for its next even and odd step


def offer(request: Request, most_rounds: int) -> Offer | None:
    topology = request.topology
    if not topology.is_symmetric:
        return None
    rounds = topology.rounds()
    most_steps = most_rounds
    if not rounds.are_alike:  # each link must carry a message for every two steps
        most_steps = min(most_steps, 2 * most_rounds * rounds.most_messages // topology.n_edges)
    plan = topology.plan(request.tol, most_steps)
    if plan is None:
        return None
    traffic: Traffic | None
    if rounds.are_alike:
        n_messages = len(plan) * topology.n_edges
        traffic = Traffic(len(plan), n_messages, n_messages * request.width)
    else:
        traffic = _with_resending(request, len(plan), most_rounds)
    return None if traffic is None else Offer(traffic, partial(_outcome, request, plan))


def _with_resending(request: Request, n_steps: int, most_rounds: int) -> Traffic | None:
    """All that is sent until all agents have taken so many steps, unless that takes too long."""
    topology = request.topology
    links, rounds = topology.links, topology.rounds()
    progress = _Progress(
        steps=np.zeros(topology.n_agents, np.int64),
        n_neighbours=np.diff(links.starts).astype(np.int64) - 1,
        n_known=np.zeros(len(links.senders), np.int64),
        n_heard=np.zeros((topology.n_agents, 2), np.int64),
    )
    spent = Tally()
    for messages in rounds.messages_from(request.first_round, most_rounds, 2 * n_steps):
        is_done, n_rounds, n_messages = _take_steps(rounds.entries, messages, progress, n_steps)
        spent.add(n_rounds, n_messages, n_messages * (1 + 2 * request.width))
        if is_done:
            return Traffic(*spent.counts)
    return None


@unchecked
@kernel
def _take_steps(
    entries: Entries, messages: Messages, progress: _Progress, n_steps: int
) -> tuple[bool, int, int]:
    """Hold rounds until all have taken so many steps. Say if so, and count rounds and messages."""
    steps, n_neighbours, n_known, n_heard = progress
    n_messages = 0
    for r in range(len(messages.firsts)):
        n_messages += messages.stops[r] - messages.firsts[r]
        for m in range(np.uint64(messages.firsts[r]), np.uint64(messages.stops[r])):
            entry = messages.entries[m]
            link, receiver = entries.links[entry], entries.receivers[entry]
            # Flags are used as factors here, since branches would often be mispredicted.
            n_told = (steps[entries.senders[entry]] + 1) * (messages.fates[m] != LOST)
            for step in (n_known[link], n_known[link] + 1):  # a message has the last two values
                n_heard[receiver, np.uint64(step & 1)] += step < n_told
            n_known[link] = max(n_known[link], n_told)
        fewest = n_steps
        for i in range(len(steps)):
            parity = np.uint64(steps[i] & 1)
            is_ready = n_heard[i, parity] == n_neighbours[i]
            n_heard[i, parity] *= not is_ready
            steps[i] += is_ready
            fewest = min(fewest, steps[i])
        if fewest == n_steps:
            return True, r + 1, n_messages
    return False, len(messages.firsts), n_messages


def _outcome(request: Request, plan: Floats, values: Floats) -> Floats:
    topology, placement, width = request.topology, request.placement, request.width
    if not placement.has_all_agents:
        # Faults change only the traffic, so processes need only the plan's own rounds.
        uncounted = Channel(topology.without_faults, placement, Tally(), MessageForm("mix", width))
        uncounted.announce(len(plan))
        return plans.outcome(plan, uncounted.exchange, values)

    if len(plan) == 1:  # as on a complete graph: not worth compiling a kernel for
        return plans.outcome(plan, topology.weights.dot, values)
    n_agents = topology.n_agents
    cost_of_rounds = _COPYING + 2 * len(plan) * (topology.n_edges / n_agents + 1)  # for each entry
    if width >= max(n_agents, _WIDE) and n_agents < cost_of_rounds:
        matrix = topology.plan_matrix.get(request.tol)
        if matrix is None:
            matrix = _followed(topology, plan, np.eye(n_agents))
            topology.plan_matrix = {request.tol: matrix}
        return (values.T @ matrix.T).T  # wide values often lie column by column
    return _followed(topology, plan, values)


def _followed(topology: Topology, plan: Floats, values: Floats) -> Floats:
    """A few columns at a time, which stay in the processor's cache through all rounds."""
    step = max(_IN_CACHE // (_LINE * topology.n_agents), 1) * _LINE
    result = np.empty(values.shape)
    for first in range(0, values.shape[1], step):
        part = np.s_[:, first : first + step]
        result[part] = follow_plan(topology.links, topology.link_weights, plan, values[part])
    return result
