"""Navigation against the real mpe2, and a batch against a single environment."""

import mpe2  # noqa: F401
import numpy as np
import pettingzoo
import pytest
from rollouts import to_centre

from marlpe import FeatureStream
from marlpe.envs import Navigation, NavigationBatch


def stacked(by_agent):
    return np.array(list(by_agent.values()))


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
def test_bad_settings_and_calls_are_named(build, message):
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
