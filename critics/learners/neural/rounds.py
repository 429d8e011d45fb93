"""A round of neural critics. A message is the parameters and buffers, and then Adam's divisors.

Compressed or late messages take care. The divisors are tiny and span many orders of magnitude, so
each kind is sent as a vector of its own, of fourth roots. And mixing by differences can take one to
zero, where it would cause a huge step, so none may fall by much.
"""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs.conditions import Conditions
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.messages import MessageForm

_POWER = 4
_LEAST_SHARE = 0.25  # of a divisor, that is left after a round


class MessageParts(NamedTuple):
    """How many of each there are in one agent's message."""

    n_parameters: int
    n_buffered: int  # the numbers in buffers
    n_divisors: int  # for each parameter


def message_form(parts: MessageParts, conditions: Conditions) -> MessageForm:
    length = parts.n_parameters + parts.n_buffered
    if conditions.compresses or conditions.delay:
        return MessageForm("mix", length, 1 + parts.n_divisors)
    return MessageForm("mix", length + parts.n_divisors * parts.n_parameters)


def exchange(channel: Channel, parts: MessageParts, message: Floats) -> Floats:
    """One round, (N, k) -> (N, k)."""
    channel.announce(1)
    form = channel.form
    if form.n_vectors == 1:
        return channel.exchange(message)

    n_agents = len(message)
    divisors = message[:, form.length :].reshape(n_agents, parts.n_divisors, parts.n_parameters)
    sent = np.zeros((n_agents, form.n_vectors, form.length))
    sent[:, 0] = message[:, : form.length]
    sent[:, 1:, : parts.n_parameters] = divisors ** (1 / _POWER)

    heard = channel.exchange(sent.reshape(n_agents, -1)).reshape(sent.shape)
    roots = np.maximum(heard[:, 1:, : parts.n_parameters], 0)
    divisors = np.maximum(roots**_POWER, _LEAST_SHARE * divisors)
    return np.hstack([heard[:, 0], divisors.reshape(n_agents, -1)])
