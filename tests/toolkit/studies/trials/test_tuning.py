"""The choice among candidates."""

from numpy.testing import assert_array_equal

from marlpe import Study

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
