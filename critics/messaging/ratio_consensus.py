"""Averaging by push-sum, for networks on which mixing would shift the mean.

Each agent passes on shares of its sums and of a mass, and its sums over its mass tend to the mean.
Here an agent's `amounts`, which are also its message, are its sums and then its mass.
"""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs import plans
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.edge_channel import EdgeChannel
from marlpe.critics.messaging.messages import MessageForm, Tally
from marlpe.critics.messaging.opening import reopen
from marlpe.critics.messaging.placement import Placement
from marlpe.critics.messaging.stages import PENDING, RunningSums


def average(channel: Channel, values: Floats, tol: float, by_matrix: bool) -> Floats:
    """The mean of the (N, k) `values`, in each row.

    With `by_matrix`, push the identity matrix in their place and multiply, if the channel allows.
    """
    n_agents, width = values.shape
    floats = width if channel.topology.is_balanced else width + 1  # where masses stay 1, none go
    weighting = channel.topology.push_weighting
    if not (channel.can_skip and channel.placement.has_all_agents):
        by_matrix = False
    amounts = np.column_stack([np.eye(n_agents) if by_matrix else values, np.ones(n_agents)])
    amounts = _push(reopen(channel, MessageForm(weighting, amounts.shape[1])), amounts, tol, floats)
    ratios = amounts[:, :-1] / amounts[:, -1:]
    return (values.T @ ratios.T).T if by_matrix else ratios


def settle(channel: Channel, sums: Floats, mass: Floats, others: Floats, tol: float) -> None:
    """Go on with a learner's own push-sum until all agents' sums over mass are within `tol`.

    The arrays change in place, as does what is pending, without which the sums would be short.

    Args:
        channel: the learner's, whose messages are `sums` and `mass`, each (N, d).
        others: (N, k) further values, which are averaged along on the same masses.
    """
    d = sums.shape[1]
    amounts = np.hstack([sums, others * mass[:, :1], mass[:, :1]])
    pushing = reopen(channel, MessageForm(channel.form.weighting, amounts.shape[1]))
    if PENDING in channel.held:
        owed_sums, owed_mass = channel.held_vectors()[PENDING]
        owed_others = others[channel.links.receivers] * owed_mass[:, :1]
        pushing.held[PENDING][:] = np.hstack([owed_sums, owed_others, owed_mass[:, :1]])

    amounts = _push(pushing, amounts, tol, pushing.form.floats)

    sums[:] = amounts[:, :d]
    mass[:] = amounts[:, -1:]
    others[:] = amounts[:, d:-1] / amounts[:, -1:]
    if PENDING in channel.held:
        owed_sums[:] = pushing.held[PENDING][:, :d]
        owed_mass[:] = pushing.held[PENDING][:, -1:]


def _push(channel: Channel, amounts: Floats, tol: float, floats: int) -> Floats:
    channel.require_exact()
    n_rounds = _rounds_needed(channel, amounts[:, -1], tol)
    channel.announce(n_rounds)
    for _ in range(n_rounds):
        amounts = channel.exchange(amounts, floats)
    return amounts


def _rounds_needed(channel: Channel, mass: Floats, tol: float) -> int:
    """The rounds after which random sums, over these (N,) masses, are within `tol` for all.

    Faults are seeded, so this dry run meets the same ones as the messages will.
    """
    topology = channel.topology
    probes = plans.probes(topology.n_agents)
    amounts = np.column_stack([probes, channel.placement.gather(mass)])
    total_mass = amounts[:, -1].sum()
    form = MessageForm(channel.form.weighting, amounts.shape[1])
    uncounted = Tally()
    uncounted.move_to(channel.tally.counts)
    dry_run: Channel
    if PENDING in channel.held:
        pending_mass = channel.placement.gather(channel.held[PENDING][:, -1])
        total_mass += pending_mass.sum()
        dry_run = EdgeChannel(topology, Placement(), uncounted, form, [RunningSums()])
        dry_run.held[PENDING][:, -1] = pending_mass
    else:
        dry_run = Channel(topology, Placement(), uncounted, form)

    # Agents that agree may all be wrong while shares are pending, so the goal is the true ratio.
    # Where bias is allowed there is none, and each part of the network must only agree.
    has_true_ratio = topology.can_push and topology.is_connected
    true_ratio = probes.sum(axis=0) / total_mass
    first_of_part = np.unique(topology.parts, return_index=True)[1][topology.parts]
    for n_rounds in range(plans.MOST_GOSSIP_ROUNDS + 1):
        if amounts[:, -1].min() > 0:
            ratios = amounts[:, :-1] / amounts[:, -1:]
            goal = true_ratio if has_true_ratio else ratios[first_of_part]
            if plans.worst_size(ratios - goal) <= tol:
                return n_rounds
        amounts = dry_run.exchange(amounts)
    raise plans.too_slow(plans.MOST_GOSSIP_ROUNDS)
