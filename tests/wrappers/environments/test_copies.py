"""What PettingZoo's and Gymnasium's environments do comes through as steps."""

import gymnasium
import pettingzoo
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal
from pettingzoo.utils.wrappers import BaseParallelWrapper
from rollouts import as_is
from toys import Counter, Payer

from marlpe.wrappers import FeatureStream, GymnasiumTeam
from marlpe.wrappers.features import Flattened


def test_agents_that_leave_and_join():
    env = Payer((1, 2, 3), max_cycles=4, leaves=(2, 9, 9), joins=(0, 0, 3))
    shared = FeatureStream(env, features=as_is).take(4)
    assert shared.rewards.tolist() == [[1, 2, 0], [1, 2, 0], [0, 2, 0], [0, 2, 3]]
    assert shared.terminated.tolist() == [False, False, False, True]
    own = FeatureStream(env, features=lambda states: states + 10, view="own").take(4)
    assert own.features[..., 0].T.tolist() == [[10, 11, 0, 0], [10, 11, 12, 13], [0, 0, 0, 13]]
    assert own.next_features[..., 0].T.tolist() == [
        [11, 12, 0, 0],
        [11, 12, 13, 14],
        [0, 0, 13, 14],
    ]
    assert own.terminated.T.tolist() == [[0, 1, 1, 1], [0, 0, 0, 1], [1, 1, 0, 1]]


def test_mpe2_is_passed_through_exactly():
    seeds, actions = [], []

    class Spy(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            seeds.append(seed)
            actions.clear()
            return super().reset(seed=seed)

        def step(self, chosen):
            actions.append(dict(chosen))
            return super().step(chosen)

    stream = FeatureStream("mpe/simple_spread", features=as_is)
    batch = FeatureStream(
        Spy(pettingzoo.make("parallel", "mpe/simple_spread")), features=as_is
    ).take(25)
    assert_array_equal(stream.take(25).features, batch.features)
    env = pettingzoo.make("parallel", "mpe/simple_spread")
    env.reset(seed=seeds[-1])
    for t, chosen in enumerate(actions):
        assert_array_equal(batch.features[t], env.state())
        assert batch.rewards[t].tolist() == list(env.step(chosen)[1].values())
        assert_array_equal(batch.next_features[t], env.state())


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_transitions(vector, mode):
    def make():
        return vector([lambda: Counter(3), lambda: Counter(2)], autoreset_mode=mode)

    with FeatureStream(make, features=as_is) as stream:
        batch = stream.take(10)
    assert batch.features[:, 0].tolist() == [0, 1, 2, 0, 1] * 2
    assert batch.next_features[:, 0].tolist() == [1, 2, 3, 1, 2] * 2
    assert batch.terminated.tolist() == [0, 0, 1, 0, 1] * 2
    assert batch.rewards.tolist() == [[1]] * 10


def test_copies_without_shared_memory_take_no_false_step_after_a_reset():
    env = AsyncVectorEnv([lambda: Counter(3), lambda: Counter(2)], shared_memory=False)
    batch = FeatureStream(env, features=as_is).take(10)
    env.close()
    assert batch.features[:, 0].tolist() == [0, 1, 2, 0, 1] * 2


def test_a_gymnasium_team_splits_the_reward():
    team = GymnasiumTeam(Counter(), 3, split=lambda reward, seen, info: [0, reward, seen[0]])
    batch = FeatureStream(team, features=Flattened()).take(4)
    assert batch.features[:, 0].tolist() == [0, 1, 2, 0]
    assert batch.rewards.tolist() == [[0, 1, 1], [0, 1, 2], [0, 1, 3], [0, 1, 1]]
    with pytest.raises(ValueError, match=r"split gave shape \(2,\): expected \(3,\)"):
        FeatureStream(GymnasiumTeam(Counter(), 3, split=lambda *step: [1, 2]))


def test_environments_that_cannot_be_served_say_why():
    from pettingzoo.test.example_envs import generated_agents_parallel_v0

    with pytest.raises(ValueError, match="no possible_agents"):
        FeatureStream(generated_agents_parallel_v0.parallel_env)
    env = Payer()
    env.observation_space = lambda agent: gymnasium.spaces.Sequence(gymnasium.spaces.Discrete(2))
    with pytest.raises(ValueError, match="no fixed size"):
        FeatureStream(env)
