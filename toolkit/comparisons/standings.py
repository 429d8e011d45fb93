"""The figures of a comparison, as plain values for its text and its plot."""

from typing import Any, NamedTuple

from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import Estimate


class Standing(NamedTuple):
    """How one team fared under one policy."""

    policy: str
    score: Estimate
    difference: Estimate | None  # in score, from the first policy
    discounted: float | None  # the mean discounted return, unless that is the score
    win_rate: float | None
    by_training_seed: Floats | None  # the scores of a list of policies


class Standings(NamedTuple):
    """Those of all policies and teams.

    Attributes:
        quantity: what a score is: the episode return, or the discounted one if some never end.
        by_team: in the order of the policies. Where all agents are one team, it is `None`.
        info: by policy, the mean of each key that was kept.
        episodes: the number in each run.
    """

    settings: dict[str, Any]
    quantity: str
    by_team: dict[str | None, list[Standing]]
    info: dict[str, dict[str, Estimate]]
    episodes: list[int]
