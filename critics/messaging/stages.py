"""The stages that there are, and which of them a network's messages pass."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs.conditions import Conditions
from marlpe.critics.graphs.rounds import Weighting
from marlpe.critics.messaging.messages import Messages, Stage

PENDING = "pending"


class RunningSums:
    """Lets a pushed share that is lost arrive with the next message on its link.

    A sender sends the sum of all its shares so far, and the receiver subtracts the last sum that
    it got. What is pending is their difference, which unlike the sums stays small.
    """

    holds: tuple[str, ...] = (PENDING,)
    is_exact = True

    def __call__(self, messages: Messages, held: dict[str, Floats]) -> Messages:
        pending = held[PENDING]
        owed = messages.weights[:, None] * messages.payload
        owed += pending.take(messages.links, axis=0)
        pending[messages.links] = np.where(messages.is_lost[:, None], owed, 0.0)
        return messages._replace(payload=owed, weights=np.ones(len(owed)))


def stages_for(conditions: Conditions, weighting: Weighting) -> list[Stage]:
    """The stages of every message on such a network, in order from sender to receiver."""
    stages: list[Stage] = []
    if weighting == "push" and conditions.message_loss:
        stages.append(RunningSums())
    return stages
