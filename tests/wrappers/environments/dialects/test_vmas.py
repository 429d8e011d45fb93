"""VMAS in its three forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from own_loops import assert_same_returns, episode_seeds, scrambled

from marlpe import BatchPolicy, evaluate
from marlpe.wrappers import FeatureStream

pytestmark = pytest.mark.filterwarnings("ignore:The Gymnasium Vector wrapper")

vmas = pytest.importorskip("vmas")
pytest.importorskip("shimmy")  # which its Gymnasium wrappers need
GYMNASIUM = {"wrapper": "gymnasium", "terminated_truncated": True}


def make(scenario="simple_adversary", num_envs=1, max_steps=4, **arguments):
    arguments = {"continuous_actions": False, "seed": 0} | arguments
    return vmas.make_env(scenario, num_envs, max_steps=max_steps, **arguments)


def choose(observation):
    return scrambled(observation, 9)


@pytest.mark.parametrize("arguments", [{}, {"dict_spaces": True, "terminated_truncated": True}])
def test_the_simulator_gives_what_its_own_loop_does(arguments):
    env = make()

    def play(seed):
        observations = env.reset(seed=seed)
        returns = np.zeros(3)
        for _ in range(4):
            observations, rewards, _, _ = env.step([[choose(each[0])] for each in observations])
            returns += np.concatenate([reward.numpy() for reward in rewards])
        return returns

    report = evaluate(make(**arguments), choose, episodes=3)
    assert_same_returns(report, play)
    assert list(report.agent_returns) == ["adversary_0", "agent_0", "agent_1"]
    assert (report.settings["env"], report.settings["horizon"]) == ("vmas/simple_adversary", 4)


@pytest.mark.parametrize("dict_spaces", [False, True])
def test_the_gymnasium_wrapper_gives_what_its_own_loop_does(dict_spaces):
    env = make(**GYMNASIUM)

    def play(seed):
        observations, _ = env.reset(seed=seed)
        returns = np.zeros(3)
        for _ in range(4):
            observations, rewards, *_ = env.step([choose(each) for each in observations])
            returns += rewards
        return returns

    report = evaluate(make(dict_spaces=dict_spaces, **GYMNASIUM), choose, episodes=3)
    assert_same_returns(report, play)


def test_each_copy_gives_one_episode_of_the_simulators_own_loop():
    def make_copies():
        env = make("simple_spread", num_envs=5)
        agent = env.agents[0]
        env.scenario.done = lambda: agent.state.pos[:, 1] > 0  # some end sooner than others
        return env

    env = make_copies()
    observations = env.reset(seed=episode_seeds(1, n_copies=5)[0])
    returns = np.zeros((5, 3))
    is_live = np.ones(5, dtype=bool)
    lengths = np.zeros(5)
    while is_live.any():
        actions = [list(map(choose, each.numpy())) for each in observations]
        observations, rewards, dones, _ = env.step(actions)
        returns += is_live[:, None] * np.stack([each.numpy() for each in rewards], axis=1)
        lengths += is_live
        is_live &= ~dones.numpy()
    assert len(set(lengths)) > 1

    batched = BatchPolicy(lambda seen: np.apply_along_axis(choose, 2, seen))
    for policy, view in ((choose, "shared"), (batched, "own")):
        report = evaluate(make_copies(), policy, view=view, episodes=5)
        assert_allclose(report.episode_returns, returns.mean(1), rtol=1e-6)
        assert report.steps == lengths.sum()


def test_the_vector_wrapper_gives_what_the_simulator_does():
    arguments = {"num_envs": 3, "continuous_actions": True, "terminated_truncated": True}
    wrapped = evaluate(make(wrapper="gymnasium_vec", **arguments), episodes=4)
    assert_array_equal(wrapped.returns, evaluate(make(**arguments), episodes=4).returns)


@pytest.mark.parametrize("arguments", [{}, GYMNASIUM, {"num_envs": 2}])
def test_the_limit_can_be_lifted(arguments):
    env = make(**arguments)
    assert evaluate(env, horizon=6, episodes=2).steps == 12
    assert evaluate(env, episodes=2).steps == 8


def test_other_simulators_draw_as_if_none_had_been_evaluated():
    training, evaluated = make(), make()
    training.reset(seed=1)
    expected = training.reset()[0]
    training.reset(seed=1)
    FeatureStream(evaluated, features=lambda states: states).take(3)
    assert_array_equal(training.reset()[0].numpy(), expected.numpy())


def test_the_wrapper_for_gym_is_older():
    with pytest.raises(ValueError, match="older API"):
        evaluate(make(wrapper="gym"))


def test_each_copy_keeps_its_own_info():
    env = make("simple_spread", num_envs=3)
    env.scenario.done = lambda: env.steps > env.steps.new_tensor([0, 1, 2])
    env.scenario.info = lambda agent: {"steps": env.steps.clone()}
    assert evaluate(env, episodes=3, info="steps").table["steps"].tolist() == [1, 2, 3]
