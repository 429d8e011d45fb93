"""The runner, against loops that are written out by hand."""

from itertools import count

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_array_equal
from rollouts import as_is
from toys import Counter, Payer

from marlpe._core.quantity import Quantity
from marlpe.envs import Navigation
from marlpe.wrappers import BatchPolicy, FeatureStream, PolicyError
from marlpe.wrappers.policies.forms import as_policy
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.task import Task

SEED = 7


def make_task(env, policy, view="shared"):
    return Task(env, as_policy(policy), Quantity(0.9, None, False), view, SEED)


def env_seed(number):
    return seeds.derive(SEED, seeds.Purpose.ENVIRONMENT, number)


def lean(observation):
    return (observation[..., 2] > 0).astype(int)


def cartpole_by_hand(seed):
    """The states of one episode, with the last."""
    env = gymnasium.make("CartPole-v1")
    states = [env.reset(seed=seed)[0]]
    terminated = False
    while not terminated:
        state, _, terminated, _, _ = env.step(lean(states[-1]))
        states.append(state)
    return np.array(states)


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize("policy", [lean, BatchPolicy(lean)])
@pytest.mark.parametrize("n_copies", [None, 1, 3])
def test_episodes_are_those_of_gymnasiums_own_loop(n_copies, policy, view):
    if n_copies is None:
        env = gymnasium.make("CartPole-v1")
    else:
        env = gymnasium.make_vec("CartPole-v1", n_copies, "sync")
    # A vector environment gives its k-th copy the seed plus k.
    places = [divmod(episode, n_copies or 1) for episode in range(2, 7)]
    episodes = [cartpole_by_hand(env_seed(block) + copy) for block, copy in places]
    lengths = [len(states) - 1 for states in episodes]
    assert len(set(lengths)) > 2

    task = make_task(env, policy, view)
    task.seek(2)
    head = task.take(5)
    rest = task.take(10_000, episodes=5)

    def joined(name):
        return np.concatenate([getattr(head, name), getattr(rest, name)]).squeeze()

    assert_array_equal(joined("states"), np.concatenate([states[:-1] for states in episodes]))
    assert_array_equal(joined("next_states"), np.concatenate([states[1:] for states in episodes]))
    assert_array_equal(joined("times"), np.concatenate([np.arange(n) for n in lengths]))
    for flag in ("ends", "terminated"):
        assert_array_equal(np.flatnonzero(joined(flag)), np.cumsum(lengths) - 1)


@pytest.mark.parametrize(
    "make", [lambda: Counter(5), lambda: SyncVectorEnv([lambda: Counter(5)])], ids=["env", "vector"]
)
def test_a_single_copy_is_not_stepped_ahead(make):
    asked = []
    task = make_task(make(), lambda observation: asked.append(observation[0]) or 0)
    task.take(2)
    assert asked == [0, 1]
    task.take(4)
    assert asked == [0, 1, 2, 3, 4, 0]


def test_several_copies_play_each_block_once():
    asked = []
    env = SyncVectorEnv([lambda: Counter(1), lambda: Counter(3)])
    task = make_task(env, lambda observation: asked.append(observation[0]) or 0)
    for _ in range(4):
        task.take(1)
    assert asked == [0, 0, 1, 2]  # the first copy is not asked after its end


def test_any_number_of_copies_run_only_whole_episodes_side_by_side():
    sizes = []

    def stay(observations):
        sizes.append(len(observations))
        return np.zeros(observations.shape[:2], dtype=int)

    task = make_task(Navigation(max_cycles=3), BatchPolicy(stay))
    task.take(14)
    assert sizes == [4, 4, 4, 1, 1]
    task.take(100, episodes=3)
    assert sizes[5:] == [1, 2, 2, 2]


def test_an_episode_in_which_the_policy_failed_is_not_resumed():
    actions = iter([0, 0, 9, 0, 0])
    task = make_task(Counter(5), lambda observation: next(actions))
    task.take(1)
    with pytest.raises(PolicyError, match="step 2 of episode 0"):
        task.take(4)
    assert task.take(2).times.tolist() == [0, 1]


def test_episodes_that_came_before_a_failure_are_not_played_again():
    calls = count()
    task = make_task(Counter(2), lambda observation: 0 if next(calls) < 5 else 9)
    with pytest.raises(PolicyError, match="step 1 of episode 2"):
        task.take(100)
    with pytest.raises(PolicyError, match="step 0 of episode 3"):
        task.take(1)


def test_a_fault_in_one_copy_names_that_copys_episode():
    task = make_task(SyncVectorEnv([Counter] * 3), BatchPolicy(lambda seen: [[0], [0], [9]]))
    task.seek(3)
    with pytest.raises(PolicyError, match="action 9 at step 0 of episode 5"):
        task.take(1)


@pytest.mark.parametrize("counter", ["time", "resets"])
def test_states_that_change_shape_are_refused(counter):
    env = Payer()
    env.state = lambda: np.zeros(1 + getattr(env, counter) % 2)
    with pytest.raises(ValueError, match=r"states differ in shape, \(1,\) and \(2,\)"):
        FeatureStream(env, features=as_is)
