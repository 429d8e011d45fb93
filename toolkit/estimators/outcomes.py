"""Which team won each episode."""

from collections.abc import Mapping

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.estimators.base import Columns

_LEVEL = 1e-9  # relatively: returns that are closer differ by rounding


def outcomes(returns: Mapping[str, Floats]) -> dict[str, Columns]:
    """Each team's columns `win` and `draw`: its return is the highest, alone or with another's."""
    stacked = np.array(list(returns.values()))
    is_top = stacked >= stacked.max(0) - _LEVEL * np.abs(stacked).max(0)
    has_winner = is_top.sum(0) == 1
    return {
        team: {"win": at_top & has_winner, "draw": at_top & ~has_winner}
        for team, at_top in zip(returns, is_top, strict=True)
    }
