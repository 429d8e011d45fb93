"""How an averaging goes where rounds differ, found without the data.

The faults are seeded, so these runs meet the same ones as the data will. They stand in for a
stopping test, and leave the number of rounds free of any agent's rewards.
"""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs import plans
from marlpe.critics.graphs.mixing import ROWS
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.kernels.weighted_sum import exchange, stacked


def follows_plan(topology: Topology, tol: float) -> bool:
    """Whether to average by the plan for the mean matrix, or else by ratio consensus."""
    rounds = topology.rounds("mix")
    if rounds.are_alike:
        return not topology.wrong_sum(ROWS)
    if not topology.is_symmetric:
        return False
    rarest = rounds.presence.min(initial=1)
    if rarest == 1 or topology.parts.any():
        return True
    # Each stage of the plan waits for its rarest link, and a dense graph gossips faster than that.
    gap = topology.spectrum.smallest
    if rounds.chance.gossip_seed is not None:
        gap = rarest * topology.laplacian_spectrum.smallest / 4
    waiting = len(topology.plan(tol)) * np.log(len(rounds.presence)) / rarest
    return bool(waiting < np.log(1 / tol) / gap)


def resending(topology: Topology, first: int, n_stages: int) -> tuple[int, int]:
    """The rounds and messages that a plan of `n_stages` rounds takes where links fail.

    An agent moves on when it has heard its own stage from every neighbour. So neighbours are never
    more than a stage apart, and each repeats its stage and its last two values. All end with just
    what the plan gives on sound links.
    """
    rounds = topology.rounds("mix")
    stage, heard = np.zeros(topology.n_agents, int), np.full(len(rounds.senders), -1)
    starts, n_rounds, n_messages = rounds.starts[:-1].astype(int), 0, 0
    for links, turn, messages in rounds.each(first):
        if stage.min() == n_stages:
            break
        if n_rounds == plans.MOST_ROUNDS:
            raise plans.too_slow(n_rounds)
        heard = np.where(rounds.is_own | (links.weights[turn] != 0), stage[rounds.senders], heard)
        stage += (np.minimum.reduceat(heard, starts) == stage) & (stage < n_stages)
        n_rounds, n_messages = n_rounds + 1, n_messages + messages
    return n_rounds, n_messages


def pushing(topology: Topology, first: int, mass: Floats, pending: Floats, tol: float) -> int:
    """The rounds after which random sums, over these (N,) masses, are within `tol` for all."""
    probes = plans.probes(topology.n_agents)
    stack = stacked(np.column_stack([probes, mass]))
    owed, width = np.zeros((1, len(pending), stack.shape[2])), probes.shape[1]
    owed[0, :, width] = pending
    # Agents that agree may all be wrong while shares are pending, so the goal is the true ratio.
    # Where bias is allowed there is none, and each part of the network must only agree.
    is_exact = topology.can_push and not topology.parts.any()
    goal = probes.sum(0) / (mass.sum() + pending.sum())
    leaders = np.unique(topology.parts, return_index=True)[1][topology.parts]
    for count, (links, turn, _) in enumerate(topology.rounds(topology.push_weighting).each(first)):
        if (masses := stack[0, :, width, None]).min() > 0:
            ratios = stack[0, :, :width] / masses
            if plans.size(ratios - (goal if is_exact else ratios[leaders])) <= tol:
                return count
        if count == plans.MOST_GOSSIP_ROUNDS:
            break
        stack = exchange(links, turn, stack, owed)
    raise plans.too_slow(plans.MOST_GOSSIP_ROUNDS)
