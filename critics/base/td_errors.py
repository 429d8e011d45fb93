"""The TD errors of a critic's last update, which cost little unless they are read.

A learner hands over the squared errors that it has found anyway. Samples whose errors it has not
found wait here, and are scored only when `td_error` is read or the values are about to change.
"""

from collections.abc import Callable

import numpy as np

from marlpe._core.arrays import Flags, Floats
from marlpe._core.numerics.compiling import kernel
from marlpe.critics.rules.direction import td_error
from marlpe.critics.rules.samples import Samples

Found = tuple[Floats | float, Samples | None]
"""Each agent's sum of squared errors, and any samples that it leaves out. Those must last."""

Score = Callable[[Samples], Floats]
"""Each agent's sum of squared errors on the samples, by the values that it holds now."""


class LastUpdate:
    """What `td_error` is made from.

    Args:
        has_absences: whether an agent may miss a sample, as in the own view.
    """

    def __init__(self, n_agents: int, has_absences: bool) -> None:
        self._n_agents = n_agents
        self._has_absences = has_absences
        self._found: Found | None = None
        self._n_samples: Floats | int = 0

    def note(self, samples: Samples, found: Found | None) -> None:
        """Replace the last update with one that has succeeded."""
        self._found = found
        self._n_samples = samples.rewards.size // self._n_agents
        if self._has_absences and np.count_nonzero(samples.terminated):
            self._n_samples -= absences(samples).sum((0, 1))

    def settle(self, score: Score) -> None:
        """Score the samples that wait."""
        if self._found is None:
            return
        squares, waiting = self._found
        if waiting is not None and len(waiting.rewards):
            self._found = squares + score(waiting), None

    def root_mean_squares(self, score: Score) -> Floats:
        """(N,), with NaN for an agent that had no sample."""
        self.settle(score)
        means = np.full(self._n_agents, np.nan)
        if self._found is not None:
            squares, _ = self._found
            np.divide(squares, self._n_samples, out=means, where=self._n_samples > 0)
        return np.sqrt(means)


def absences(samples: Samples) -> Flags:
    """(T, B, N) in the own view. An absent agent is terminated, with no reward and no features."""
    is_absent = samples.terminated & (samples.rewards == 0)
    is_absent[is_absent] = ~samples.features[is_absent].any(-1)
    return is_absent


@kernel
def squared_errors(
    rewards: Floats, values: Floats, next_values: Floats, terminated: Flags, gamma: float
) -> Floats:
    """Each agent's sum of squared TD errors, (N,), from arrays as `Samples` has them."""
    n_steps, n_copies, n_agents = rewards.shape
    squares = np.zeros(n_agents)
    for t in range(n_steps):
        for b in range(n_copies):
            for i in range(n_agents):
                viewer = i if terminated.shape[2] > 1 else 0
                discount = 0.0 if len(terminated) and terminated[t, b, viewer] else gamma
                value_change = discount * next_values[t, b, i] - values[t, b, i]
                squares[i] += td_error(rewards[t, b, i], value_change) ** 2
    return squares
