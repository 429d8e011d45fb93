"""Compiled rollouts of navigation, against stepping it."""

import mpe2  # noqa: F401
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from pettingzoo.utils import BaseParallelWrapper
from rollouts import to_centre

import marlpe
from marlpe import BatchPolicy, FeatureStream, PolicyError
from marlpe.envs import Navigation
from marlpe.envs.randomness import numpy_uniforms


def softly_to_centre(seen):
    return np.eye(5)[to_centre(seen)] * 0.7 + 0.1


def raw(env, policy, **settings):
    return FeatureStream(env, policy, features=lambda x: x, gamma=0.9, seed=3, **settings)


def assert_same(ours, theirs):
    for name in ("features", "rewards", "next_features", "terminated", "truncated", "times"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)


@pytest.mark.parametrize(
    ("continuous", "settings"),
    [
        (False, {}),
        (False, {"view": "own"}),
        (False, {"horizon": 40}),
        (False, {"continuing": True}),
        (True, {"horizon": 1}),
        (True, {}),
    ],
)
def test_rollouts_of_a_batch_policy_are_those_of_stepping(continuous, settings):
    shapes, policy = set(), softly_to_centre if continuous else to_centre

    def watched(seen):
        shapes.add(seen.ndim)
        return policy(seen)

    env = Navigation(continuous_actions=continuous)
    compiled = raw(env, BatchPolicy(watched), **settings)
    stepped = raw(BaseParallelWrapper(env), BatchPolicy(policy), **settings)
    for count in (7, 130, 13, 50):
        assert_same(compiled.take(count), stepped.take(count))
    assert shapes == {3}


def test_random_rollouts_can_be_replayed_by_stepping_and_cut_anywhere():
    whole, stream = (
        raw(Navigation(N=1), "random").take(2000),
        raw(Navigation(N=1), "random"),
    )
    for start, stop in (0, 7), (7, 60), (60, 75), (75, 2000):
        assert_same(stream.take(stop - start), whole[start:stop])
    pushes = np.round(2 * (whole.next_features[:, :2] - 0.75 * whole.features[:, :2]))
    actions = (pushes[:, None] == [[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]]).all(-1).argmax(-1)
    np.testing.assert_allclose(np.bincount(actions), 400, rtol=0.15)
    script = iter([*actions[:7], *actions])  # a stream warms up for seven steps
    assert_same(raw(Navigation(N=1), lambda seen: next(script)).take(2000), whole)


def test_random_continuous_actions_are_uniform():
    steps = raw(Navigation(N=1, continuous_actions=True), "random").take(5000)
    pushes = 2 * (steps.next_features[:, :2] - 0.75 * steps.features[:, :2])
    np.testing.assert_allclose(pushes.T @ pushes / 5000, np.eye(2) / 6, atol=0.01)


def test_starts_are_numpys():
    seeds = np.array([0, 1, 2**31 - 1, *np.random.default_rng(0).integers(2**31, size=200)])
    expected = [np.random.default_rng(seed).random(12) for seed in seeds]
    np.testing.assert_array_equal(numpy_uniforms(seeds, 12), expected)


def test_evaluate_gives_mpe2s_report():
    ours, real = (
        marlpe.evaluate(id, BatchPolicy(to_centre), gamma=0.95, episodes=25)
        for id in ("marlpe/navigation", "mpe/simple_spread")
    )
    np.testing.assert_allclose(ours.returns, real.returns, atol=1e-9)
    np.testing.assert_allclose(ours.values, real.values, atol=1e-6)
    assert ours.settings["horizon"] == real.settings["horizon"] == 25


def test_the_random_policys_value():
    report = marlpe.evaluate("marlpe/navigation", gamma=0.95, episodes=2000)
    assert report.value == pytest.approx(-15.0, abs=0.3)
    assert report.explained_variance > 0.8


def test_a_policy_is_not_asked_ahead_of_what_is_taken():
    action = [1]
    stream = raw(Navigation(N=1), BatchPolicy(lambda seen: np.full(seen.shape[:-1], action[0])))
    stream.take(60)
    action[0] = 2
    steps = stream.take(60)
    assert (steps.next_features[:, 0] > 0.75 * steps.features[:, 0]).all()


def test_a_policy_may_write_to_its_observations():
    def spoiler(seen):
        actions, seen[:] = to_centre(seen), 0
        return actions

    assert_same(*(raw(Navigation(), BatchPolicy(f)).take(60) for f in (spoiler, to_centre)))


def test_a_subclass_with_its_own_step_is_stepped():
    class Unpaid(Navigation):
        def step(self, actions):
            seen, paid, *rest = super().step(actions)
            return seen, dict.fromkeys(paid, 0.0), *rest

    assert not raw(Unpaid(), "random").take(5).rewards.any()


@pytest.mark.parametrize(("continuous", "bad"), [(False, 5), (False, 0.5), (True, np.nan)])
def test_a_batch_policys_bad_action_is_placed(continuous, bad):
    def policy(seen):
        actions = np.zeros(seen.shape[:-1] + (5,) * continuous)
        actions[2:, 1] = bad
        return actions

    stream = raw(Navigation(continuous_actions=continuous), BatchPolicy(policy))
    with pytest.raises(PolicyError, match=r"'agent_1' the action .* step 0 of episode 2"):
        stream.take(100)


def test_a_batch_policy_meets_the_labels_and_action_spaces_of_a_subclass():
    class Sideways(Navigation):
        def __init__(self):
            super().__init__(N=2)
            self.possible_agents = ["left", "right"]
            self.action_spaces = dict.fromkeys(self.possible_agents, Discrete(3))

    def always(action):
        return BatchPolicy(lambda seen: np.full(seen.shape[:-1], action))

    assert raw(Sideways(), always(2)).agents == ("left", "right")
    with pytest.raises(PolicyError, match=r"agent 'left' the action 3 .*Discrete\(3\)"):
        raw(Sideways(), always(3))
