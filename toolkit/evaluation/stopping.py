"""When an evaluation has run long enough. Each rule is a `Revise` of its budget."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from marlpe.estimators.base import RETURN_COLUMNS
from marlpe.estimators.intervals import all_tie, half_width
from marlpe.evaluation.findings import Evaluation
from marlpe.evaluation.reporting import make_report
from marlpe.experience.budget import (
    DEFAULT_STEPS,
    MOST_DEFAULT_STEPS,
    MOST_EPISODES,
    MOST_STEPS,
    TRAINING_SHARE,
    Budget,
    Count,
)
from marlpe.text import number

_FEWEST_EPISODES = 30  # fewer tell too little of their own spread to stop by it
_WARY_EPISODES = 200  # in which an outcome with a chance of 2% all but surely comes
_MOST_TIES = 1000  # episodes, after which a run for a precision believes that returns do not vary
_MOST_GROWTH = 4  # from one look to the next, since the critic's help grows as well
_LEAST_TRAINING_GROWTH = 1.1  # or else training ends, and at least so much is held out
_LEAST_GROWTH = 1.02
_UNDERSHOOT = 0.95  # of the episodes that training foretells. Later looks cost little.


def for_rare_outcomes(
    evaluation: Evaluation, budget: Budget, done: Count, is_training: bool
) -> Budget | None:
    """Double the default budget while all returns tie, or some team's are very skewed."""
    extended = budget.extended(done)
    return extended if extended and (_all_tie(evaluation) or _are_skewed(evaluation)) else None


def first_budget(cap: Budget) -> Budget:
    """That of a run for a precision, until its first look at the intervals."""
    episodes = min(_FEWEST_EPISODES, cap.episodes or MOST_EPISODES)
    return Budget(episodes=episodes, most_steps=cap.steps or MOST_STEPS)


@dataclass(frozen=True)
class ForPrecision:
    """Go on until every team's estimates have at most this half-width, or `cap` is met."""

    evaluation: Evaluation
    precision: float
    cap: Budget

    def __call__(self, budget: Budget, done: Count, is_training: bool) -> Budget | None:
        self.evaluation.find_luck(is_final=not is_training)
        needed = self._episodes_for_precision()
        most = self.cap.episodes or MOST_EPISODES
        if needed > MOST_EPISODES and self.cap.episodes == MOST_EPISODES:
            most = _FEWEST_EPISODES  # it would be hopeless, and the user has set no cap
        wanted = _part_way(needed, done.episodes) if is_training else needed
        wanted = max(wanted, self._episodes_for_rare_outcomes(done))
        wanted = min(wanted, _MOST_GROWTH * done.episodes, most)

        if is_training:
            wanted = _while_training(wanted, done.episodes)
        elif wanted > done.episodes and done.steps < budget.most_steps:
            wanted = max(wanted, _LEAST_GROWTH * done.episodes)
        else:
            if needed > done.episodes:
                self.evaluation.setup.notes.append(self._shortfall(needed))
            return None
        return replace(budget, episodes=min(math.ceil(wanted), most))

    def _episodes_for_precision(self) -> float:
        """About how many it takes for both returns of every team, as far as those are known."""
        whole = make_report(self.evaluation)
        needed = 0.0
        for report, discounted in product([whole, *whole.teams.values()], RETURN_COLUMNS):
            returns = report.table[RETURN_COLUMNS[discounted]]
            if not np.isnan(returns).any():
                excess = min(half_width(report.estimate(discounted)) / self.precision, 1e50)
                # Where returns tie, the width is that of an unseen share, which falls as 1/n.
                ties = all_tie(returns, self.evaluation.largest_reward)
                needed = max(needed, report.episodes * (excess if ties else excess**2))
        return needed

    def _episodes_for_rare_outcomes(self, done: Count) -> float:
        """More while those may be missing: the interval is narrow just when they are."""
        doubled = done.episodes * min(2, MOST_DEFAULT_STEPS / done.steps)
        if _all_tie(self.evaluation):
            return min(doubled, _MOST_TIES)
        if _are_skewed(self.evaluation):
            return doubled
        return min(_WARY_EPISODES, done.episodes * DEFAULT_STEPS / done.steps)

    def _shortfall(self, needed: float) -> str:
        text = f"The run stopped short of the precision {number(self.precision)}"
        if needed > MOST_EPISODES:
            return f"{text}, which would take more than the limit of {MOST_EPISODES:,} episodes."
        return f"{text} at its cap. That would take about {float(f'{needed:.2g}'):,.0f} episodes."


def _part_way(needed: float, n_trained: int) -> float:
    """A budget whose training ends about midway, since few episodes foretell too many."""
    midway = math.sqrt(needed * n_trained) / TRAINING_SHARE
    return min(needed, _LEAST_TRAINING_GROWTH * midway)


def _while_training(wanted: float, n_trained: int) -> float:
    """The next budget. Once training is near its share of `wanted`, that is one which ends it."""
    least = _LEAST_TRAINING_GROWTH * n_trained
    if TRAINING_SHARE * wanted >= least:
        return wanted
    foretold = min(_UNDERSHOOT * wanted, n_trained / TRAINING_SHARE)
    return max(foretold, least, _FEWEST_EPISODES)


def _all_tie(evaluation: Evaluation) -> bool:
    return bool(evaluation.estimators.agent_returns.moments.ties(evaluation.largest_reward).all())


def _are_skewed(evaluation: Evaluation) -> bool:
    scale = evaluation.largest_reward
    return any(each.has_skewed_returns(scale) for each in evaluation.assessments)
