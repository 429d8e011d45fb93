"""What one part of a study may not change in another, and what its tables and legends say."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from marlpe import Study
from marlpe.critics import CustomTD

BASE = {"env": "marlpe/three_state", "gamma": 0.8, "samples": 200, "every": 50, "trials": 2}
LOCAL = {"critic": "local"}
TUNED = LOCAL | {"tune": {"step_size": [0.001, 0.01, 0.3]}}
WORLD = """
import numpy as np
from marlpe.envs import TabularMDP

def double(x):
    return 2 * x

def make(files, shape, extra):
    assert extra is None
    rewards = shape(np.loadtxt(files["r"][0]))
    return TabularMDP([[1, 0], [1, 0]], rewards, features=[[1], [1]], start=[1, 0])
"""


def run(out=None, **settings):
    return Study(**BASE | settings).run(out, workers=1)


def legend(results, **plot):
    return [text.get_text() for text in results.plot(**plot).legends[0].texts]


def test_a_plot_adds_its_metric_and_changes_no_choice():
    plain = run(learners=TUNED)
    plotted = run(learners=TUNED, plots=[{"y": "consensus_error"}, {"y": "value_error"}])
    assert plotted.metrics == ["relative_error", "consensus_error", "value_error"]
    assert plotted.summary[0]["step_size"] == 0.3
    assert_array_equal(plotted.table["relative_error"], plain.table["relative_error"])
    other = run(learners=TUNED, tuning={"metric": "consensus_error"})
    assert (other.metrics, other.summary[0]["step_size"]) == (plain.metrics, 0.001)


def test_learners_and_the_policy_do_not_share_the_global_generator(monkeypatch):
    class Noisy(CustomTD):
        sigma: float = 0.05

        def send(self, kept, step):
            return (kept[0] + self.sigma * np.random.randn(*kept[0].shape),)  # noqa: NPY002

    def errors(*learners):
        task = {"env": "marlpe/synthetic", "env_kwargs": {"n_agents": 3}, "samples": 60}
        results = run(**task, policy=lambda seen: np.random.randint(2), learners=list(learners))  # noqa: NPY002
        return [each.curves["msbe"] for each in results.runs]

    monkeypatch.setattr("marlpe.studies.trials.samples._BLOCK_NUMBERS", 400)
    together = errors("local", {"critic": Noisy, "sigma": 0.5}, Noisy)
    assert_array_equal(together[::2], errors("local") + errors(Noisy))


def test_env_kwargs_name_files_and_objects_beside_the_study(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "world.py").write_text(WORLD)
    (home / "r.txt").write_text("1 1\n0 0\n")
    (home / "s.toml").write_text(
        'env = "world.py:make"\nlearners = "local"\nmetrics = "mean_squared_error"\nplots = []\n'
        'env_kwargs = { files.r = ["r.txt"], shape = "world.py:double", extra = "none" }\n'
        "gamma = 0.5\nsamples = 10\ntrials = 1"
    )

    def again(folder):
        return Study.load(folder / "s.toml").run(folder / "out", workers=1)

    table = again(home).table
    assert table["mean_squared_error"][0] == pytest.approx(4**2)
    assert table["env_files"][0] == "r=['r.txt']"
    moved = home.rename(tmp_path / "moved")
    assert again(moved).notes == []
    (moved / "r.txt").write_text("1 1\n5 5\n")  # a state that is never visited
    assert "has changed" in again(moved).notes[0]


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
    assert results.plot(x="step_size").axes[0].lines[2].get_xdata().tolist() == [0.01, 0.03]


def test_a_label_tells_tuned_and_default_settings():
    learner = TUNED | {"label": "K {local_steps}, step {step_size}"}
    results = run(learners=learner, env_kwargs={"n_agents": [3, 4]})
    assert results.summary[0]["learner"] == "K 20, step 0.3"
    assert len(results.select(learner="K 20, step {step_size}")) == 2
    assert legend(results, x="env_n_agents") == ["K 20, step tuned"]


def test_msbe_is_charged_for_every_agreement_that_it_uses():
    once, each = (run(learners="lstd", metrics=name) for name in ("relative_error", "msbe"))
    for cost in ("rounds", "floats"):
        assert_array_equal(each.runs[0].curves[cost], once.runs[0].curves[cost].cumsum(1))
    assert "counts them all" in each.notes[0]
    with pytest.raises(ValueError, match="name it in metrics"):
        run(learners="lstd", plots={"y": "msbe"})


def test_the_summary_counts_the_trials_that_reach_the_level():
    best = np.sort(run(learners="local", trials=3).runs[0].curves["relative_error"].min(1))
    assert str(run(learners="local", trials=3, level=best[1:].mean())).endswith("2 of 3")
    assert str(run(learners="local", trials=3, level=best[0] / 2)).endswith("never")


def test_tuning_says_when_all_candidates_diverge():
    (note,) = run(learners=LOCAL | {"tune": {"step_size": [50, 100, 200]}}).notes
    assert note.startswith("Every candidate of local diverged")


def test_figures_that_are_no_longer_drawn_move_aside(tmp_path, monkeypatch):
    monkeypatch.setattr("marlpe.studies.running._render", lambda *arguments: {"png": b""})
    run(tmp_path, learners="local", plots={"name": "a"})
    results = run(tmp_path, learners="local", plots={"name": "b"})
    assert [file.name for file in tmp_path.glob("*.png")] == ["b.png"]
    (moved,) = tmp_path.glob("earlier/*/a.png")
    assert str(moved.parent) in results.notes[0]
