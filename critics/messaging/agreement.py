"""Bringing all agents to the mean of their values, by whichever protocol suits the network."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs import plans
from marlpe.critics.graphs.mixing import ROWS
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.kernels.weighted_sum import follow_plan
from marlpe.critics.messaging import ratio_consensus, resending
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.messages import MessageForm, Tally
from marlpe.critics.messaging.opening import reopen

TOLERANCE = 1e-8  # unless the user gives one

# Rounds treat all columns alike. From so many columns on, it may be quicker to find what the
# rounds do to the identity matrix, and to multiply by that.
_WIDE = 512
_COPYING = 64  # the multiplications that take as long as copying an entry to a kernel and back


def average(channel: Channel, values: Floats, tol: float, minimize: str = "rounds") -> Floats:
    """Talk until each row of the (N, k) `values` is within a relative `tol` of their mean.

    How many rounds that takes is found beforehand, from the network alone. So it never depends on
    any agent's rewards.
    """
    topology = channel.topology
    is_wide = values.shape[1] >= max(topology.n_agents, _WIDE)
    if not _suits_plan(topology, tol):
        # Unlike a plan's, the matrix of these rounds is found anew each time, so it must save half.
        by_matrix = is_wide and topology.n_agents <= _WIDE // 2
        return ratio_consensus.average(channel, values, tol, by_matrix)

    plan = topology.plan(tol)
    if topology.rounds().are_alike:
        channel = reopen(channel, MessageForm("mix", values.shape[1]))
        n_rounds = len(plan)
        send_plan = _send_plan
    else:
        channel = reopen(channel, resending.message_form(values.shape[1]))
        n_rounds = resending.rounds_needed(topology, channel.next_round, len(plan))
        send_plan = resending.send_plan
    if not channel.can_skip:
        channel.require_exact()
        return send_plan(channel, plan, values, n_rounds)
    channel.skip(n_rounds)
    if channel.placement.has_all_agents:
        return _outcome_of_plan(topology, values, tol, is_wide)
    # Faults are simulated, so processes need only the plan's own rounds to find its outcome.
    form = MessageForm("mix", values.shape[1])
    uncounted = Channel(topology.without_faults, channel.placement, Tally(), form)
    return _send_plan(uncounted, plan, values, len(plan))


def _suits_plan(topology: Topology, tol: float) -> bool:
    """Whether to average by the plan for the mean matrix, or else by ratio consensus."""
    rounds = topology.rounds()
    if rounds.are_alike:
        return not topology.wrong_sum(ROWS)
    if not topology.is_symmetric:
        return False
    rarest = rounds.presence.min(initial=1)
    if rarest == 1 or not topology.is_connected:
        return True
    # Each step of the plan waits for its rarest link, and a dense graph gossips faster than that.
    gap = topology.spectrum.smallest
    if topology.conditions.gossip_seed is not None:
        gap = rarest * topology.laplacian_spectrum.smallest / 4
    rounds_by_plan = len(topology.plan(tol)) * np.log(len(rounds.presence)) / rarest
    rounds_by_gossip = np.log(1 / tol) / gap
    return bool(rounds_by_plan < rounds_by_gossip)


def _send_plan(channel: Channel, plan: Floats, values: Floats, n_rounds: int) -> Floats:
    channel.announce(n_rounds)
    return plans.outcome(plan, channel.exchange, values)


def _outcome_of_plan(topology: Topology, values: Floats, tol: float, is_wide: bool) -> Floats:
    """What the agents hold once they have followed the plan, worked out without messages."""
    plan = topology.plan(tol)
    n_agents = topology.n_agents
    cost_of_rounds = _COPYING + 2 * len(plan) * (topology.n_edges / n_agents + 1)  # for each entry
    if is_wide and n_agents < cost_of_rounds:
        return (values.T @ topology.plan_matrix(tol).T).T  # wide values often lie column by column
    return follow_plan(topology.links, topology.link_weights, plan, values)
