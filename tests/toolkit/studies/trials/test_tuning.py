"""The choice among candidates."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from marlpe import Study
from marlpe.studies.planning import make_plan
from marlpe.studies.trials.tuning import choose

BASE = {"env": "marlpe/three_state", "gamma": 0.8, "samples": 200, "every": 50, "trials": 2}
LOCAL = {"critic": "local"}
TUNED = LOCAL | {"tune": {"step_size": [0.001, 0.01, 0.3]}}


def run(**settings):
    return Study(**BASE | settings).run(workers=1)


def test_a_plot_adds_its_metric_and_changes_no_choice():
    plain = run(learners=TUNED)
    plotted = run(learners=TUNED, plots=[{"y": "consensus_error"}, {"y": "value_error"}])
    assert plotted.metrics == ["relative_error", "consensus_error", "value_error"]
    assert plotted.summary[0]["step_size"] == 0.3
    assert_array_equal(plotted.table["relative_error"], plain.table["relative_error"])
    other = run(learners=TUNED, tuning={"metric": "consensus_error"})
    assert (other.metrics, other.summary[0]["step_size"]) == (plain.metrics, 0.001)


def test_tuning_says_when_all_candidates_diverge():
    (note,) = run(learners=LOCAL | {"tune": {"step_size": [50, 100, 200]}}).notes
    assert note.startswith("Every candidate of local diverged")


@pytest.mark.parametrize(("goal", "on_ring"), [("error", 1), ("samples", 0), ("rounds", 2)])
def test_each_network_gets_the_candidate_that_best_meets_the_goal(goal, on_ring, tmp_path):
    grid = {"learners": ["lstd", TUNED], "networks": ["ring", "star"]}
    study = Study(**BASE | grid | {"samples": 100}, level=0.5, tuning={"goal": goal})
    plan, _ = make_plan(study, tmp_path)
    # The level is reached first, with the least error, or in the fewest rounds.
    ring = [[1, 0.5, 0.4], [1, 0.6, 0.1], [1, 0.6, 0.3]]
    star = [[1, 0.9, 0.8], [1, 0.1, 0.0], [1, 0.9, 0.7]]  # the second is marked as diverged
    trial = {
        "relative_error": np.array(ring + star),
        "rounds": np.outer([9, 9, 1, 1, 1, 1], [0, 1, 2]),
        "diverged": np.outer([0, 0, 0, 0, 1, 0], [0, 0, 1]),
    }
    chosen, _ = choose(plan, study, [trial])
    assert chosen == [(0, 0, 0), (0, 1, on_ring), (1, 0, 0), (1, 1, 2)]


def test_lists_within_a_schedule_give_a_grid_of_schedules():
    schedules = {"schedule": "harmonic", "scale": [1, 3, 9], "offset": [30, 3000]}
    each = run(learners=LOCAL | {"step_size": schedules, "label": "TD"})
    assert len({row["learner"] for row in each.summary}) == 6
    best = min(each.summary, key=lambda row: row["relative_error"])
    assert best["step_size"] == "schedule=harmonic scale=9 offset=30"

    tuned = run(learners=LOCAL | {"tune": {"step_size": [0.001, schedules]}})
    assert tuned.summary[0]["relative_error"] == best["relative_error"]
    (note,) = tuned.notes
    assert "the step_size Harmonic with scale 9, at the end of its candidates" in note
