"""Time limits count, or are replaced or lifted, as the quantity asks."""

import gymnasium
import numpy as np
import pytest
from rollouts import as_is
from toys import FixedLimit, Payer

from marlpe.wrappers import FeatureStream


def test_a_time_limit_is_terminated_and_next_features_are_never_a_reset():
    batch = FeatureStream(Payer((1, 2), max_cycles=3), features=as_is).take(7)
    assert batch.features[:, 0].tolist() == batch.times.tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert batch.next_features[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert np.flatnonzero(batch.terminated).tolist() == [2, 5]
    assert not batch.truncated.any()
    assert batch.rewards.tolist() == [[1, 2]] * 7


@pytest.mark.parametrize(
    ("options", "ends"),
    [({"horizon": 2}, [1, 3, 5, 7]), ({"horizon": 7}, [6]), ({"continuing": True}, [])],
)
def test_the_quantity_replaces_the_limit_and_leaves_the_environment_as_it_was(options, ends):
    env = Payer(max_cycles=3)
    batch = FeatureStream(env, features=as_is, **options).take(8)
    assert np.flatnonzero(batch.terminated).tolist() == ends
    assert not batch.truncated.any()
    assert (env.max_cycles, type(env.max_cycles)) == (3, int)


def test_lifting_a_limit_does_not_change_rewards_that_are_scaled_by_it():
    class Scaled(Payer):
        def reward(self, agent, action):
            return 100 / self.max_cycles

    assert FeatureStream(Scaled(), continuing=True).take(20).rewards.tolist() == [[20, 20]] * 20


def test_a_limit_that_cannot_be_lifted_is_bootstrapped_through_or_refused():
    batch = FeatureStream(FixedLimit(40), gamma=0.9, continuing=True).take(90)
    assert np.flatnonzero(batch.truncated).tolist() == [39, 79]
    assert not batch.terminated.any()
    with pytest.raises(ValueError, match="at least 29 steps.*truncated after 5"):
        FeatureStream(FixedLimit(5), gamma=0.9, continuing=True)


def test_a_limit_that_each_reset_copies_is_lifted_in_every_episode():
    class Copying(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(1)

        def __init__(self):
            self.max_cycles = 3

        def reset(self, seed=None, options=None):
            self.time, self.last = 0, self.max_cycles
            return 0, {}

        def step(self, action):
            self.time += 1
            return 0, 1.0, False, self.time >= self.last, {}

    env = Copying()
    assert FeatureStream(env, horizon=5).take(10).times.tolist() == [0, 1, 2, 3, 4] * 2
    assert type(env.max_cycles) is int


def test_a_limit_that_a_reset_sets_anew_is_kept():
    class Growing(Payer):
        def reset(self, seed=None, options=None):
            self.max_cycles += 1
            return super().reset(seed, options)

    env = Growing(max_cycles=2)
    FeatureStream(env, horizon=9, features=as_is).take(1)
    assert env.max_cycles > 2
