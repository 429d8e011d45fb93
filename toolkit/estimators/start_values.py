"""A critic's mean value of the states in which episodes start."""

from collections.abc import Iterator

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.steps import Steps
from marlpe.critics import Critic
from marlpe.estimators.base import Estimator

_MOST_NUMBERS = 2**24  # in the starts that are kept: 128 MiB


class StartValues(Estimator):
    """Gathers the starts of all episodes, for a critic to value once it is trained.

    A linear critic's mean value is its value of the mean features, so their sum is enough. For any
    other critic the starts themselves are kept, as many as fit.
    """

    def __init__(self, gamma: float, is_linear: bool) -> None:
        self._gamma = gamma
        self._is_linear = is_linear
        self._n_episodes = 0
        self._sum: Floats = np.zeros(())
        self._kept: list[tuple[Floats, Floats]] = []  # features, and the weights of their values
        self._n_numbers = 0

    def add(self, steps: Steps) -> None:
        if self._n_numbers >= _MOST_NUMBERS:
            return
        self._n_episodes += int(np.count_nonzero(steps.times == 0))
        for features, weights in self._starts(steps):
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

    def _starts(self, steps: Steps) -> Iterator[tuple[Floats, Floats]]:
        """The features of starts, (n, [N], d), with the weights of their values, (n, [N]).

        In the own view an agent that joins late starts then, and its value is discounted.
        """
        is_first = steps.times == 0
        yield steps.states[is_first], steps.present[is_first].astype(float)
        if not steps.present.all():
            joins = ~steps.present & ~steps.terminated & steps.next_states.any(-1)
            rows = joins.any(1)
            discounts = self._gamma ** (steps.times[rows, None] + 1.0)
            yield steps.next_states[rows], np.where(joins[rows], discounts, 0.0)
