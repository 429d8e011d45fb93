import threading
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import SCRIPTED, Counter, PaidForAction, Payer, coin

from marlpe import FeatureStream, PolicyError, Transitions, evaluate
from marlpe.envs import SyntheticMDP, solve


@pytest.mark.parametrize(
    ("env", "policy", "budget"),
    [
        ("mpe/simple_spread", SCRIPTED, {"episodes": 130}),
        ("CartPole", coin, {"steps": 6000}),
        (PaidForAction(), "random", {}),
        (lambda: gymnasium.make_vec("CartPole-v1", 3), coin, {"episodes": 200}),
    ],
)
def test_any_number_of_workers_gives_the_same_report(env, policy, budget):
    alone, spread = (evaluate(env, policy, workers=workers, **budget) for workers in (1, 2))
    assert spread.to_dict() == alone.to_dict()
    assert_array_equal(spread.critic.weights, alone.critic.weights)


def test_workers_run_the_episodes_even_of_an_id_registered_only_here():
    gymnasium.register("OnlyHere-v0", Counter, disable_env_checker=True)
    calls = []
    report = evaluate("OnlyHere-v0", lambda seen: calls.append(1) or 0, episodes=1500, workers=2)
    assert (report.steps, len(calls)) == (4500, 501)


def test_a_policy_with_a_private_generator_is_not_copied_into_repeating_itself():
    def run(workers):
        rng = np.random.default_rng(0)
        return evaluate(
            PaidForAction(), lambda seen: rng.integers(3), episodes=600, workers=workers
        )

    alone, spread = run(1), run(2)
    assert_array_equal(spread.returns, alone.returns)
    assert "One process ran all episodes" in spread.warnings[0]


def test_faults_in_workers_are_named():
    class Late(PaidForAction):
        def observe(self, agent):
            return np.array([self.rng.random()])

    with pytest.raises(PolicyError, match="agent 'agent_.' the action 7 at step"):
        evaluate(Late(), lambda seen: 7 * (seen[0] < 2e-4), episodes=5000, workers=2)
    env = Payer()
    env.lock = threading.Lock()
    with pytest.raises(ValueError, match="pass a function that makes the environment"):
        evaluate(env, workers=2)


@pytest.mark.parametrize("view", ["shared", "own"])
def test_a_saved_log_gives_what_the_environment_did(view, tmp_path):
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
        (replace(LOG, terminated=LOG.terminated[1:]), {}, r"terminated has shape \(49,\)"),
        (replace(LOG, rewards=LOG.rewards * np.nan), {}, r"rewards\[0, 0\] is nan"),
    ],
)
def test_bad_logs(log, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(log, **options)
