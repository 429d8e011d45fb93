"""Files written in format 1 must open whole in every later version. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe import Comparison, CrossPlay, FeatureStream, Report, Transitions, evaluate
from marlpe.critics import load

FOLDER = Path(__file__).parents[1] / "support" / "format_1"


def test_stored_transitions_open_and_can_be_evaluated():
    log = Transitions.load(FOLDER / "transitions.npz")
    assert (len(log), log.agents, log.continuing) == (50, ("agent_0", "agent_1", "agent_2"), False)
    assert evaluate(log, gamma=0.9).value == pytest.approx(4.0951)


ANSWERS = {
    "expected.npz": ["lstd", "consensus", "local", "batch", "primal-dual"],
    # These have options, and all but one are on networks that change or fail.
    "expected-options.npz": ["tracking", "corrected", "push-sum", "tdc", "lstd-forget"],
}


@pytest.mark.parametrize(("answers", "name"), [(k, name) for k in ANSWERS for name in ANSWERS[k]])
def test_critics_go_on_where_they_stood(answers, name):
    """Each had taken the stored transitions once. The expected weights are after a second time."""
    critic = load(FOLDER / f"{name}.npz")
    critic.update(Transitions.load(FOLDER / "transitions.npz"))
    critic.agree()
    with np.load(FOLDER / answers) as expected:
        assert_allclose(critic.weights, expected[name], rtol=1e-8)


@pytest.mark.parametrize("name", ["late-push-sum", "attacked"])
def test_critics_go_on_with_what_their_links_held(name):
    """As above. Between them they have pending, late and compressed messages."""
    critic = load(FOLDER / f"{name}.npz")
    critic.update(Transitions.load(FOLDER / "transitions.npz"))
    with np.load(FOLDER / "expected-stages.npz") as expected:
        assert_allclose(critic.weights, expected[name], rtol=1e-8)
        assert critic.traffic.bits == expected[f"{name} bits"]


def test_a_critic_from_before_bits_were_counted_has_64_for_each_number():
    traffic = load(FOLDER / "consensus.npz").traffic
    assert traffic.bits == 64 * traffic.floats > 0


def test_least_squares_goes_on_from_its_origin():
    """It has been paid 0, 2 and 4 at the features below, and has not agreed since."""
    features = np.array([[1.7e9, 1], [1.7e9 + 1, 1], [1.7e9 + 2, 1]])
    critic = load(FOLDER / "lstd-origin.npz")
    critic.update(features, [[0, 0], [4, 4], [8, 8]], features)
    critic.agree()
    assert_allclose(critic.value(features), [[0, 0], [3, 3], [6, 6]], atol=1e-4)


@pytest.mark.parametrize("env", ["marlpe/navigation", "Pendulum-v1", "Acrobot-v1"])
def test_a_stream_has_the_default_features_that_stored_critics_learned_on(env):
    with np.load(FOLDER / "default-features.npz") as stored:
        expected = stored[env.removeprefix("marlpe/")]
    assert_allclose(FeatureStream(env).take(3).features, expected, atol=1e-6)


def test_a_stored_report_opens_and_predicts():
    report = Report.load(FOLDER / "report.npz")
    assert report.monte_carlo.mean == pytest.approx(4.0951)
    assert report.agent_returns["agent_2"].mean == 15
    assert_allclose(report.predict([3, 3, 3], step=3), 1.9, rtol=1e-6)


def test_a_report_from_before_teams_does_all_that_a_new_one_does(tmp_path):
    report = Report.load(FOLDER / "report.npz")
    assert report.scalars()["episode_length"] == 5
    comparison = Comparison({"a": report, "b": report})
    comparison.save(tmp_path / "again.npz")
    again = Comparison.load(tmp_path / "again.npz")
    assert json.dumps(again.to_dict(), allow_nan=False) == json.dumps(comparison.to_dict())
    assert again.difference("a", "b").mean == 0
    assert "episode return" in str(again)
    assert report.plot().axes[0].get_title() == "10 episodes"


# In the next files' game of two steps, red_0 and red_1 earn their action and blue_0 earns 1.


def test_a_stored_report_with_teams_opens():
    report = Report.load(FOLDER / "report-teams.npz")
    red = report.teams["red"]
    assert (red.agents, red.episode_return.mean, red.win_rate.mean) == (("red_0", "red_1"), 4, 1)
    assert (report.info["battle_won"].mean, report.table["map"][0]) == (1, "3m")
    assert report.table["blue_return"].tolist() == [2] * 4
    assert np.diff(report.table["seed"]).tolist() == [1] * 3
    assert_allclose(red.predict([0, 0, 0]), [3, 3], rtol=1e-3)


def test_a_stored_comparison_opens():
    comparison = Comparison.load(FOLDER / "comparison.npz")
    assert [run.teams["red"].episode_return.mean for run in comparison.reports["seeds"]] == [2, 4]
    assert comparison.difference("seeds", "fixed", team="red").mean == 1.5 * 1.5


def test_a_stored_cross_play_opens():
    games = CrossPlay.load(FOLDER / "cross-play.npz")
    assert games.policies == {"red": ("a", "b"), "blue": ("c",)}
    assert games.matrix("red").tolist() == [[2], [4]]
