"""The choice among a learner's candidates, from trials that are not reported."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.metrics import cost_to_reach
from marlpe.studies.spec.grid import spelled
from marlpe.studies.spec.learner_entries import LearnerSpec
from marlpe.studies.spec.settings import StudySettings

_LAST_SHARE = 0.1  # of the points: a single one would be too noisy to choose by


def choose(candidates: list[dict[str, Floats]], metric: str, settings: StudySettings) -> int:
    """The best of these curves, (trials, points), by the goal and then by the last error."""

    def score(curves: dict[str, Floats]) -> tuple[float, ...]:
        errors, goal = curves[metric], settings.tuning.goal
        last = errors[:, -max(1, int(_LAST_SHARE * errors.shape[1])) :].mean()
        diverged = curves["diverged"][:, -1].sum()
        if goal == "error" or settings.level is None:
            return diverged, last
        return diverged, cost_to_reach(settings.level, errors, curves[goal]).mean(), last

    return min(range(len(candidates)), key=lambda k: score(candidates[k]))


def doubts(learner: LearnerSpec, choice: int, curves: dict[str, Floats]) -> list[str]:
    """A sentence if even the choice diverged, or for each number with no candidate beyond it."""
    columns = learner.columns[choice]
    if curves["diverged"].any():
        return [f"Every candidate of {columns['learner']} diverged in tuning: try other values."]
    return [
        f"Tuning gave {columns['learner']} the {key} {spelled(columns[key])}, at the end of its "
        "candidates. A value beyond it may be better."
        for key, values in learner.tuned.items()
        if len(values) > 2
        and np.array(values).dtype.kind in "if"
        and columns[key] in (min(values), max(values))
    ]
