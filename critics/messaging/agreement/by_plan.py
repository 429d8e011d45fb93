"""Averaging by a plan from the spectrum (`graphs/plans.py`), for symmetric weights.

Where links come and go, an agent takes its next step of the plan once it has heard every
neighbour's value for that step. So neighbours are never more than a step apart, and each message
repeats the sender's step and its last two values. All end with what reliable links would give.
"""

from functools import partial
from itertools import islice

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs import plans
from marlpe.critics.kernels.weighted_sum import follow_plan
from marlpe.critics.messaging.agreement.offers import Offer, Request, on_every_link
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.messages import MessageForm, Tally

# Rounds treat all columns alike. From so many columns on, it may be quicker to find what the
# rounds do to the identity matrix, and to multiply by that.
_WIDE = 512
_COPYING = 64  # the multiplications that take as long as copying an entry to a kernel and back
_NOTHING_HEARD = -1  # in place of a neighbour's step


def offer(request: Request, most_rounds: int) -> Offer | None:
    topology = request.topology
    plan = topology.plan(request.tol, most_rounds) if topology.is_symmetric else None
    if plan is None:
        return None
    if topology.rounds().are_alike:
        traffic = on_every_link(request, len(plan), request.width)
    elif n_rounds := _rounds_with_resending(request, len(plan), most_rounds):
        traffic = on_every_link(request, n_rounds, 1 + 2 * request.width)
    else:
        return None
    return Offer(traffic, partial(_outcome, request, plan))


def _rounds_with_resending(request: Request, n_steps: int, most_rounds: int) -> int | None:
    """The rounds in which all agents take so many steps, unless they are too many."""
    links = request.topology.links
    starts = links.starts[:-1].astype(int)
    steps = np.zeros(request.topology.n_agents, int)
    heard_steps = np.full(len(links.senders), _NOTHING_HEARD)
    rounds = request.topology.rounds().weights_from(request.first_round)
    for n_rounds, weights in enumerate(islice(rounds, most_rounds), start=1):
        arrives = links.is_own | (weights != 0)
        heard_steps = np.where(arrives, steps[links.senders], heard_steps)
        steps += np.minimum.reduceat(heard_steps, starts) == steps
        if steps.min() == n_steps:
            return n_rounds
    return None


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
        matrix = topology.plan_matrix(request.tol)
        return (values.T @ matrix.T).T  # wide values often lie column by column
    return follow_plan(topology.links, topology.link_weights, plan, values)
