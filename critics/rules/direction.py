"""The direction g in which a sample moves an agent's weights w.

    z     <- rho (gamma lam z + phi)                the trace, which restarts with each episode
    delta  = r + (gamma phi' - phi) . w             the TD error
    g      = delta z

Every direction is a sum of *terms* of that form, (r + change . w) z. Each copy of the environment
gives one. An average reward or a gradient correction adds entries to w, and terms that use them.
So schemes and least squares need to know of neither.
"""

from typing import NamedTuple

from marlpe._core.numerics.compiling import rule
from marlpe.critics.rules.scheme import Vector


class Direction(NamedTuple):
    """The settings that decide a direction."""

    gamma: float
    lam: float
    has_reward_rate: bool = False  # w ends with the average reward, mu
    has_correction: bool = False  # w ends with the d entries of the gradient correction, h

    def n_entries(self, n_features: int) -> int:
        """The length of w."""
        if self.has_correction:
            return 2 * n_features
        return n_features + 1 if self.has_reward_rate else n_features


@rule
def trace(decayed: Vector, features: Vector, ratio: float) -> Vector:
    """z = rho (gamma lam z + phi), where `decayed` is gamma lam z."""
    return ratio * (decayed + features)


@rule
def feature_change(features: Vector, next_features: Vector, discount: float) -> Vector:
    """gamma phi' - phi. The discount is gamma, or 0 after termination."""
    return discount * next_features - features


@rule
def td_error(reward: Vector, value_change: Vector) -> Vector:
    """delta = r + gamma V' - V. With linear values, `value_change` is `feature_change` . w."""
    return reward + value_change
