"""The shortcuts must give what mpe2's own `step` and `state` do."""

from functools import wraps

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pettingzoo.utils.conversions import aec_to_parallel
from pettingzoo.utils.wrappers import BaseWrapper

from marlpe._core import registry
from marlpe.wrappers.environments.parallel_copy import ParallelCopy
from marlpe.wrappers.environments.shortcuts import is_plain_mpe2

MPE = [id for id in registry.registered() if id.startswith("mpe/")]


@pytest.mark.parametrize("is_continuous", [False, True])
@pytest.mark.parametrize("id", MPE)
def test_steps_and_states_are_those_of_mpe2(id, is_continuous):
    env, own = (registry.maker(id)(max_cycles=3, continuous_actions=is_continuous) for _ in "ab")
    assert is_plain_mpe2(env)
    checks = env.aec_env
    copy = ParallelCopy(env, "shared")
    copy.reset([4])
    (state,) = copy.reset([5])
    own.reset(seed=5)
    assert_array_equal(state, own.state(), strict=True)
    for agent in own.agents:
        own.action_space(agent).seed(0)
    while own.agents:
        actions = {agent: own.action_space(agent).sample() for agent in own.agents}
        state, rewards, *_, has_ended = copy.advance(actions)
        assert rewards == tuple(own.step(actions)[1].values())
        assert_array_equal(state, own.state(), strict=True)
        assert has_ended == (not own.agents)
    assert env.aec_env is checks


def test_a_wrapper_of_the_users_is_not_passed_by():
    class Blind(BaseWrapper):
        def observe(self, agent):
            return np.zeros_like(super().observe(agent))

        def step(self, action):
            super().step(None if action is None else 0)

    env = aec_to_parallel(Blind(registry.maker("mpe/simple")().aec_env))
    copy = ParallelCopy(env, "shared")
    (start,) = copy.reset([0])
    assert start.any()
    assert_array_equal(copy.advance({"agent_0": 1})[0], start)


def test_a_patch_that_needs_the_checks_gets_them():
    env, own = (registry.maker("mpe/simple")(continuous_actions=True) for _ in "ab")
    step = env.step
    env.step = lambda actions: step({"agent_0": 4 * actions["agent_0"]})  # PettingZoo clips that
    copy = ParallelCopy(env, "shared")
    copy.reset([0])
    own.reset(seed=0)
    state, *_ = copy.advance({"agent_0": np.float32([0, 1, 0, 0, 0])})
    assert_array_equal(state, own.step({"agent_0": np.float32([0, 1, 0, 0, 0])})[0]["agent_0"])


def test_a_subclass_or_a_patch_of_mpe2_is_not_taken_for_mpe2(monkeypatch):
    def make():
        return registry.maker("mpe/simple")()

    class Subclass(type(make().unwrapped)):
        pass

    assert not is_plain_mpe2(aec_to_parallel(Subclass()))
    env = make()
    env.unwrapped.last = env.unwrapped.last
    assert not is_plain_mpe2(env)
    scenario = type(make().unwrapped.scenario)
    noisy = wraps(scenario.observation)(lambda *_: np.random.default_rng().random(4))
    monkeypatch.setattr(scenario, "observation", noisy)
    assert not is_plain_mpe2(make())
