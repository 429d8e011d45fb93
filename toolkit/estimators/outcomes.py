"""Which team won each episode."""

from collections.abc import Mapping

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.estimators.base import Columns

_ROUNDING = 2e-7  # relatively, of rewards in float32


def outcomes(returns: Mapping[str, Floats], largest_reward: float) -> dict[str, Columns]:
    """Each team's columns `win` and `draw`: its return is the highest, alone or with another's.

    There are no columns if some episodes never end, since nobody is known to have won those.
    """
    stacked = np.array(list(returns.values()))
    if np.isnan(stacked).any():
        return {team: {} for team in returns}
    # Rewards that cancel leave their own rounding in a return that is far smaller.
    size = np.maximum(np.abs(stacked).max(0), largest_reward)
    is_top = stacked >= stacked.max(0) - _ROUNDING * size
    has_winner = is_top.sum(0) == 1
    return {
        team: {"win": at_top & has_winner, "draw": at_top & ~has_winner}
        for team, at_top in zip(returns, is_top, strict=True)
    }
