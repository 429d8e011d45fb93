"""Bad tables and actions are refused by name."""

import numpy as np
import pytest

from marlpe.envs import SyntheticMDP, TabularMDP, ThreeStateChain


@pytest.mark.parametrize("action", [2, -1, 0.5, None])
def test_a_bad_action_is_named(action):
    env = SyntheticMDP(n_agents=2)
    env.reset()
    with pytest.raises(ValueError, match="action of agent_1"):
        env.step({"agent_0": 0, "agent_1": action})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: TabularMDP([[0.5, 0.4], [0, 1]], np.ones((2, 1))),
            r"transitions\[0\] sums to 0.9",
        ),
        (lambda: TabularMDP([[2, -1], [0, 1]], np.ones((2, 1))), "probabilities"),
        (lambda: TabularMDP(np.eye(2), np.ones(2)), r"rewards has shape \(2,\)"),
        (lambda: TabularMDP(np.full((2, 3, 2), 0.5), np.ones((2, 2))), "for each agent"),
        (lambda: TabularMDP(np.full((2, 3, 2), 0.5), np.ones((2, 2, 1))), "middle axes"),
        (lambda: TabularMDP(np.eye(2), np.ones((2, 1)), terminal=[2]), "terminal state"),
        (lambda: TabularMDP(np.eye(2), np.ones((2, 1)), terminal=[1], start=[0, 1]), "terminal"),
        (lambda: TabularMDP(np.eye(2), np.ones((2, 1)), features=np.eye(3)), "features"),
        (lambda: SyntheticMDP(rewards="joint", n_agents=40), "at most 24"),
        (lambda: ThreeStateChain(n_agents=0), "n_agents"),
    ],
)
def test_bad_tables_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
