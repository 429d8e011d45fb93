"""Environments as people write them give the right answer, or say what is wrong."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from pettingzoo import AECEnv, ParallelEnv
from toys import BOX, Counter, OneState, Payer

from marlpe import evaluate


def with_step(change, env=None):
    """An environment whose step results, as a list, pass through `change`."""
    env = env or Payer()
    step = env.step
    env.step = lambda actions: change(env, list(step(actions)))
    return env


def test_rewards_in_an_array_that_is_written_again():
    class Reuses(Payer):
        buffer = np.zeros(1)

        def reward(self, agent, action):
            self.buffer[:] = self.time + 1
            return self.buffer

    assert evaluate(Reuses(), episodes=20).episode_return.mean == 15


def test_a_horizon_within_the_limit_leaves_the_task_as_it_is():
    class PaysAtTheEnd(Payer):
        def reward(self, agent, action):
            return 10 * (self.time + 1 == self.max_cycles)

    assert evaluate(PaysAtTheEnd(), horizon=5, gamma=1, episodes=20).value == pytest.approx(10)


def test_a_finished_agent_that_stays_listed_stays_finished():
    class Forgetful(Payer):
        def step(self, actions):
            self.agents = list(actions)
            result = super().step(actions)
            self.agents = self.agents and list(self.possible_agents)
            return result

    assert evaluate(Forgetful(leaves=(2, 9)), episodes=10).episode_return.mean == 3.5


def test_truncation_at_no_fixed_step_is_no_time_limit():
    class Wanders(OneState):
        def step(self, actions):
            self.is_out = self.rng.random() < 0.1
            return super().step(actions)

        def is_over(self):
            return self.is_out

    report = evaluate(Wanders(max_cycles=1000), horizon=200)
    assert (report.settings["horizon"], report.warnings) == (200, [])
    assert_allclose(report.predict([1, 1], step=60), 1 / (1 - 0.99 * 0.9), rtol=0.25)


def test_a_state_that_is_a_dict_is_used_and_a_broken_one_is_reported():
    env = Payer()
    env.state = lambda: {"time": env.time, "place": [1, 2]}
    assert evaluate(env, episodes=10).state_shape == (3,)
    env.state = lambda: env.tiem
    assert "state() failed (AttributeError" in evaluate(env, episodes=10).warnings[0]


def test_an_environment_with_neither_state_nor_metadata_gets_no_warning():
    env = Payer()
    env.state = ParallelEnv().state
    assert evaluate(env, episodes=10).warnings == []


def test_in_the_own_view_like_agents_get_their_own_values():
    report = evaluate(Payer, env_kwargs={"rewards": (0, 2)}, gamma=1, view="own", episodes=20)
    assert_allclose(report.values, [0, 10], atol=1e-6)
    assert report.settings["env"] == "Payer"


class Turns(AECEnv):
    """Two players, who are paid 1 for each of their three moves."""

    def __init__(self, clears=True, zeroes=True):
        self.possible_agents, self.clears, self.zeroes = ["a", "b"], clears, zeroes

    def observation_space(self, agent):
        return BOX

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([float(self.moves)])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {"a": {}, "b": {}}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        if self.clears:
            self._clear_rewards()
        self.rewards[agent] = 1
        self._cumulative_rewards[agent] = 1 + self._cumulative_rewards[agent] * (not self.zeroes)
        self.moves += 1
        self.terminations = dict.fromkeys("ab", self.moves == 6)
        self.agent_selection = "ab"[self.moves % 2]


def test_only_the_player_to_move_is_asked():
    asked = []
    policy = {name: lambda seen, name=name: asked.append((name, seen[0])) or 0 for name in "ab"}
    evaluate(Turns(), policy, episodes=1)
    assert asked == list(zip("ababab", range(6), strict=True))


def test_turns_are_steps_and_rewards_must_agree_with_last():
    for env in (Turns(), Turns(zeroes=False)):
        report = evaluate(env, gamma=0.5, episodes=10)
        assert [each.mean for each in report.agent_returns.values()] == [3, 3]
        assert report.value == pytest.approx(1 - 0.5**6)
    with pytest.raises(ValueError, match="must clear `rewards`"):
        evaluate(Turns(clears=False), episodes=10)


def with_one_action_space():
    env = Payer()
    env.action_space = spaces.Discrete(2)
    return env


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (with_step(lambda env, r: [r[0], {0: 1, 1: 1}, *r[2:]]), r"rewards have the keys \[0, 1\]"),
        (with_step(lambda env, r: [r[0], [1, 1], *r[2:]]), "five dicts by agent"),
        (with_step(lambda env, r: [*r[:2], False, False, {}]), "five dicts by agent"),
        (with_step(lambda env, r: r[:4], Counter()), "got 4 values"),
        (with_one_action_space, "must be a method"),
    ],
)
def test_what_breaks_the_interface_is_named(env, message):
    with pytest.raises(ValueError, match=message):
        evaluate(env, episodes=3)
