import itertools
import threading
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import SCRIPTED, Counter, PaidForAction, Payer, coin

from marlpe import PolicyError, evaluate
from marlpe.wrappers.rollout import featurising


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
    assert len(np.unique(alone.returns)) == 600
    assert spread.warnings == []


def assert_workers_follow_the_change(env, make_policy=lambda: "random"):
    alone, spread = (evaluate(env, make_policy(), episodes=2000, workers=n) for n in (1, 2))
    assert abs(alone.returns[-100:].mean() - alone.returns[:100].mean()) > 3
    assert_array_equal(spread.returns, alone.returns)
    assert "One process ran all episodes" in spread.warnings[0]


def test_a_curriculum_counts_that_no_single_worker_would_live_to_see():
    class ByResets(Payer):
        def reward(self, agent, action):
            return float(self.resets > 1800)

    class BySteps(Payer):
        def __init__(self):
            super().__init__()
            self.stages = [SimpleNamespace(progress={"steps": 0.0})]

        def reward(self, agent, action):
            self.stages[0].progress["steps"] += 0.5
            return float(self.stages[0].progress["steps"] > 9000)

    assert_workers_follow_the_change(ByResets)
    assert_workers_follow_the_change(BySteps)


def test_so_does_one_that_no_attribute_shows_if_a_worker_meets_it():
    class ByHiddenCount(Payer):
        def __init__(self):
            super().__init__()
            self.calls = itertools.count()

        def reward(self, agent, action):
            return float(next(self.calls) > 6000)

    assert_workers_follow_the_change(ByHiddenCount)


def test_so_does_a_policy_that_changes_with_use():
    class Tiring:
        steps = 0

        def __call__(self, observation):
            self.steps += 1
            return 2 * (self.steps < 9000)

    assert_workers_follow_the_change(lambda: PaidForAction((1,)), Tiring)


def test_with_no_critic_no_state_is_read_and_a_change_of_observations_still_shows():
    class Fading(Payer):
        def state(self):
            raise RuntimeError("nothing reads the state")

        def observe(self, agent):
            return np.array([float(self.resets > 1800)])

    report = evaluate(Fading, episodes=2000, critic=None, workers=2)
    assert report.episode_return.mean == 5
    assert "One process ran all episodes" in report.warnings[0]


@pytest.mark.parametrize("chunk_size", [2**14, 37])
def test_a_budget_that_grows_gives_the_same_report_for_any_workers(chunk_size, monkeypatch):
    monkeypatch.setattr(featurising, "_CHUNK_STEPS", chunk_size)
    make = partial(PaidForAction, max_cycles=20)
    alone, spread = (evaluate(make, precision=0.5, workers=workers) for workers in (1, 2))
    assert alone.episodes > 100
    assert spread.to_dict() == alone.to_dict()
    assert_array_equal(spread.critic.weights, alone.critic.weights)


def test_faults_in_workers_are_named():
    """It comes last, since a fault ends the workers, and new ones take seconds to start."""

    class Late(PaidForAction):
        def observe(self, agent):
            return np.array([self.rng.random()])

    with pytest.raises(PolicyError, match="agent 'agent_.' the action 7 at step"):
        evaluate(Late(), lambda seen: 7 * (seen[0] < 2e-4), episodes=5000, workers=2)
    env = Payer()
    env.lock = threading.Lock()
    with pytest.raises(ValueError, match="pass a function that makes the environment"):
        evaluate(env, workers=2)
