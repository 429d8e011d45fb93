"""The figures of a comparison, as plain values for its text and its plot."""

from typing import Any, NamedTuple

from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import Estimate


class Standing(NamedTuple):
    """How one team fared under one policy."""

    policy: str
    episode_return: Estimate
    difference: Estimate | None  # in episode return, from the first policy
    discounted: float
    win_rate: float | None
    by_training_seed: Floats | None  # the mean episode returns of a list of policies
    episodes: int  # in each run, or in the shortest


class Standings(NamedTuple):
    """Each team's, in the order of the policies. Where all agents are one team, it is `None`."""

    settings: dict[str, Any]
    by_team: dict[str | None, list[Standing]]
