"""An evaluation leaves the user's environment as it found it."""

import random
from types import SimpleNamespace

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    RecordEpisodeStatistics,
    vector,
)
from numpy.testing import assert_array_equal, assert_equal
from toys import Counter, PaidForAction, Payer

from marlpe import evaluate
from marlpe._core.errors import PolicyError
from marlpe.envs import Navigation


def cart_pole():
    env = RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    return NormalizeReward(NormalizeObservation(env))


def vector_cart_pole():
    env = vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 2))
    return vector.NormalizeReward(vector.NormalizeObservation(env))


def train(env, seed=None):
    """All that a short loop sees."""
    seen = [env.reset(seed=seed)[0]]
    if seed is not None:
        env.action_space.seed(seed)
    for _ in range(6):
        seen.append(env.step(env.action_space.sample())[:2])
    return seen


def fails_late(observation):
    if abs(observation[0]) < 100 and random.random() < 0.02:
        raise RuntimeError("late")
    return 0


@pytest.mark.parametrize("policy", ["random", fails_late])
@pytest.mark.parametrize(
    "make",
    [
        cart_pole,
        vector_cart_pole,
        lambda: SyncVectorEnv([cart_pole] * 2),
        lambda: AsyncVectorEnv([cart_pole] * 2),
    ],
)
def test_training_goes_on_as_if_there_had_been_no_evaluation(make, policy):
    def run(evaluates):
        env = make()
        train(env, seed=1)
        if evaluates and policy == "random":
            evaluate(env, episodes=6)
        elif evaluates:
            with pytest.raises(PolicyError, match="late"):
                evaluate(env, policy)
        seen = train(env)
        env.close()
        return seen

    assert_equal(run(evaluates=True), run(evaluates=False))


def test_the_policy_sees_observations_under_frozen_statistics():
    env = NormalizeObservation(Counter())
    env.obs_rms.mean[:], env.obs_rms.var[:] = 1, 4
    seen = []
    evaluate(env, lambda observation: seen.append(observation[0]) or 0, episodes=3)
    assert seen == pytest.approx([-0.5, 0, 0.5] * 3)


def test_new_statistics_learn_as_in_a_plain_loop_and_are_new_again_afterwards():
    looped = NormalizeObservation(Counter())
    expected = []
    for _ in range(3):
        expected += [looped.reset()[0][0], looped.step(0)[0][0], looped.step(0)[0][0]]
        looped.step(0)
    env = NormalizeObservation(Counter())
    seen = []
    evaluate(env, lambda observation: seen.append(observation[0]) or 0, episodes=3)
    assert seen == pytest.approx(expected)
    assert_equal(vars(env.obs_rms), vars(NormalizeObservation(Counter()).obs_rms))


def test_a_recorder_keeps_its_queues_and_counts():
    env = RecordEpisodeStatistics(Counter())
    env.reset()
    for _ in range(3):
        env.step(0)
    queue = env.return_queue
    evaluate(env, episodes=5)
    assert env.return_queue is queue
    assert (list(queue), list(env.length_queue), env.episode_count) == ([3], [3], 1)


def test_a_monitor_writes_no_evaluation_to_its_file(tmp_path):
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.monitor import Monitor

    env = Monitor(Counter(), str(tmp_path))
    before = (tmp_path / "monitor.csv").read_text()
    evaluate(env, episodes=5)
    env.close()
    assert (tmp_path / "monitor.csv").read_text() == before
    assert (env.get_total_steps(), env.get_episode_rewards()) == (0, [])


def test_a_vec_env_keeps_the_seeds_for_its_next_reset():
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env

    used, fresh = (make_vec_env("CartPole-v1", 2, seed=5) for _ in range(2))
    evaluate(used, episodes=2)
    assert_array_equal(used.reset(), fresh.reset())


def test_an_environment_that_was_never_seeded_does_not_follow_on_from_the_evaluation():
    class Lazy(Payer):
        def reset(self, seed=None, options=None):
            if seed is not None or not hasattr(self, "world"):
                self.world = SimpleNamespace(dice=random.Random(seed))
            return super().reset(seed)

    def draws_after_evaluation():
        lazy, cart = Lazy(), gymnasium.make("CartPole-v1")
        evaluate(lazy, episodes=2)
        evaluate(cart, episodes=2)
        return lazy.world.dice.random(), cart.reset()[0][0]

    assert np.all(np.not_equal(draws_after_evaluation(), draws_after_evaluation()))


@pytest.mark.parametrize("kind", ["mpe2", "ours", "supersuit"])
def test_pettingzoos_generators_and_those_of_its_wrappers_and_spaces(kind):
    def run(evaluates):
        env = Navigation() if kind == "ours" else pettingzoo.make("parallel", "mpe/simple_spread")
        if kind == "supersuit":
            env = pytest.importorskip("supersuit").frame_skip_v0(env, (1, 3))
        env.reset(seed=1)
        env.action_space("agent_1").seed(2)
        if evaluates:
            evaluate(env, lambda observation: env.action_space("agent_1").sample(), episodes=2)
        env.reset()
        space = env.action_space("agent_1")
        return [env.step({agent: space.sample() for agent in env.agents})[0] for _ in range(5)]

    pytest.importorskip("mpe2")
    assert_equal(run(evaluates=True), run(evaluates=False))


def test_a_generator_in_a_game_that_a_seed_builds_anew_is_restored():
    class Rebuilding(Payer):  # as PettingZoo's card games
        def reset(self, seed=None, options=None):
            self.env = SimpleNamespace(game=SimpleNamespace(dice=np.random.default_rng(seed)))
            return super().reset(seed)

    env = Rebuilding()
    env.reset(seed=3)
    evaluate(env, episodes=2)
    assert env.env.game.dice.random() == np.random.default_rng(3).random()


def test_a_trial_step_to_tell_the_form_of_an_environment_leaves_no_mark():
    class Pair(Counter):
        observation_space = action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

        def reset(self, **arguments):
            return (0, 0), super().reset(**arguments)[1]

        def step(self, actions):
            return (0, 0), [1.0, 2.0], True, False, {}

    env = Pair()
    env.reset(seed=3)
    assert len(evaluate(env, episodes=2).agents) == 2
    assert env.np_random.random() == np.random.default_rng(3).random()


def test_a_generator_that_is_seeded_in_place_is_restored():
    class InPlace(Counter):
        dice = None

        def reset(self, *, seed=None, options=None):
            self.dice.seed(seed)
            return super().reset(seed=seed)

    env = InPlace()
    env.dice = np.random.RandomState(3)
    evaluate(env, episodes=2)
    assert env.dice.rand() == np.random.RandomState(3).rand()


@pytest.mark.parametrize("is_shared", [True, False])
def test_one_seed_decides_what_the_action_spaces_sample_and_agents_draw_apart(is_shared):
    env = PaidForAction()
    own = {agent: spaces.Discrete(3) for agent in env.possible_agents}
    if not is_shared:
        env.action_space = own.get
    policy = {agent: lambda seen, a=agent: env.action_space(a).sample() for agent in own}
    first, again, other = (evaluate(env, policy, episodes=20, seed=seed) for seed in (0, 0, 1))
    assert_array_equal(first.returns, again.returns)
    assert not np.array_equal(first.returns, other.returns)
    pairs = {tuple(actions.values()) for actions in env.actions}
    assert len(pairs) == 9


@pytest.mark.parametrize("is_remote", [False, True])
def test_one_seed_decides_an_environment_that_samples_its_nested_spaces(is_remote):
    class Sampling(Counter):
        def __init__(self):
            super().__init__()
            self.prizes = spaces.Dict(both=spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 1)]))

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(sum(self.prizes.sample()["both"])[0]), *rest

    make = (lambda: AsyncVectorEnv([Sampling] * 2)) if is_remote else Sampling
    first, second = (evaluate(make, episodes=4).returns for _ in range(2))
    assert_array_equal(first, second)
    assert len(set(first)) == 4
