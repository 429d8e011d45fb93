"""The states in which an evaluation's episodes start, and a critic's mean value of them."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.steps import Steps
from marlpe.critics import Critic

_MOST_NUMBERS = 2**24


class Starts:
    """For a linear critic the sum of the start features is enough. For any other, it keeps the
    starts themselves, until they fill 128 MiB.

    In the own view an agent that joins late starts then, and its value is discounted.
    """

    def __init__(self, gamma: float, is_linear: bool) -> None:
        self._gamma, self._is_linear = gamma, is_linear
        self._sum: Floats = np.zeros(())
        self._kept: list[tuple[Floats, Floats]] = []  # features, and the weights of their values
        self._n_episodes = self._n_numbers = 0

    def add(self, steps: Steps) -> None:
        """Take in featurised steps."""
        if self._n_numbers >= _MOST_NUMBERS:
            return
        first = steps.times == 0
        found = [(steps.states[first], steps.present[first] * 1.0)]
        if not steps.present.all():
            joins = ~steps.present & ~steps.terminated & steps.next_states.any(-1)
            rows = joins.any(1)
            discounts = self._gamma ** (steps.times[rows, None] + 1.0)
            found.append((steps.next_states[rows], joins[rows] * discounts))
        self._n_episodes += int(first.sum())
        for features, weights in found:
            if self._is_linear:
                self._sum = self._sum + (weights[..., None] * features).sum(0)
            elif len(features):
                self._kept.append((features, weights.reshape(len(weights), -1)))
                self._n_numbers += features.size

    def values(self, critic: Critic) -> Floats:
        """Each agent's mean value at the start of an episode, (N,)."""
        if self._is_linear:
            return critic.value(self._sum / self._n_episodes)
        features, weights = map(np.concatenate, zip(*self._kept, strict=True))
        return (weights * critic.value(features)).sum(0) / self._n_episodes
