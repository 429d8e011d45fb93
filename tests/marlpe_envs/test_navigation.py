"""Navigation against the real mpe2, and its three interfaces against each other."""

import mpe2  # noqa: F401
import numpy as np
import pettingzoo
import pytest
from pettingzoo.utils import BaseParallelWrapper

import marlpe
from marlpe import BatchPolicy, FeatureStream, PolicyError
from marlpe.envs import Navigation, NavigationBatch
from marlpe.envs.navigation.pcg import numpy_uniforms


def to_centre(seen):
    """Everyone pushes towards the origin, and so into each other."""
    x, y = -seen[..., 2], -seen[..., 3]
    return np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0))


def softly_to_centre(seen):
    return np.eye(5)[to_centre(seen)] * 0.7 + 0.1


def stacked(by_agent):
    return np.array(list(by_agent.values()))


def raw(env, policy, **settings):
    return FeatureStream(env, policy, features=lambda x: x, gamma=0.9, seed=3, **settings)


def assert_same(ours, theirs):
    for name in ("features", "rewards", "next_features", "terminated", "truncated", "times"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)


@pytest.mark.parametrize(("n", "continuous"), [(2, False), (3, False), (9, False), (3, True)])
def test_mpe2_step_for_step(n, continuous):
    settings = {"N": n, "max_cycles": 200, "continuous_actions": continuous, "local_ratio": 0.3}
    ours, real = (
        Navigation(**settings),
        pettingzoo.make("parallel", "mpe/simple_spread", **settings),
    )
    seen = real.reset(seed=n)[0]
    np.testing.assert_array_equal(stacked(ours.reset(seed=n)[0]), stacked(seen))
    rng, collisions = np.random.default_rng(0), 0
    for _ in range(200):
        chosen = np.where(rng.random(n) < 0.7, to_centre(stacked(seen)), rng.integers(5, size=n))
        if continuous:
            chosen = np.float32(0.7 * np.eye(5)[chosen] + 0.3 * rng.random((n, 5)))
        actions = dict(zip(real.agents, chosen, strict=True))
        (our_seen, our_paid, *our_flags, _), (seen, paid, *flags, _) = (
            env.step(actions) for env in (ours, real)
        )
        np.testing.assert_allclose(stacked(our_paid), stacked(paid), rtol=0, atol=1e-9)
        np.testing.assert_allclose(stacked(our_seen), stacked(seen), rtol=2e-7, atol=1e-12)
        np.testing.assert_allclose(ours.state(), real.state(), rtol=2e-7, atol=1e-12)
        assert our_flags == flags
        collisions += np.hypot(*seen["agent_0"][4 + 2 * n : 6 + 2 * n]) < 0.3
    assert collisions > 5
    assert ours.agents == real.agents == []
    np.testing.assert_array_equal(stacked(ours.reset()[0]), stacked(real.reset()[0]))


def test_a_batch_follows_the_environment_and_keeps_the_last_observation():
    batch, env = NavigationBatch(4, max_cycles=12), Navigation(max_cycles=12)
    np.testing.assert_array_equal(batch.reset(seed=5)[0], stacked(env.reset(seed=5)[0]))
    for time in range(12):
        assert batch.time == time
        actions = to_centre(batch.observations)
        outcome = batch.step(actions)
        paid = env.step(dict(zip(env.agents, actions[0], strict=True)))[1]
        np.testing.assert_array_equal(outcome.states[0], env.state())
        np.testing.assert_array_equal(outcome.rewards[0], stacked(paid))
        assert outcome.truncated.tolist() == [time == 11] * 4
    assert batch.time == 0
    assert outcome.observations[..., :2].any()
    assert not batch.observations[..., :2].any()  # at rest again
    assert len(np.unique(batch.states, axis=0)) == 4


def test_private_rewards_distances_and_collisions_follow_from_the_observations():
    batch = NavigationBatch(50, N=4, rewards="private")
    batch.reset(seed=0)
    for _ in range(8):
        outcome = batch.step(to_centre(batch.observations))
    lengths = np.linalg.norm(outcome.observations.reshape(50, 4, -1, 2), axis=-1)
    distances, collisions = lengths[..., 2:6].diagonal(0, 1, 2), (lengths[..., 6:9] < 0.3).sum(-1)
    assert collisions.max() >= 2
    np.testing.assert_array_equal(outcome.collisions, collisions)
    np.testing.assert_allclose(outcome.distances, distances, atol=1e-6)
    np.testing.assert_allclose(outcome.rewards, -distances - collisions, atol=1e-6)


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


@pytest.mark.parametrize(
    ("continuous", "action"),
    [(False, 5), (False, -1), (False, 0.5), (False, None), (False, [1, 2]), (False, "1"),
     (True, 1), (True, [np.nan] * 5)],
)  # fmt: skip
def test_a_bad_action_is_named_and_moves_nothing(continuous, action):
    env = Navigation(N=2, continuous_actions=continuous)
    env.reset()
    before = env.state()
    with pytest.raises(ValueError, match="action of agent_1"):
        env.step({"agent_0": np.eye(5)[1] if continuous else 1, "agent_1": action})
    np.testing.assert_array_equal(env.state(), before)


def test_continuous_actions_are_clipped():
    outcome = NavigationBatch(1, N=1, continuous_actions=True).step([[[0, -3, 7, 0.5, 0]]])
    assert outcome.observations[0, 0, :2].tolist() == [0.5, -0.25]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Navigation(N=0), "N must be"),
        (lambda: Navigation(local_ratio=2), "local_ratio"),
        (lambda: Navigation(rewards="privat"), "Did you mean 'private'"),
        (lambda: Navigation(render_mode="human"), "rgb_array"),
        (lambda: Navigation().step({"agent_0": 0}), r"call reset\(\)"),
        (lambda: NavigationBatch(10**9), "n_copies must be at most"),
        (lambda: NavigationBatch(2).step(np.zeros((3, 2))), r"expected \(2, 3\)"),
        (lambda: NavigationBatch(2).step([[0, 0, 0], [0, 0, 9]]), r"actions\[1, 2\] is 9"),
        (lambda: FeatureStream(Navigation(), sampling="iid"), "stationary"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_picture_shows_the_agent_where_it_is():
    env = Navigation(N=1, render_mode="rgb_array")
    position = env.reset(seed=0)[0]["agent_0"][2:4]
    image = env.render()
    assert (image.shape, image.dtype) == ((400, 400, 3), np.uint8)
    rows, columns = np.nonzero((image.sum(-1) > 500) & (image.sum(-1) < 600))
    centre = np.array([np.median(columns) - 199.5, 199.5 - np.median(rows)]) / 199.5 * 1.25
    np.testing.assert_allclose(centre, position, atol=0.02)
