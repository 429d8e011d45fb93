"""Time limits count, or are replaced or lifted, as the quantity asks."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import MaxAndSkipObservation, TimeLimit
from pettingzoo.utils.wrappers import MultiEpisodeParallelEnv
from rollouts import as_is
from toys import Counter, FixedLimit, Payer

from marlpe import evaluate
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


class Clocked(Counter):
    """Pays 1 a frame, and 100 more at its limit."""

    def __init__(self, max_steps=10):
        super().__init__(last=None)
        self.max_steps = max_steps

    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        is_over = int(observation[0]) >= self.max_steps
        return observation, reward + 100 * is_over, False, is_over, info


def test_an_environment_whose_data_end_at_its_limit_is_refused_with_that_cause():
    class Replaying(Clocked):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, [0, 5, 6, 7][int(observation[0])], *rest

    assert evaluate(Replaying(3), gamma=1, episodes=2).returns.tolist() == [18] * 2
    with pytest.raises(ValueError, match="time limit of 3 steps.*IndexError.*leave out horizon"):
        evaluate(Replaying(3), horizon=9)


def test_a_countdown_is_refused_also_where_some_episodes_end_before_it():
    class CountingDown(Clocked):
        def step(self, action):
            observation, reward, *_ = super().step(action)
            steps_left = self.max_steps - int(observation[0])
            return observation, reward, steps_left <= 0 or self.np_random.random() < 0.1, False, {}

    with pytest.raises(ValueError, match="after 5 steps, by a time limit that marlpe cannot lift"):
        evaluate(CountingDown(5), horizon=10, episodes=30)


class Striding(Counter):
    """Pays the length of its stride, which is at most `max_steps`."""

    def __init__(self):
        super().__init__(last=None)
        self.max_steps = 3

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, min(5, self.max_steps), *rest


@pytest.mark.parametrize("is_vector", [False, True])
def test_a_max_steps_that_is_no_time_limit_is_not_lifted(is_vector):
    def make():
        return TimeLimit(Striding(), 6)

    env = SyncVectorEnv([make] * 2) if is_vector else make()
    assert evaluate(env, gamma=1, horizon=10, episodes=2).returns.tolist() == [30] * 2
    assert evaluate(env, gamma=0.5, continuing=True, episodes=2).returns == pytest.approx(6)


class Hurried(gymnasium.Wrapper):
    """A frame skip of 4 that nothing gives away."""

    def step(self, action):
        total = 0
        for _ in range(4):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


@pytest.mark.parametrize("skip", [Hurried, lambda env: MaxAndSkipObservation(env, 4)])
@pytest.mark.parametrize(("horizon", "score"), [(2, 8), (3, 110), (4, 16), (10, 40), (11, 44)])
def test_a_horizon_counts_the_steps_outside_a_frame_skip(skip, horizon, score):
    stream = FeatureStream(skip(Clocked()), horizon=horizon, features=as_is)
    parts = [stream.take(1) for _ in range(2 * horizon)]
    assert [part.times.item() for part in parts] == [*range(horizon)] * 2
    assert sum(part.rewards.item() for part in parts) == 2 * score


def test_in_each_copy_a_limit_that_falls_on_the_horizon_acts():
    report = evaluate(lambda: Hurried(Clocked()), horizon=3, episodes=3, critic=None, copies=3)
    assert report.episode_returns.tolist() == [110] * 3


@pytest.mark.parametrize("frames", [4, (2, 5)])
def test_a_horizon_replaces_the_limit_beneath_pettingzoos_frame_skip(frames):
    skips = pytest.importorskip("pettingzoo.utils.wrappers.frame_skip")
    env = Payer(max_cycles=25)
    env.np_random = np.random.default_rng(0)
    report = evaluate(skips.FrameSkipParallelV1(env, frames), horizon=20, episodes=3)
    assert report.table["length"].tolist() == [20] * 3


def test_the_clock_follows_a_limit_beneath_a_frame_skip_that_no_episode_met():
    env = MaxAndSkipObservation(TimeLimit(Counter(last=8), 100), 4)
    assert evaluate(env, episodes=3).settings["horizon"] == 25
    assert evaluate(TimeLimit(env, 20), episodes=3).settings["horizon"] == 20


def test_a_limit_that_ends_only_a_part_of_an_episode_stays():
    env = MultiEpisodeParallelEnv(Payer(max_cycles=3), 4)
    batch = FeatureStream(env, horizon=7, features=as_is).take(7)
    assert batch.features[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_the_limits_of_a_vector_environments_copies_are_lifted(vector):
    env = vector([lambda: TimeLimit(Counter(last=None), 3)] * 2)
    assert evaluate(env, gamma=1, horizon=7, episodes=4).returns.tolist() == [7] * 4
    assert evaluate(env, gamma=0.9, continuing=True, episodes=2).returns == pytest.approx(10)
    assert evaluate(env, gamma=1, episodes=4).returns.tolist() == [3] * 4
    env.close()


@pytest.mark.parametrize("count", [np.int64, np.atleast_1d])
@pytest.mark.parametrize(("horizon", "ends"), [(3, [2, 5]), (5, [4])])
def test_a_limit_is_lifted_where_numpy_counts_the_steps(count, horizon, ends):
    class Counting(Payer):
        def is_over(self):
            return bool(np.all(count(self.time) >= self.max_cycles))

        def reward(self, agent, action):
            return count(6) / self.max_cycles

    batch = FeatureStream(Counting(max_cycles=3), horizon=horizon, features=as_is).take(6)
    assert np.flatnonzero(batch.terminated).tolist() == ends
    assert batch.rewards.tolist() == [[2, 2]] * 6
