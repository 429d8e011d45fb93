"""Our environments under PettingZoo's and Gymnasium's own checks."""

from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test
from pettingzoo.test.state_test import state_test
from pettingzoo.utils.conversions import parallel_to_aec

from marlpe.envs import TabularMDP

CASES = [
    ("marlpe/synthetic-v0", {}),
    ("marlpe/synthetic-v0", {"rewards": "joint", "n_agents": 4, "max_cycles": 7}),
    ("marlpe/three_state-v0", {}),
    ("marlpe/garnet-v0", {"n_agents": 3, "heterogeneity": 0.5}),
    ("marlpe/navigation-v0", {}),
    ("marlpe/navigation-v0", {"N": 2, "continuous_actions": True, "rewards": "private"}),
]
# State 0 of a Discrete space is a state like any other, and navigation has no walls.
pytestmark = pytest.mark.filterwarnings(
    "ignore:State numpy array is all zeros",
    "ignore:.*space.* value is -?infinity",
    "ignore:State space for each environment probably",  # Garnet's has a number for each agent
)


@pytest.mark.parametrize(("id", "arguments"), CASES)
def test_our_environments_pass_pettingzoos_checks(id, arguments):
    parallel, aec = (
        partial(pettingzoo.make, kind, id, **arguments) for kind in ("parallel", "aec")
    )
    parallel_api_test(parallel(), 100)
    parallel_seed_test(parallel, 20)
    api_test(aec(), 50)
    seed_test(aec, 20)
    state_test(aec(), parallel())


@pytest.mark.parametrize(("id", "arguments"), CASES)
def test_our_environments_pass_gymnasiums_checks(id, arguments):
    env = gymnasium.make(id, **arguments)
    check_env(env.unwrapped)
    env.reset(seed=0)
    _, reward, _, _, info = env.step(env.action_space.sample())
    assert reward == info["rewards"].mean()


@pytest.mark.filterwarnings("ignore:Agents have different action space sizes")
def test_a_users_tables_pass_pettingzoos_checks():
    rng = np.random.default_rng(0)
    make = partial(
        TabularMDP, rng.dirichlet(np.ones(4), (4, 2, 3)), rng.random((4, 2, 3, 2)), terminal=[3]
    )
    assert [space.n for space in make().action_spaces.values()] == [2, 3]
    parallel_api_test(make(), 100)
    parallel_seed_test(make)
    api_test(parallel_to_aec(make()), 100)
