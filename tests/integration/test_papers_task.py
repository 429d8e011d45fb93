"""Streams, critics and exact answers together, on the synthetic task."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe import FeatureStream, Network
from marlpe.critics import ConsensusLSTD, LocalTD
from marlpe.envs import SyntheticMDP, solve


def errors(critic, target):
    return np.linalg.norm(critic.weights - target, axis=1) / np.linalg.norm(target)


def test_lstd_is_within_one_percent_in_ten_rounds():
    worst = []
    for instance in range(10):
        env = SyntheticMDP(instance=instance)
        critic = ConsensusLSTD(Network.ring(20), 5)
        critic.update(FeatureStream(env, features=env.features, seed=instance).take(10_000))
        critic.agree()
        assert critic.traffic.rounds == 10
        worst.append(errors(critic, solve(env, gamma=0.99).fixed_point(env.features)).max())
    assert np.mean(worst) < 0.01


def test_local_td_with_one_agreement_is_centralized_td():
    env = SyntheticMDP()
    batch = FeatureStream(env, features=env.features).take(10_000)
    w = np.zeros(5)
    for phi, rewards, after in zip(batch.features, batch.rewards, batch.next_features, strict=True):
        w += 0.1 * (rewards.mean() + 0.99 * after @ w - phi @ w) * phi
    critic = LocalTD(Network.ring(20), 5, step_size=0.1, local_steps=None)
    critic.update(batch)
    assert errors(critic, w).mean() > 0.05
    critic.agree()
    assert_allclose(critic.weights, [w] * 20, rtol=0, atol=1e-10)
    assert critic.traffic.rounds == 10


@pytest.mark.parametrize("lam", [0, 0.8])
@pytest.mark.parametrize("horizon", [None, 6])
def test_lstd_reaches_the_exact_fixed_point(lam, horizon):
    env = SyntheticMDP(3, 5, 3)
    critic = ConsensusLSTD(Network.path(3), 3, gamma=0.9, lam=lam)
    critic.update(FeatureStream(env, horizon=horizon, features=env.features).take(500_000))
    critic.agree()
    assert (
        errors(critic, solve(env, gamma=0.9, horizon=horizon).fixed_point(env.features, lam)).max()
        < 0.01
    )
