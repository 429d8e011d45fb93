import threading

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import SCRIPTED, Counter, PaidForAction, Payer, coin

from marlpe import PolicyError, evaluate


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
