"""Agents with environments of their own."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import ClipReward, TimeLimit
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pettingzoo.utils.wrappers import BaseParallelWrapper

import marlpe
from marlpe import metrics
from marlpe.critics import ConsensusLSTD, Network
from marlpe.envs import solve
from marlpe.wrappers import BatchPolicy, FeatureStream, FeatureWrapper, Federation
from marlpe.wrappers.features import Clock, OneHot


class Corridor(gymnasium.Env):
    """Walks from 0 to `length`, and is paid 2 a step. Only the action 1 is legal."""

    observation_space = spaces.Discrete(10)
    action_space = spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def action_masks(self):
        return np.array([False, True])

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        assert action == 1
        self.place += 1
        return self.place, 2.0, self.place == self.length, False, {}


def corridors():
    return Federation([Corridor(2), TimeLimit(Corridor(5), 3)])


def lakes():
    make = partial(gymnasium.make, "FrozenLake-v1", desc=["SFH", "FFG"])
    return Federation(
        [make(success_rate=0.9, max_episode_steps=4), make, partial(make, is_slippery=False)]
    )


def walked(**options):
    stream = FeatureStream(corridors(), gamma=0.3, features=OneHot(), view="own", **options)
    stream.take(1)
    return stream.take(6)


def test_it_passes_pettingzoos_checks():
    parallel_api_test(lakes(), 200)
    parallel_seed_test(lakes)


def test_like_environments_are_seeded_apart():
    observations, _ = Federation(["CartPole-v1"] * 3).reset(seed=0)
    assert len({each.tobytes() for each in observations.values()}) == 3


def test_in_a_stream_each_agent_starts_again_at_once_with_its_own_clock():
    batch = walked()
    assert batch.features.argmax(-1).T.tolist() == [[1, 0, 1, 0, 1, 0], [1, 2, 0, 1, 2, 0]]
    assert np.array_equal(batch.next_features.argmax(-1), batch.features.argmax(-1) + 1)
    assert np.array_equal(batch.times, batch.features.argmax(-1))
    assert np.array_equal(batch.terminated, batch.times == [1, 2])
    assert not batch.truncated.any()


@pytest.mark.parametrize(
    ("options", "last"),
    [({"continuing": True}, [1, 4]), ({"horizon": 4}, [1, 3]), ({"horizon": 1}, [0, 0])],
)
def test_the_quantity_moves_each_agents_time_limit(options, last):
    batch = walked(**options)
    assert batch.times.max(0).tolist() == last
    assert np.array_equal(batch.terminated, batch.times == last)


def test_features_get_each_agents_clock():
    batch = FeatureStream(corridors(), gamma=0.5, features=Clock(), view="own").take(7)
    assert np.array_equal(batch.features[..., 0], 0.5**batch.times)
    assert np.array_equal(batch.next_features[..., 0], 0.5 ** (batch.times + 1))


def test_traces_on_unlike_lakes_reach_the_exact_fixed_point():
    table = np.random.default_rng(0).random((6, 3))
    stream = FeatureStream(lakes(), gamma=0.9, features=table, view="own")
    critic = ConsensusLSTD(Network.ring(3), 3, gamma=0.9, lam=0.8, view="own")
    critic.update(stream.take(8000))
    critic.agree()
    target = solve(lakes(), gamma=0.9).fixed_point(table, lam=0.8)
    assert metrics.relative_error(critic.weights, target) < 0.1


@pytest.mark.parametrize("view", ["own", "shared"])
@pytest.mark.parametrize(("horizon", "steps"), [(None, [2, 3]), (4, [2, 4])])
def test_an_evaluation_counts_one_episode_of_each_agent(view, horizon, steps):
    report = marlpe.evaluate(corridors(), gamma=0.5, horizon=horizon, episodes=10, view=view)
    expected = np.mean(4 * (1 - 0.5 ** np.array(steps)))
    assert report.monte_carlo.mean == pytest.approx(expected)
    assert report.value == pytest.approx(expected, rel=1e-3)
    assert report.episode_return.mean == 2 * np.mean(steps)


def test_an_evaluation_of_unlike_lakes_has_the_mean_of_their_exact_values():
    report = marlpe.evaluate(lakes, gamma=0.9, episodes=400, view="own")
    own = [solve(env, gamma=0.9).start_value for env in lakes().envs]
    assert report.exact == pytest.approx(np.mean(own))
    assert report.monte_carlo.mean == pytest.approx(report.exact, abs=0.03)


def test_an_evaluation_scores_each_task_without_its_training_wrappers():
    env = Federation([ClipReward(Corridor(2), 0, 1), Corridor(3)])
    assert marlpe.evaluate(env, episodes=3, critic=None).episode_return.mean == 5


def test_the_feature_wrapper_gives_last_observations_and_each_agents_flags():
    env = FeatureWrapper(corridors(), OneHot(), view="own")
    env.reset()
    steps = [env.step(dict.fromkeys(env.agents, 1)) for _ in range(3)]
    assert steps[1][0]["agent_0"].argmax() == 2
    assert steps[1][2] == {"agent_0": True, "agent_1": False}
    assert steps[2][2:4] == ({"agent_1": False}, {"agent_1": True})
    assert not env.agents


def test_its_picture_has_the_agents_side_by_side():
    pytest.importorskip("pygame")
    env = Federation([partial(gymnasium.make, "CartPole-v1", render_mode="rgb_array")] * 2)
    env.reset(seed=0)
    assert np.array_equal(env.render()[:, 600:], env.envs[1].render())


def test_a_batch_policy_acts_for_all_agents():
    policy = BatchPolicy(lambda observations: np.ones(observations.shape, int))
    assert np.array_equal(walked(policy=policy).times, walked().times)


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda: Federation("FrozenLake-v1"), "must be a list"),
        (lambda: Federation([Corridor(2)] * 2), "make one for each"),
        (lambda: Federation(["FrozenLake-v1", "CartPole-v1"]), "observations are alike"),
        (lambda: FeatureStream(corridors()), "view='own'"),
        (lambda: FeatureStream(BaseParallelWrapper(corridors()), view="own"), "wrap each"),
        (lambda: walked(policy=lambda seen, state: (1, state)), "memory in the observations"),
        (lambda: walked(info=["prob"]), "leave it out"),
        (lambda: marlpe.evaluate(walked()), "evaluate the Federation itself"),
    ],
)
def test_what_cannot_be_right_is_refused(attempt, remedy):
    with pytest.raises(ValueError, match=remedy):
        attempt()
