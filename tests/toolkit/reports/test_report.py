import io
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import PaidForAction, Payer

from marlpe import Report, compare, evaluate
from marlpe._core import storage
from marlpe.envs import SyntheticMDP, solve
from marlpe.estimators.base import Estimator
from marlpe.estimators.collection import RunEstimators

ODD = ["[red]$x^$", "\x1b[2Jb", ("c", 1)]


def test_predictions_follow_the_state_and_the_clock():
    env = SyntheticMDP(2)
    assert_allclose(
        evaluate(env, gamma=0.5, steps=200_000).predict(np.arange(10))[:, 1],
        solve(env, gamma=0.5).values,
        rtol=0.02,
    )
    report = evaluate(Payer(), gamma=0.9, episodes=50)
    assert_allclose(
        report.predict([[0, 0], [3, 3]], step=[0, 3]), [[4.0951] * 2, [1.9] * 2], rtol=1e-6
    )
    for arguments, message in (
        (([1, 2, 3],), r"expected \(\.\.\., 2\)"),
        (([np.nan, 0],), "nan"),
        (([0, 0], -1), "step must"),
    ):
        with pytest.raises(ValueError, match=message):
            report.predict(*arguments)


@pytest.mark.parametrize(
    "options", [{}, {"view": "own", "critic": "batch"}, {"features": np.cos}], ids=str
)
def test_a_saved_report_comes_back_whole(options, tmp_path):
    report = evaluate(PaidForAction((1, 2, 3), labels=ODD), episodes=30, **options)
    report.save(tmp_path / "report")
    loaded = Report.load(tmp_path / "report", features=options.get("features"))
    assert (loaded.to_dict(), str(loaded), loaded.agents) == (
        report.to_dict(),
        str(report),
        tuple(ODD),
    )
    states = np.random.default_rng(0).random((4, 3, *report.state_shape))
    assert_array_equal(loaded.predict(states, 2), report.predict(states, 2))
    assert Report.load(tmp_path / "report").value == report.value  # the figures need no function


def test_the_dict_is_strict_json_and_the_same_for_the_same_run():
    def run():
        return evaluate(
            Payer, lambda seen: 0, env_kwargs={"rewards": np.ones(2)}, episodes=1
        ).to_dict()

    result = json.loads(json.dumps(run(), allow_nan=False))
    assert result == run()
    assert result["episode_return"] == {"mean": 5, "low": None, "high": None}
    assert result["critic"]["class"] == "ConsensusLSTD"
    assert (result["settings"]["horizon"], result["seed"]) == (5, 0)
    assert result["versions"]["numpy"] == np.__version__


def test_the_report_says_when_a_model_was_made_greedy():
    class Model:
        def predict(self, observation, deterministic=False):
            return 0, None

    for policy in (Model(), Model().predict):
        assert evaluate(Payer(), policy, episodes=2).settings["policy"].endswith("(deterministic)")


def test_names_stay_text_on_the_terminal_and_in_figures():
    env = PaidForAction((1, 2, 3), labels=ODD)
    comparison = compare(env, dict.fromkeys(ODD[:2], "random"), episodes=12)
    for result in (comparison, comparison.reports[ODD[0]]):
        assert "[red]$x^$" in str(result)
        assert "\x1b" not in str(result)
        figure = result.plot()
        figure.savefig(io.BytesIO(), format="png")  # as a formula, the first name would not parse
        labels = [
            label.get_text()
            for axes in figure.axes
            for label in axes.get_xticklabels() + axes.get_yticklabels()
        ]
        assert ODD[0] in labels


@pytest.mark.parametrize("episodes", [1, 20])
def test_a_report_with_no_spread_can_be_drawn(episodes):
    figure = evaluate(Payer(), episodes=episodes).plot()
    figure.savefig(io.BytesIO(), format="png")
    assert sum(bar.get_height() for bar in figure.axes[0].patches) == episodes


def test_a_new_estimators_column_reaches_the_report_and_its_file(monkeypatch, tmp_path):
    class LastReward(Estimator):
        def __init__(self):
            self.rewards = []

        def add(self, steps):
            self.rewards.extend(steps.rewards[steps.ends, 1])

        def by_episode(self):
            return {"last_reward": np.array(self.rewards)}

    def with_one_more_line(self, *arguments, build=RunEstimators.__init__):
        build(self, *arguments)
        self.last_reward = LastReward()

    monkeypatch.setattr(RunEstimators, "__init__", with_one_more_line)
    evaluate(Payer((1, 7)), episodes=10).save(tmp_path / "report.npz")
    assert Report.load(tmp_path / "report.npz").table["last_reward"].tolist() == [7] * 10


def test_a_file_holds_the_returns_where_format_1_has_them(tmp_path):
    evaluate(Payer(), gamma=0, episodes=2).save(tmp_path / "report.npz")
    with storage.read(tmp_path / "report.npz", "report") as tree:
        assert (tree["returns"].tolist(), tree["episode_returns"].tolist()) == ([1, 1], [5, 5])
