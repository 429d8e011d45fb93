"""Samples of tabular tasks follow their tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pettingzoo.utils.wrappers import BaseParallelWrapper
from rollouts import random_task

from marlpe.envs import SyntheticMDP, TabularMDP, solve
from marlpe.wrappers import FeatureStream, TabularPolicy


@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize("options", [{}, {"terminal": [3]}, {"max_cycles": 3}], ids=str)
def test_compiled_and_stepped_samples_follow_the_tables(stepped, options):
    env, policy = (
        random_task(reward_noise=0.5, **options),
        TabularPolicy([[[0.9, 0.1], [0.3, 0.7]]] * 4),
    )
    count = 20_000 if stepped else 400_000
    batch = FeatureStream(
        BaseParallelWrapper(env) if stepped else env, policy, features=np.eye(4)
    ).take(count)
    solution, (moves, rewards, _) = solve(env, policy, gamma=0.7), env.chain(policy)
    shares, noise = solution.stationary, 2 / np.sqrt(count)
    assert_allclose(batch.features.mean(0), shares, atol=noise)
    assert_allclose(batch.features.T @ batch.rewards.mean(1) / count, shares * rewards, atol=noise)
    assert_allclose(
        (batch.features.T @ batch.next_features / count)[:, :3],
        (shares[:, None] * moves)[:, :3],
        atol=noise,
    )


def test_rewards_have_the_papers_noise_and_hashed_means():
    env, policy = SyntheticMDP(3, 2, rewards="joint"), TabularPolicy([[0.2, 0.8], [1, 0]])
    batch = FeatureStream(env, policy, features=np.eye(2)).take(100_000)
    assert_allclose(
        np.linalg.lstsq(batch.features, batch.rewards.mean(1))[0],
        env.chain(policy).rewards,
        atol=0.02,
    )
    in_second_state = batch.rewards[batch.features[:, 1] == 1]
    assert_allclose(np.ptp(in_second_state, axis=0), 1, atol=0.01)
    assert_allclose(np.corrcoef(in_second_state.T), np.eye(3), atol=0.03)


def test_iid_samples_start_afresh_from_the_stationary_distribution():
    env = TabularMDP([[0.99, 0.01], [0.03, 0.97]], [[0], [1]], start=[0, 1])
    batch = FeatureStream(env, features=np.eye(2), sampling="iid").take(50_000)
    first = batch.features[:, 0]
    assert first.mean() == pytest.approx(0.75, abs=0.01)
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02
    assert (first == batch.next_features[:, 0]).mean() == pytest.approx(0.985, abs=0.003)
    assert batch.truncated.all()
    assert not batch.terminated.any()


def test_a_subclass_with_its_own_dynamics_is_stepped():
    class Free(SyntheticMDP):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, dict.fromkeys(rewards, 7.0), *rest

    assert (FeatureStream(Free(2)).take(5).rewards == 7).all()
