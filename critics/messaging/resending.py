"""Following an averaging plan over links that come and go.

An agent takes its next step of the plan once it has heard every neighbour's value for that step.
So neighbours are never more than a step apart, and each message repeats the sender's step and its
last two values. All end with just what the plan gives on reliable links.
"""

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.critics.graphs import plans
from marlpe.critics.graphs.rounds import Links
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.edge_channel import EdgeChannel
from marlpe.critics.messaging.messages import MessageForm

_NOTHING_HEARD = -1  # in place of a neighbour's step


def message_form(width: int) -> MessageForm:
    """That of a step and two values of this width."""
    return MessageForm("mix", 1 + 2 * width)


def rounds_needed(topology: Topology, first: int, n_steps: int) -> int:
    """The rounds, from the round `first`, in which all agents take `n_steps` steps.

    Faults are seeded, so this dry run meets the same ones as the messages will.
    """
    links = topology.links
    steps = np.zeros(topology.n_agents, int)
    heard_steps = np.full(len(links.senders), _NOTHING_HEARD)
    weights = topology.rounds().weights_from(first)
    for n_rounds in range(plans.MOST_ROUNDS + 1):
        if steps.min() == n_steps:
            return n_rounds
        arrives = links.is_own | (next(weights) != 0)
        heard_steps = np.where(arrives, steps[links.senders], heard_steps)
        steps += _is_ready(links, steps, heard_steps, n_steps)
    raise plans.too_slow(plans.MOST_ROUNDS)


def send_plan(channel: Channel, plan: Floats, values: Floats, n_rounds: int) -> Floats:
    """The (N, k) `values` after a plan, for which `n_rounds` are the `rounds_needed`."""
    topology, placement = channel.topology, channel.placement
    edges = EdgeChannel(topology, placement, channel.tally, channel.form, channel.stages)
    links = edges.links
    weights = topology.link_weights[placement.links, None]
    steps = np.zeros(len(values), int)
    current, previous = values.copy(), values.copy()
    inbox = np.zeros((len(links.senders), edges.form.width))  # the last message on each link
    inbox[:, 0] = _NOTHING_HEARD
    heard_steps = inbox[:, 0]
    heard_current, heard_previous = np.hsplit(inbox[:, 1:], 2)

    edges.announce(n_rounds)
    for _ in range(n_rounds):
        sent = np.column_stack([steps, current, previous])
        messages = edges.deliver(sent)
        inbox[messages.links[~messages.is_lost]] = messages.payload[~messages.is_lost]
        inbox[links.is_own] = sent

        is_ahead = heard_steps > steps[links.receivers]
        at_own_step = np.where(is_ahead[:, None], heard_previous, heard_current)
        heard = np.add.reduceat(weights * at_own_step, links.starts[:-1].astype(int))
        ready = _is_ready(links, steps, heard_steps, len(plan))
        pull, momentum = np.hsplit(plan[steps[ready]], 2)
        advanced = plans.advance(current[ready], previous[ready], heard[ready], pull, momentum)
        previous[ready] = current[ready]
        current[ready] = advanced
        steps += ready
    return current


def _is_ready(links: Links, steps: Integers, heard_steps: Floats | Integers, last: int) -> Flags:
    """Which agents have a step left to take, and have heard all that they need for it."""
    slowest = np.minimum.reduceat(heard_steps, links.starts[:-1].astype(int))
    return (slowest == steps) & (steps < last)
