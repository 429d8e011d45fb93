"""The choice among a learner's candidates, from trials that are not reported."""

from dataclasses import asdict
from itertools import groupby
from numbers import Real
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.rules.schedules import is_built_in
from marlpe.metrics import cost_to_reach
from marlpe.studies.spec.labels import as_text
from marlpe.studies.spec.learner_entries import LearnerSpec
from marlpe.studies.spec.settings import StudySettings
from marlpe.studies.trials.plan import Combination, StudyPlan

_LAST_SHARE = 0.1  # of the points: a single one would be too noisy to choose by


def choose(
    plan: StudyPlan, settings: StudySettings, trials: list[dict[str, Floats]]
) -> tuple[list[Combination], list[str]]:
    """Each learner's best candidate on each network, and notes on the choices that are doubtful.

    `trials` has the curves of one task's tuning trials, with a row for each combination to tune.
    """
    curves = {
        combination: {name: np.array([trial[name][row] for trial in trials]) for name in trials[0]}
        for row, combination in enumerate(plan.combinations_to_tune())
    }
    chosen = []
    notes = []
    for _, group in groupby(plan.combinations(), key=lambda each: (each.network, each.learner)):
        candidates = list(group)
        best = candidates[0]
        if best in curves:
            best = min(candidates, key=lambda each: _score(curves[each], plan, settings))
            notes += _doubts(plan.learners[best.learner], best.candidate, curves[best])
        chosen.append(best)
    return chosen, notes


def first_point_needed(plan: StudyPlan, settings: StudySettings) -> int:
    """The index of the first point that can bear on the choice. Each may cost an agreement."""
    if settings.tuning.goal != "error" or "msbe" in plan.metrics:
        return 0
    return len(plan.points) - _n_last(plan)


def _n_last(plan: StudyPlan) -> int:
    return max(1, int(_LAST_SHARE * len(plan.points)))


def _score(curves: dict[str, Floats], plan: StudyPlan, settings: StudySettings) -> list[float]:
    """What ranks a candidate, in turn: its divergences, its cost to the level, its last error."""
    errors = curves[settings.tuning.metric or plan.metrics[0]]  # (trials, points)
    goal = settings.tuning.goal
    cost = 0.0
    if goal != "error" and settings.level is not None:
        costs = plan.points if goal == "samples" else curves[goal]
        cost = cost_to_reach(settings.level, errors, costs).mean()
    return [curves["diverged"][:, -1].sum(), cost, errors[:, -_n_last(plan) :].mean()]


def _doubts(learner: LearnerSpec, best: int, curves: dict[str, Floats]) -> list[str]:
    """A sentence if even the best diverged, or for each number with no candidate beyond it."""
    columns = learner.columns[best]
    if curves["diverged"].any():
        return [f"Every candidate of {columns['learner']} diverged in tuning: try other values."]
    notes = []
    tried = [_numbers(candidate) for candidate in learner.candidates]
    for name, chosen in tried[best].items():
        values = {numbers[name] for numbers in tried if name in numbers}
        if len(values) > 2 and chosen in (min(values), max(values)):
            notes.append(
                f"Tuning gave {columns['learner']} the {name} {as_text(chosen)}, at the end "
                "of its candidates. A value beyond it may be better."
            )
    return notes


def _numbers(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that are numbers, and the numbers of those that are schedules, by name."""
    named = dict(settings)
    for key, value in settings.items():
        if is_built_in(value):
            kind = type(value).__name__
            named |= {f"{key} {kind} with {name}": each for name, each in asdict(value).items()}
    return {name: value for name, value in named.items() if isinstance(value, Real)}
