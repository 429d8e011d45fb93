"""Masks that an environment offers through a method or an attribute reach the policy."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from numpy.testing import assert_equal
from pettingzoo.utils.conversions import parallel_to_aec
from toys import Counter, Payer

from marlpe import BatchPolicy, JointPolicy, TabularPolicy, evaluate
from marlpe.wrappers.environments.vector_copies import VectorCopies


def only(action):
    return np.arange(3) == action % 3


class Strict(Counter):
    """Pays 1 for the action that equals its count, which is the only legal one."""

    action_space = spaces.Discrete(3)

    def legal(self):
        return only(int(self.count[0]))

    def step(self, action):
        is_legal = self.legal()[action]
        observation, _, *rest = super().step(action)
        return observation, float(is_legal), *rest


class StrictTeam(Payer):
    def legal(self, agent):
        return only(self.time + self.possible_agents.index(agent))

    def reward(self, agent, action):
        return float(self.legal(agent)[action])


def offering(base, **members):
    return type("Offering", (base,), members)


def score(env):
    return evaluate(env, gamma=1, episodes=8).episode_return.mean


@pytest.mark.parametrize(
    "members",
    [
        {"action_masks": Strict.legal},
        {"action_mask": property(Strict.legal)},
        {"get_action_mask": lambda env: env.legal().tolist()},
        {"valid_action_mask": lambda env, player=None: env.legal().astype(np.float32)},
    ],
)
def test_a_gymnasium_environments_mask_is_found_beneath_wrappers(members):
    assert score(gymnasium.wrappers.TimeLimit(offering(Strict, **members)(), 9)) == 3


def test_an_action_masker_comes_before_the_environments_own_masks():
    wrappers = pytest.importorskip("sb3_contrib.common.wrappers")

    class Lenient(Strict):
        def action_masks(self):
            return np.ones(3, bool)

        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": self.action_masks()}

    assert score(wrappers.ActionMasker(Lenient(), Strict.legal)) == 3


class Unmasked:
    def predict(self, observation):
        return 1, None


@pytest.mark.parametrize(
    "policy",
    [
        lambda observation: 1,
        Unmasked(),
        JointPolicy(lambda observations: {"agent_0": 1}),
        BatchPolicy(lambda observations: np.ones(observations.shape[:-1], int)),
    ],
)
def test_a_policy_that_takes_no_masks_may_break_those_that_are_only_offered(policy):
    make = offering(Strict, action_masks=Strict.legal)
    for env in (make(), SyncVectorEnv([make] * 2)):
        assert evaluate(env, policy, gamma=1, episodes=2).returns.tolist() == [1, 1]


def test_an_offered_mask_does_not_change_a_table():
    class Bandit(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

        def action_masks(self):
            return only(0)

        def reset(self, **arguments):
            return 0, {}

        def step(self, action):
            return 0, action, True, False, {}

    report = evaluate(Bandit(), TabularPolicy([[0.5, 0.5, 0]]), episodes=30)
    assert set(report.returns) == {0, 1}


def by_index(env, agent_idx):
    return env.legal(env.possible_agents[agent_idx])


@pytest.mark.parametrize(
    "members",
    [
        {"action_mask": StrictTeam.legal},
        {"get_action_mask": by_index},
        {"action_masks": lambda env: {agent: env.legal(agent) for agent in env.agents}},
        {"action_masks": lambda env: np.stack([env.legal(agent) for agent in env.agents])},
    ],
)
def test_each_agent_gets_its_own_mask(members):
    assert score(offering(StrictTeam, **members)()) == 5
    assert score(parallel_to_aec(offering(StrictTeam, **members)())) == 5


def test_a_turn_based_games_mask_is_that_of_the_player_to_move():
    from pettingzoo.classic.tictactoe.tictactoe import raw_env

    class Hidden(raw_env):
        def observe(self, agent):
            return super().observe(agent)["observation"]

        def observation_space(self, agent):
            return super().observation_space(agent)["observation"]

        def action_mask(self):
            return super().observe(self.agent_selection)["action_mask"]

    lengths = evaluate(Hidden(), episodes=20).table["length"]  # an illegal move would raise
    assert 5 <= lengths.min() <= lengths.max() <= 9


def refuses(env):
    raise NotImplementedError


@pytest.mark.parametrize(
    "members",
    [
        {"action_masks": refuses},
        {"action_masks": lambda env, board: board},
        {"action_mask": None},
        {"action_mask": np.ones(7)},
        {"get_action_mask": lambda env: [0, 2, 5]},
    ],
)
def test_what_only_shares_a_name_with_a_mask_is_passed_over(members):
    assert score(offering(Strict, **members)()) == score(Strict())


def test_a_mask_of_the_actions_beneath_a_wrapper_is_not_one_of_the_wrappers():
    def with_two_actions(env):
        return gymnasium.wrappers.TransformAction(env, int, spaces.Discrete(2))

    masked = offering(Strict, action_masks=Strict.legal)()
    assert score(with_two_actions(masked)) == score(with_two_actions(Strict()))


def test_the_environments_own_infos_are_left_alone():
    info = {}

    class Reusing(Strict):
        action_masks = Strict.legal

        def step(self, action):
            return *super().step(action)[:4], info

    assert score(Reusing()) == 3
    assert info == {}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_each_copy_gives_its_own_mask(kind, mode):
    members = {"action_masks": Strict.legal}
    if mode == AutoresetMode.SAME_STEP:
        members = {"action_mask": property(Strict.legal)}
    make = offering(Strict, **members)
    assert score(lambda: kind([lambda: make(2), lambda: make(6)], autoreset_mode=mode)) == 4


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("is_in_info", [False, True])
def test_a_copy_that_waits_for_the_others_makes_no_illegal_move(mode, is_in_info):
    class Unforgiving(Strict):
        def info(self):
            return {"action_mask": self.legal()} if is_in_info else {}

        def reset(self, **arguments):
            return super().reset(**arguments)[0], self.info()

        def step(self, action):
            assert self.legal()[action]
            return *super().step(action)[:4], self.info()

    make = Unforgiving if is_in_info else offering(Unforgiving, action_masks=Strict.legal)
    assert score(SyncVectorEnv([lambda: make(2), lambda: make(6)], autoreset_mode=mode)) == 4


def test_a_vector_environment_may_give_the_masks_of_all_its_copies():
    class Masks(VectorWrapper):
        def action_masks(self):
            return np.stack(self.env.call("legal"))

    assert score(Masks(SyncVectorEnv([lambda: Strict(2), lambda: Strict(6)]))) == 4


def test_each_copy_gets_back_the_info_that_it_gave():
    infos = [{"action_mask": {"move": only(1)}, "level": 3}, {"level": 0, "extra": {"a": 1.5}}, {}]

    def make(info):
        return offering(Counter, reset=lambda env, **arguments: (np.zeros(1), info))

    copies = VectorCopies(SyncVectorEnv([make(info) for info in infos]), "shared")
    copies.reset([0])
    assert_equal([by_agent["agent_0"] for _, by_agent in copies.observe().by_copy.values()], infos)
