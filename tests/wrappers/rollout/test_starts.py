"""The first states of episodes that are not played."""

import gymnasium
import numpy as np
import pytest

from marlpe import BatchPolicy
from marlpe.experience.setup import open_setup

STILL = BatchPolicy(lambda observations: np.zeros(observations.shape[:-1], int))


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize(
    ("env", "policy"),
    [
        ("CartPole-v1", "random"),
        (lambda: gymnasium.make_vec("CartPole-v1", 3, "sync"), "random"),
        ("mpe/simple", STILL),
        ("marlpe/navigation", "random"),
        ("marlpe/navigation", STILL),
        ("marlpe/synthetic", "random"),
    ],
)
def test_starts_are_those_of_the_episodes_and_change_none_of_them(env, policy, view):
    settings = {"gamma": 0.9, "horizon": 4, "continuing": False, "view": view, "seed": 1}
    with open_setup(env, policy, None, **settings) as setup:
        played = setup.task.take(10**6, 12)
        setup.task.seek(0)
        setup.task.take(10**6, 4)
        starts = setup.task.starts(range(2, 10))
        rest = setup.task.take(10**6, 8)
    np.testing.assert_array_equal(starts, played.states[played.times == 0][2:10])
    np.testing.assert_array_equal(rest.states, played.states[16:])
