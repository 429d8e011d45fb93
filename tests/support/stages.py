"""Stages for tests, and the way to put one on every channel."""

from unittest.mock import patch

from marlpe.critics import Traffic
from marlpe.critics.messaging.stages import stages_for


def added_stage(stage):
    """A block in which messages pass this stage before the usual ones."""
    return patch(
        "marlpe.critics.messaging.opening.stages_for",
        lambda conditions, weighting: [stage, *stages_for(conditions, weighting)],
    )


class Recorder:
    """Changes nothing, and notes what passes."""

    holds, is_exact = (), True

    def __init__(self):
        self.rounds, self.receivers = [], []

    def __call__(self, messages, held):
        self.rounds.append(messages)
        self.receivers += messages.receivers.tolist()
        return messages

    @property
    def traffic(self):
        floats = sum(len(each.payload) * each.floats for each in self.rounds)
        return Traffic(len(self.rounds), len(self.receivers), floats)
