"""Wrappers that serve training do not change the score."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import (
    ClipReward,
    MaxAndSkipObservation,
    NormalizeReward,
    RecordEpisodeStatistics,
    TimeLimit,
    TransformReward,
    vector,
)
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.utils.conversions import parallel_to_aec
from rollouts import as_is
from toys import BOX, Counter, Payer, ShortOrLong

from marlpe import FeatureStream, GymnasiumTeam, evaluate


class Rising(Counter):
    """Pays 10, 20 and 30."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 10 * observation[0], *rest


class Arcade(gymnasium.Env):
    """Three lives of `life` steps. A step pays 2, and as much again as its action."""

    observation_space, action_space = BOX, spaces.Discrete(3)

    def __init__(self, life=4):
        self.life, self.ale = life, self

    def lives(self):
        return 3 - self.time // self.life

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "UP"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1), {}

    def step(self, action):
        assert self.lives() > 0
        self.time += 1
        return np.array([float(self.time)]), 2.0 + action, self.lives() == 0, False, {}


class OwnLives(gymnasium.Wrapper):
    """Ends an episode at each lost life, in a way that no library has."""

    is_over = True

    def reset(self, **arguments):
        if self.is_over:
            return self.env.reset(**arguments)
        return self.env.step(0)[0], {}

    def step(self, action):
        before = self.unwrapped.lives()
        observation, reward, self.is_over, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.lives() < before, truncated, info


def clip(env):
    return ClipReward(env, -1, 1)


def halve(env):
    return TransformReward(env, lambda reward: reward / 2)


def wrapped(*wrappers, env=Rising):
    env = env()
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def phrase(env):
    report = evaluate(env, gamma=1, episodes=1)
    words = report.settings["score"]
    assert (f"Scored by {words}" in str(report)) == bool(words)
    return words


def scores(env, policy="random", **options):
    return evaluate(env, policy, gamma=1, episodes=4, **options).episode_returns.tolist()


RECORDED = "the rewards that RecordEpisodeStatistics records"


@pytest.mark.parametrize(
    ("wrappers", "rewards", "words"),
    [
        ([RecordEpisodeStatistics], (10, 20, 30), None),
        ([halve], (5, 10, 15), None),
        ([halve, RecordEpisodeStatistics], (5, 10, 15), None),
        ([RecordEpisodeStatistics, clip], (10, 20, 30), RECORDED),
        ([RecordEpisodeStatistics, halve], (10, 20, 30), RECORDED),
        ([clip, RecordEpisodeStatistics], (1, 1, 1), f"{RECORDED}, after ClipReward"),
        ([clip], (10, 20, 30), "the rewards without ClipReward"),
        ([halve, NormalizeReward], (5, 10, 15), "the rewards without NormalizeReward"),
        (
            [NormalizeReward, halve],
            (10, 20, 30),
            "the rewards without NormalizeReward and TransformReward",
        ),
        (
            [clip, NormalizeReward, RecordEpisodeStatistics],
            (10, 20, 30),
            "the rewards without ClipReward and NormalizeReward",
        ),
    ],
)
def test_each_step_pays_the_tasks_own_reward(wrappers, rewards, words):
    env = wrapped(*wrappers)
    report = evaluate(env, gamma=0.5, episodes=10)
    assert_allclose(report.episode_returns, sum(rewards))
    assert_allclose(report.returns, np.dot(rewards, [1, 0.5, 0.25]))
    assert report.value == pytest.approx(report.returns[0], rel=1e-3)
    assert phrase(env) == words


@pytest.mark.parametrize(
    ("name", "score"),
    [
        ("ClipRewardEnv", 60),
        ("RewardClipper", 60),
        ("StopSignReward", 30),
        ("ClipRewardModel", 30),
        ("NormalizeRewardByDistance", 30),
    ],
)
def test_only_its_whole_name_marks_a_wrapper_as_one_for_training(name, score):
    kind = type(name, (gymnasium.RewardWrapper,), {"reward": lambda self, paid: paid / 2})
    assert scores(wrapped(kind)) == [score] * 4


def test_a_monitor_that_keeps_no_returns_is_no_recorder():
    class Monitor(gymnasium.Wrapper):
        pass

    assert scores(wrapped(Monitor, halve)) == [30] * 4


def test_a_wrapper_that_makes_one_reward_of_several_is_part_of_the_task():
    class RecordEpisodeStatistics(gymnasium.Wrapper):
        pass

    def pair(env):
        return TransformReward(env, lambda paid: [paid, 1])

    def total(env):
        return TransformReward(env, sum)

    assert scores(wrapped(pair, RecordEpisodeStatistics, total)) == [63] * 4
    with pytest.raises(ValueError, match="without ClipReward cannot be told"):
        scores(wrapped(pair, RecordEpisodeStatistics, total, clip))


def test_ales_own_vector_environment_is_refused_while_it_clips_or_ends_at_a_life():
    class AtariVectorEnv(SyncVectorEnv):
        def __init__(self, **settings):
            super().__init__([Rising] * 2)
            self.spec = EnvSpec("Game-v5", kwargs=settings)

    assert scores(AtariVectorEnv(reward_clipping=False)) == [60] * 4
    assert phrase(vector.RecordEpisodeStatistics(AtariVectorEnv())).endswith("reward_clipping")
    with pytest.raises(ValueError, match="own score with reward_clipping:"):
        scores(AtariVectorEnv())
    with pytest.raises(ValueError, match="own score with episodic_life:"):
        scores(AtariVectorEnv(reward_clipping=False, episodic_life=True))


def test_the_wrappers_work_as_before_afterwards_and_in_a_stream():
    env = wrapped(RecordEpisodeStatistics, clip)
    scores(env)
    assert not {"step", "reset"} & {*vars(env), *vars(env.env)}
    assert FeatureStream(env, features=as_is).take(3).rewards.tolist() == [[1]] * 3


def test_a_frame_skip_outside_the_recorder_gets_the_rewards_of_all_its_frames():
    env = wrapped(RecordEpisodeStatistics, clip, lambda env: MaxAndSkipObservation(env, 2))
    assert evaluate(env, gamma=0.5, episodes=2).returns.tolist() == [30 + 0.5 * 30] * 2


def test_a_team_splits_the_tasks_own_reward():
    team = GymnasiumTeam(wrapped(clip), 2, split=lambda reward, *_: [reward, 0])
    returns = evaluate(team, gamma=1, episodes=2).agent_returns.values()
    assert [each.mean for each in returns] == [60, 0]


def test_what_a_bare_environment_holds_is_its_own_business():
    class Builder(gymnasium.Env):
        observation_space, action_space = Counter.observation_space, Counter.action_space

        def __init__(self):
            self.env = wrapped(clip)

        def reset(self, **arguments):
            return self.env.reset(**arguments)

        def step(self, action):
            return self.env.step(action)

    assert scores(Builder()) == [3] * 4


@pytest.mark.parametrize(
    ("kind", "mode"),
    [*((SyncVectorEnv, mode) for mode in AutoresetMode), (AsyncVectorEnv, AutoresetMode.SAME_STEP)],
)
def test_the_copies_of_a_vector_environment_are_seen_through(kind, mode):
    def make():
        return wrapped(RecordEpisodeStatistics, OwnLives, clip, env=Arcade)

    env = vector.TransformReward(kind([make] * 2, autoreset_mode=mode), lambda paid: 7 * paid)
    try:
        assert scores(env, lambda observation: 0) == [24] * 4
        assert phrase(env) == RECORDED
        env.reset(seed=0)
        assert env.step(np.zeros(2, int))[1].tolist() == [7, 7]
    finally:
        env.close()


@pytest.mark.parametrize(
    ("inner", "outer", "score"),
    [
        ([], [vector.RecordEpisodeStatistics, lambda env: vector.ClipReward(env, -1, 1)], 60),
        ([], [lambda env: vector.ClipReward(env, -1, 1)], 60),
        ([halve], [vector.NormalizeReward], 30),
        ([], [lambda env: vector.TransformReward(env, lambda paid: paid / 2)], 30),
        ([clip], [vector.RecordEpisodeStatistics], 3),
        ([NormalizeReward], [vector.RecordEpisodeStatistics], 60),
    ],
)
def test_the_wrappers_of_a_vector_environment(inner, outer, score):
    env = wrapped(*outer, env=lambda: SyncVectorEnv([lambda: wrapped(*inner)] * 2))
    assert scores(env) == [score] * 4


def test_pettingzoos_and_supersuits_clips_are_left_out_but_a_users_function_is_not():
    supersuit = pytest.importorskip("supersuit")
    clips = pytest.importorskip("pettingzoo.utils.wrappers.clip_reward")

    for env in (
        clips.ClipRewardParallelV1(Payer((10, 20))),
        clips.ClipRewardV1(parallel_to_aec(Payer((10, 20)))),
        supersuit.clip_reward_v0(Payer((10, 20))),
        supersuit.clip_reward_v0(parallel_to_aec(Payer((10, 20)))),
    ):
        assert scores(env) == [75] * 4
        assert phrase(env).startswith("the rewards without")
        assert FeatureStream(env).take(1).rewards.tolist() == [[1, 1]]
    assert scores(supersuit.clip_reward_v0(Rising())) == [60] * 4
    assert scores(supersuit.reward_lambda_v0(Payer((10, 20)), lambda paid: paid / 5)) == [15] * 4


@pytest.mark.parametrize(
    ("name", "flag"), [("EpisodicLifeEnv", "game_over"), ("Lives", "was_real_terminated")]
)
def test_a_wrapper_of_lives_is_told_by_its_name_or_its_flag(name, flag):
    is_over = property(
        lambda self: getattr(self, flag), lambda self, value: setattr(self, flag, value)
    )
    env = type(name, (OwnLives,), {"is_over": is_over})(Arcade())
    env.is_over = True
    assert scores(env, lambda observation: 0) == [24] * 4


def test_a_cut_game_does_not_run_on_into_the_next_episode():
    env = wrapped(RecordEpisodeStatistics, OwnLives, env=Arcade)
    seen = []
    evaluate(env, lambda observation: seen.append(observation[0]) or 0, horizon=2, episodes=5)
    assert max(seen) <= 2


def test_an_end_that_restarts_the_game_ends_the_episode():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, _, truncated, info = self.env.step(action)
            return observation, reward, observation[0] == 2, truncated, info

    assert scores(wrapped(RecordEpisodeStatistics, Strict)) == [30] * 4
    assert scores(wrapped(RecordEpisodeStatistics, clip, lambda env: TimeLimit(env, 2))) == [30] * 4


def test_workers_score_alike():
    env = ClipReward(ShortOrLong(), 0, 0.5)
    one, two = (evaluate(env, episodes=100, workers=workers) for workers in (1, 2))
    assert_array_equal(two.episode_returns, one.table["length"])
    assert one.warnings == two.warnings


class TestStableBaselines:
    @pytest.fixture(autouse=True)
    def _library(self):
        pytest.importorskip("stable_baselines3")

    @staticmethod
    def atari(life=9, has_monitor=True):
        from stable_baselines3.common import atari_wrappers as atari
        from stable_baselines3.common.monitor import Monitor

        recorder = [Monitor] if has_monitor else []
        skip = [lambda env: atari.MaxAndSkipEnv(env, 2)]
        training = [atari.EpisodicLifeEnv, atari.FireResetEnv, atari.ClipRewardEnv]
        return wrapped(*recorder, *skip, *training, env=lambda: Arcade(life))

    class Model:
        """Acts on all that it sees, stacked frames included."""

        def predict(self, observation, state=None, episode_start=None, deterministic=True):
            return np.sum(observation, axis=-1).astype(int) % 3, None

    @pytest.mark.parametrize("life", [9, 12])
    def test_an_atari_game_scores_as_in_evaluate_policy(self, life):
        from stable_baselines3.common.evaluation import evaluate_policy
        from stable_baselines3.common.monitor import Monitor

        recorded = self.atari(life)
        evaluate_policy(self.Model(), recorded, 2)
        monitor = recorded.env.env.env.env
        assert isinstance(monitor, Monitor)
        expected = [monitor.get_episode_rewards()[0]] * 4
        assert scores(self.atari(life), self.Model()) == expected
        assert scores(self.atari(life, has_monitor=False), self.Model()) == expected

    def test_a_game_may_end_within_the_reset_after_a_lost_life(self):
        recorded = self.atari(life=5)
        recorded.reset()
        for _ in range(9):
            if recorded.step(0)[2]:
                recorded.reset()
        first_game = recorded.get_wrapper_attr("get_episode_rewards")()[0]
        assert scores(self.atari(life=5), lambda observation: 0) == [first_game] * 4

    def test_a_vec_env_with_stacked_frames_scores_as_in_evaluate_policy(self):
        from stable_baselines3.common.evaluation import evaluate_policy
        from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

        def make():
            return VecFrameStack(DummyVecEnv([lambda: self.atari(20), lambda: self.atari(15)]), 3)

        expected, _ = evaluate_policy(self.Model(), make(), 4, return_episode_rewards=True)
        assert sorted(scores(make(), self.Model())) == sorted(expected)

    def test_a_horizon_starts_a_new_game_whatever_the_monitor_allows(self):
        env = self.atari()
        env.env.env.env.env.allow_early_resets = False
        # Two steps of two frames fire at the start, and pay 3 and 4 a frame.
        assert scores(env, lambda observation: 0, horizon=1) == [6 + 8 + 4] * 4
