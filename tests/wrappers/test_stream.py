"""What a stream promises, whatever it runs."""

from dataclasses import fields

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal
from rollouts import as_is, random_task
from toys import Counter, PaidForAction, Payer

from marlpe.wrappers import FeatureStream


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize(
    "env",
    [
        "marlpe/synthetic",
        "mpe/simple_speaker_listener",
        lambda: random_task(terminal=[3], max_cycles=4),
        lambda: SyncVectorEnv([Counter] * 3),
    ],
)
def test_how_a_stream_is_cut_changes_nothing(env, view):
    whole, cut = (FeatureStream(env, view=view, seed=5) for _ in range(2))
    expected, parts = whole.take(70), [cut.take(count) for count in (1, 0, 24, 2, 43)]
    for name in [field.name for field in fields(expected)][:5]:
        assert_allclose(
            np.concatenate([getattr(part, name) for part in parts]),
            getattr(expected, name),
            atol=1e-12,
        )


def test_the_seed_alone_decides_the_trajectory():
    def rewards(seed, **options):
        return FeatureStream(PaidForAction(), seed=seed, **options).take(30).rewards

    assert_array_equal(rewards(np.int64(1)), rewards(1, features=as_is))
    assert not np.array_equal(rewards(1), rewards(2))
    # The environment's noise is the same under another policy.
    assert_allclose(rewards(1, policy=lambda seen: 2), rewards(1, policy=lambda seen: 0) + 2)


def test_a_stream_closes_only_what_it_made():
    made, given = Payer(), Payer()
    with FeatureStream(lambda: made), FeatureStream(given):
        assert not made.closed
    assert (made.closed, given.closed) == (True, False)


@pytest.mark.parametrize("make", [Payer, lambda: gymnasium.make("CartPole-v1")])
def test_streams_that_share_an_environment_are_refused(make):
    env = make()
    first, second = FeatureStream(env), FeatureStream(env)
    first.take(2)
    second.take(1)
    with pytest.raises(ValueError, match="give each its own"):
        first.take(1)


class LateNaN(Payer):
    def observe(self, agent):
        return np.array([np.nan if self.time == 3 else 0.0])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("mpe/simple_sprad", {}, "Did you mean 'mpe/simple_spread-v4'"),
        ("simple_spread_v3", {}, "Did you mean 'mpe/simple_spread-v4'"),
        ("mpe/simple_spread", {"env_kwargs": {"M": 3}}, "cannot be made with {'M': 3}"),
        (Payer(), {"env_kwargs": {"M": 3}}, "already made"),
        (3, {}, "must be a PettingZoo or Gymnasium environment"),
        (Payer((1, np.nan)), {}, "reward of agent 'agent_1' is nan at step 0"),
        (Payer((1, [1, 2])), {}, "one number"),
        (LateNaN(), {}, "state is nan"),
        (Payer(), {"sampling": "iid"}, "only an unwrapped TabularMDP"),
        ("marlpe/synthetic", {"sampling": "iid", "horizon": 5}, "no clock"),
        ("marlpe/synthetic", {"features": np.eye(3)}, "3 rows, but there are 10 states"),
        (Payer(), {"features": lambda states: states[0]}, r"expected \(\d+, d\)"),
        (
            Payer(),
            {"features": lambda states: states / (1 + np.linalg.norm(states))},
            "each row by itself",
        ),
        (Payer(), {"features": lambda states: 1 / 0}, "ZeroDivisionError"),
        (Payer(), {"seed": -1}, "seed"),
    ],
)
def test_bad_settings_and_environments_are_named(env, options, message):
    with pytest.raises(ValueError, match=message):
        FeatureStream(env, **options)


def test_a_task_that_ends_at_its_time_limit_has_ended():
    class Ends(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 1, 1.0, True, True, {}

    steps = FeatureStream(Ends(), gamma=0.9, continuing=True).take(2)
    assert steps.terminated.all()
    assert not steps.truncated.any()
