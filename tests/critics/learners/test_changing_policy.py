from functools import partial

import numpy as np
import pytest

from marlpe import FeatureStream, TabularPolicy
from marlpe.critics import ConsensusLSTD, ConsensusTD, Network
from marlpe.envs import TabularMDP, solve

GAMMA = 0.5


def error_after_a_change(make):
    """Two agents toss coins, which decide the next state and their pay. Then the coins change."""
    moves = np.zeros((2, 2, 2, 2))
    moves[:, 0, :, 0] = moves[:, 1, :, 1] = 1
    env = TabularMDP(moves, [[[0, 0], [1, 0]], [[0, 2], [1, 6]]])
    critic = make(Network.ring(env.possible_agents), 2, gamma=GAMMA)
    for heads in (0.2, 0.9):
        policy = TabularPolicy(np.tile([1 - heads, heads], (2, 1)))
        critic.update(FeatureStream(env, policy, gamma=GAMMA, features=np.eye(2)).take(10_000))
    critic.agree()
    exact = solve(env, policy, gamma=GAMMA).values
    return np.abs(critic.value(np.eye(2)) / exact[:, None] - 1).max()


@pytest.mark.parametrize(
    "make", [partial(ConsensusLSTD, forget=0.999), partial(ConsensusTD, step_size=0.02)]
)
def test_linear_critics_follow_a_policy_that_changes(make):
    assert error_after_a_change(make) < 0.05


def test_lstd_without_forget_stays_between_the_policies():
    assert error_after_a_change(ConsensusLSTD) > 0.3
