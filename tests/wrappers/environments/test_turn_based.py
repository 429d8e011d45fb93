"""AEC environments: no reward is paid twice or dropped."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from own_loops import agent_means, assert_same_returns, scrambled
from pettingzoo import AECEnv

from marlpe import evaluate

both_kinds = pytest.mark.parametrize("in_cycles", [False, True])


class Game(AECEnv):
    """Three players, who are all paid 1 by each move. The game ends after `length` moves."""

    observation_space = action_space = lambda self, agent: Discrete(2)

    def __init__(self, in_cycles, length=6):
        self.metadata = {"is_parallelizable": in_cycles}
        self.possible_agents, self.length = list("abc"), length

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list("abc"), "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
        self.terminations = dict.fromkeys("abc", False)
        self.truncations = dict.fromkeys("abc", False)
        self.infos = {agent: {} for agent in "abc"}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self.dead_turn()
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = dict.fromkeys("abc", 1)
        self._accumulate_rewards()
        self.moves += 1
        self.terminations = dict.fromkeys("abc", self.moves == self.length)
        self.agent_selection = self.next_player()

    def next_player(self):
        return "abc"[self.moves % 3]

    def dead_turn(self):
        self._was_dead_step(None)


class PaysOnDeadTurns(Game):
    def dead_turn(self):
        super().dead_turn()
        self.rewards = dict.fromkeys(self.agents, 10)
        self._accumulate_rewards()


class LeavesRewardsStanding(Game):
    def dead_turn(self):
        super().dead_turn()
        self.rewards = dict.fromkeys(self.agents, 1)


def aec_loop(env, choose):
    def play(seed):
        env.reset(seed=seed)
        returns = dict.fromkeys(env.possible_agents, 0.0)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            returns[agent] += reward
            env.step(None if terminated or truncated else choose(observation))
        return list(returns.values())

    return play


@both_kinds
@pytest.mark.parametrize(
    ("kind", "length", "expected"),
    [
        (PaysOnDeadTurns, 6, [6, 16, 26]),
        (LeavesRewardsStanding, 6, [6, 6, 6]),
        (Game, 4, [4, 4, 4]),  # it ends in mid-cycle
    ],
)
def test_returns_are_those_that_last_tells(in_cycles, kind, length, expected):
    env = kind(in_cycles, length)
    assert aec_loop(env, lambda seen: 0)(0) == expected
    assert agent_means(evaluate(env, episodes=3)) == expected


@both_kinds
def test_rewards_that_only_last_tells_are_refused(in_cycles):
    class KeepsRewardsEmpty(Game):
        def step(self, action):
            super().step(action)
            self._clear_rewards()

    with pytest.raises(ValueError, match="must clear `rewards`, fill it"):
        evaluate(KeepsRewardsEmpty(in_cycles), episodes=3)


def test_cycles_need_not_accumulate_rewards():
    env = Game(in_cycles=True)
    env._accumulate_rewards = lambda: None
    assert agent_means(evaluate(env, episodes=3)) == [6, 6, 6]


def test_a_game_that_only_claims_to_move_in_cycles_is_refused():
    env = Game(in_cycles=True)
    env.next_player = lambda: "a"
    with pytest.raises(ValueError, match="'a' is to move again before 'b'"):
        evaluate(env, episodes=3)


def test_the_older_api_is_named():
    env = Game(in_cycles=False)
    env.reset = lambda seed=None: None
    with pytest.raises(ValueError, match="older API: its reset.. takes no options"):
        evaluate(env)
    env.reset = lambda seed=None, options=None: setattr(env, "dones", {})
    with pytest.raises(ValueError, match="older API: it has dones"):
        evaluate(env)


def fight(observation):
    """magent2's battle: attack a neighbouring enemy, or else move."""
    neighbours = np.delete(observation[5:8, 5:8, 3].ravel(), 4)
    return 13 + int(neighbours.argmax()) if neighbours.any() else scrambled(observation, 13)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # its dependencies'
@pytest.mark.parametrize("form", ["env", "parallel_env"])
def test_magent2s_battle_gives_what_its_own_loop_does(form):
    battle = pytest.importorskip("magent2.environments.battle_v4")
    settings = {"map_size": 14, "max_cycles": 40}
    report = evaluate(getattr(battle, form)(**settings), fight, episodes=3)
    assert_same_returns(report, aec_loop(battle.env(**settings), fight))
    assert max(agent_means(report)) > 2  # some were killed
    assert report.settings["env"] == "battle"
