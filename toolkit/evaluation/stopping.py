"""When an evaluation has run long enough. Each rule is a `Revise` of its budget."""

import math
from dataclasses import dataclass, replace

import numpy as np

from marlpe.estimators.intervals import all_tie, half_width
from marlpe.evaluation.findings import Evaluation
from marlpe.evaluation.reporting import make_report
from marlpe.experience.budget import MOST_EPISODES, MOST_STEPS, TRAINING_SHARE, Budget, Count
from marlpe.reports.report import Report
from marlpe.text import number

_FEWEST_EPISODES = 30  # fewer tell too little of their own spread to stop by it
_MOST_GROWTH = 4  # from one look to the next, since the critic's help grows as well
_LEAST_TRAINING_GROWTH = 1.1  # or else training ends, and at least so much is held out
_LEAST_GROWTH = 1.02
_UNDERSHOOT = 0.95  # of the episodes that training foretells. Later looks cost little.


def for_rare_outcomes(
    evaluation: Evaluation, budget: Budget, done: Count, is_training: bool
) -> Budget | None:
    """Double the default budget while all returns tie, or some team's are very skewed."""
    extended = budget.extended(done)
    if extended is None:
        return None
    by_agent = evaluation.estimators.agent_returns
    scale = by_agent.largest_reward
    is_skewed = any(each.has_skewed_returns(scale) for each in evaluation.assessments)
    return extended if is_skewed or by_agent.moments.ties(scale).all() else None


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
        report = make_report(self.evaluation)
        needed = max(self._episodes_needed(each) for each in (report, *report.teams.values()))
        most = self.cap.episodes or MOST_EPISODES
        if needed > most == MOST_EPISODES and not self.cap.steps:
            most = _FEWEST_EPISODES  # it would be hopeless, and the user has set no cap
        wanted = min(needed, _MOST_GROWTH * done.episodes, most)

        if is_training:
            least = _LEAST_TRAINING_GROWTH * done.episodes
            if TRAINING_SHARE * wanted < least:
                foretold = min(_UNDERSHOOT * wanted, done.episodes / TRAINING_SHARE)
                wanted = max(foretold, least, _FEWEST_EPISODES)
        elif needed <= done.episodes:
            return None
        elif done.episodes >= most or done.steps >= budget.most_steps:
            self.evaluation.setup.notes.append(self._shortfall(needed))
            return None
        else:
            wanted = max(wanted, _LEAST_GROWTH * done.episodes)
        return replace(budget, episodes=min(math.ceil(wanted), most))

    def _episodes_needed(self, report: Report) -> float:
        """About how many would give the precision for both of its returns that are known."""
        needed = 0.0
        for discounted, returns in ((True, report.returns), (False, report.episode_returns)):
            if not np.isnan(returns).any():
                excess = min(half_width(report.estimate(discounted)) / self.precision, 1e50)
                # Where returns tie, the width is that of an unseen share, which falls as 1/n.
                ties = all_tie(returns, self.evaluation.largest_reward)
                needed = max(needed, report.episodes * (excess if ties else excess**2))
        return needed

    def _shortfall(self, needed: float) -> str:
        text = f"The run stopped short of the precision {number(self.precision)}"
        if needed > MOST_EPISODES:
            return f"{text}, which would take more than the limit of {MOST_EPISODES:,} episodes."
        return f"{text} at its cap. That would take about {float(f'{needed:.2g}'):,.0f} episodes."
