"""What a study's tables, legends and printed summary say of its runs."""

import numpy as np

from marlpe import Study

BASE = {"env": "marlpe/three_state", "gamma": 0.8, "samples": 200, "every": 50, "trials": 2}
LOCAL = {"critic": "local"}
TUNED = LOCAL | {"tune": {"step_size": [0.001, 0.01, 0.3]}}


def run(**settings):
    return Study(**BASE | settings).run(workers=1)


def legend(results, **plot):
    return [text.get_text() for text in results.plot(**plot).legends[0].texts]


def test_defaults_are_recorded_where_another_run_differs():
    learners = ["local", LOCAL | {"local_steps": 5}, "lstd"]
    results = run(learners=learners, networks=["ring", {"name": "ring", "link_failure": 0.2}])
    assert [row["local_steps"] for row in results.summary[:3]] == [20, 5, None]
    (found,) = results.select(critic="local", local_steps=5, network_link_failure=0.2)
    assert found is results.runs[4]
    assert legend(results, x="local_steps", only={"network": "ring"}) == ["local"]
    assert legend(results, x="network_link_failure") == ["local", "local, local_steps = 5", "lstd"]


def test_lines_against_a_setting_keep_their_labels():
    learners = [
        "lstd",
        LOCAL | {"label": "A", "step_size": [0.1, 0.3]},
        LOCAL | {"label": "B", "step_size": [0.01, 0.03], "agree": False},
        LOCAL | {"label": "C {step_size}", "step_size": [0.1, 0.2], "local_steps": 2},
        LOCAL | {"label": "C {step_size}", "step_size": 0.3, "local_steps": 3},
    ]
    results = run(learners=learners)
    expected = ["A", "B", "C …, local_steps = 2", "C …, local_steps = 3"]
    assert legend(results, x="step_size") == expected
    assert results.plot(x="step_size").axes[0].lines[1].get_xdata().tolist() == [0.01, 0.03]


def test_a_label_tells_tuned_and_default_settings():
    learner = TUNED | {"label": "K {local_steps}, step {step_size}"}
    results = run(learners=learner, env_kwargs={"n_agents": [3, 4]})
    assert results.summary[0]["learner"] == "K 20, step 0.3"
    assert len(results.select(learner="K 20, step {step_size}")) == 2
    assert legend(results, x="env_n_agents") == ["K 20, step tuned"]


def test_the_summary_counts_the_trials_that_reach_the_level():
    best = np.sort(run(learners="local", trials=3).runs[0].curves["relative_error"].min(1))
    assert str(run(learners="local", trials=3, level=best[1:].mean())).endswith("2 of 3")
    assert str(run(learners="local", trials=3, level=best[0] / 2)).endswith("never")


def test_each_x_has_lines_of_its_own():
    results = run(learners=LOCAL | {"step_size": [0.1, 0.3]})
    in_time, by_step = results.plot(x=["samples", "step_size"]).axes
    assert in_time.get_legend_handles_labels()[1] == [f"local, step_size = {a}" for a in (0.1, 0.3)]
    assert in_time.lines[0].get_xdata().tolist() == [0, 50, 100, 150, 200]
    (line,), labels = by_step.get_legend_handles_labels()
    assert (labels, line.get_xdata().tolist()) == (["local"], [0.1, 0.3])


def test_a_line_that_lies_beyond_a_limit_gets_a_note():
    (axes,) = run(learners=LOCAL).plot(x="samples", limits={"relative_error": 1e-9}).axes
    assert "above 1e-09 throughout" in axes.texts[0].get_text()
