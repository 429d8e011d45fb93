"""`evaluate` on logged transitions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import PaidForAction, Payer

from marlpe import FeatureStream, Transitions, evaluate
from marlpe.envs import SyntheticMDP, solve
from marlpe.wrappers.features import Bias, Flattened, TimeToGo
from marlpe.wrappers.rollout import seeds


@pytest.fixture
def same_episodes(monkeypatch):
    """Streams play the episodes that an evaluation with the default seed does."""
    of_evaluation = seeds.EvaluationSeeds(seeds.first_of_evaluation(0, 1), lambda seed: None)
    monkeypatch.setattr(seeds, "StreamSeeds", lambda seed, n_copies: of_evaluation)


@pytest.mark.parametrize("view", ["shared", "own"])
def test_a_saved_log_gives_what_the_environment_did(view, tmp_path, same_episodes):
    env = PaidForAction((1, 1), leaves=(2, 9))
    FeatureStream(env, gamma=0.9, view=view).take(1003).save(tmp_path / "log.npz")
    logged, live = (
        evaluate(Transitions.load(tmp_path / "log.npz"), gamma=0.9),
        evaluate(env, gamma=0.9, episodes=200, view=view),
    )
    assert_array_equal(logged.returns, live.returns)
    assert logged.agents == live.agents
    assert logged.value == pytest.approx(live.value, rel=1e-6)


def test_a_log_of_the_users_own_with_no_clock():
    truncated = np.arange(50) % 5 == 4
    log = Transitions(np.ones((50, 1)), np.ones((50, 2)), np.ones((50, 1)), np.zeros(50), truncated)
    assert_allclose(evaluate(log, gamma=0.9).values, 4.0951)
    assert_allclose(evaluate(log, gamma=0.9, horizon=2).values, 1.9)
    assert_allclose(evaluate(log, gamma=0.5, continuing=True).values, 2)
    assert evaluate(log, episodes=4).steps == 20


def test_part_episodes_at_either_end_of_a_log_are_left_out():
    report = evaluate(FeatureStream(Payer()).take(60)[2:-1], gamma=1)
    assert (report.episodes, report.monte_carlo.mean) == (10, 5)


def test_one_endless_trajectory_gives_the_long_run_value():
    env = SyntheticMDP()
    report, exact = evaluate(FeatureStream(env).take(50_000)), solve(env, gamma=0.99)
    assert_allclose(
        [report.value, report.monte_carlo.mean], exact.stationary @ exact.values, rtol=0.01
    )
    assert "one trajectory" in report.warnings[0]


LOG = FeatureStream(Payer(), features=np.cos).take(50)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG[::-1], {}, "must not be shuffled"),
        (replace(LOG[::2], times=None), {}, "must not be shuffled"),
        (LOG[:3], {}, "no whole episode"),
        (LOG, {"episodes": 11}, "at most 10"),
        (LOG, {"continuing": True}, "recorded with continuing=False"),
        (LOG, {"policy": np.cos}, "leave out policy"),
        (LOG, {"policy": 0.95}, "leave out policy"),  # a gamma in the place of the policy
        (replace(LOG, terminated=LOG.terminated[1:]), {}, r"terminated has shape \(49,\)"),
        (replace(LOG, rewards=LOG.rewards * np.nan), {}, r"rewards\[0, 0\] is nan"),
    ],
)
def test_a_log_that_cannot_give_returns_is_refused(log, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(log, **options)


@pytest.mark.parametrize("view", ["shared", "own"])
def test_a_log_of_raw_states_is_explained_as_well_as_the_same_states_live(view, same_episodes):
    log = FeatureStream("marlpe/navigation", features=Flattened(), view=view).take(2500)
    live = evaluate("marlpe/navigation", episodes=100, view=view)
    assert evaluate(log).explained_variance == pytest.approx(live.explained_variance)


@pytest.mark.parametrize("features", [None, (Flattened() + Bias()) >> TimeToGo()])
def test_a_log_of_features_that_follow_the_time_gets_only_the_clock(features):
    stream = FeatureStream("marlpe/navigation", features=features)
    assert evaluate(stream.take(100)).critic.n_features == stream.n_features + 2
