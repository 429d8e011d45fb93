"""An evaluation seeds the generators that a policy holds, and leaves the policy as it was."""

import pickle
import random
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from rollouts import played
from toys import PaidForAction, Payer

from marlpe import evaluate


def returns(policy, env=None, **options):
    return evaluate(env or PaidForAction(), policy, episodes=20, **options).returns


def torch_generator(seed):
    return pytest.importorskip("torch").Generator().manual_seed(seed)


def draw(source, seen):
    if hasattr(source, "manual_seed"):
        return int(pytest.importorskip("torch").randint(3, (), generator=source))
    return source.sample() if isinstance(source, spaces.Space) else int(3 * source.random())


@pytest.mark.parametrize(
    "make",
    [
        np.random.default_rng,
        np.random.RandomState,
        random.Random,
        torch_generator,
        lambda seed: spaces.Discrete(3, seed=seed),
    ],
)
def test_a_held_generator_follows_the_seed_and_is_left_as_it_was(make):
    source, twin = make(0), make(0)
    env = Payer()
    env.reward = lambda agent, action: action
    first = returns(partial(draw, source), env)
    assert len(set(first)) > 15
    assert_array_equal(returns(partial(draw, source), env), first)
    assert not np.array_equal(returns(partial(draw, source), env, seed=1), first)
    assert [draw(source, 0) for _ in range(20)] == [draw(twin, 0) for _ in range(20)]


@pytest.mark.parametrize("other_seed", [0, 1])
def test_generators_draw_alike_only_if_the_user_seeded_them_alike(other_seed):
    env = Payer()
    sources = {"agent_0": np.random.default_rng(0), "agent_1": np.random.default_rng(other_seed)}
    returns({agent: partial(draw, source) for agent, source in sources.items()}, env)
    agree = all(step["agent_0"] == step["agent_1"] for step in env.actions)
    assert agree == (other_seed == 0)


def test_a_policy_that_samples_the_environments_space_gives_one_result():
    def run():
        env = PaidForAction()
        return returns(lambda seen: env.action_space("agent_0").sample(), env)

    assert_array_equal(run(), run())


def test_a_stream_lets_its_users_generator_run_on():
    source = np.random.default_rng(0)
    taken = played(partial(draw, source))
    assert_array_equal(taken, (3 * np.random.default_rng(0).random((10, 2))).astype(int)[7:])


def test_an_evaluation_puts_back_a_single_agents_memory_and_statistics():
    class Adapting:
        def __init__(self):
            self.mean, self.count, self.last = np.zeros(1), 0, 2

        def reset(self):
            self.last = 0

        def __call__(self, seen):
            self.count += 1
            self.mean += (seen - self.mean) / self.count
            self.last = (self.last + int(seen[0] > self.mean[0])) % 3
            return self.last

    policy = Adapting()
    before = pickle.dumps(vars(policy))
    returns(policy, PaidForAction((1.0,)))
    assert pickle.dumps(vars(policy)) == before
    played(policy, Payer((1.0,)))  # a stream's user may learn from it
    assert policy.count == 10
