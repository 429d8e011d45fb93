"""LSTD on features with offsets, against the same features without them, and exact fractions."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from driving import feed
from numpy.testing import assert_allclose, assert_equal

from marlpe.critics import ConsensusLSTD, Network, load

RING = Network.ring(3)
T = 300


def plain_samples(view="shared"):
    """Features [1, x, y], rewards and ends."""
    rng = np.random.default_rng(0)
    viewers = (3,) if view == "own" else ()
    features = rng.normal(size=(T + 1, *viewers, 3))
    features[..., 0] = 1
    rewards = features[:-1, ..., 1].reshape(T, -1) + rng.normal(size=(T, 3))
    return features[:-1], rewards, features[1:], rng.random((T, *viewers)) < 0.1


def mixed(samples, mixing):
    features, rewards, next_features, terminated = samples
    return [features @ mixing, rewards, next_features @ mixing, terminated]


def fitted(samples, **settings):
    critic = ConsensusLSTD(RING, samples[0].shape[-1], **settings)
    critic.update(*samples)
    critic.agree()
    return critic


OFFSET = np.array([[1, 1.7e9, 0], [0, 1, 0], [0, 0, 1]])
MIXINGS = {
    "an offset": OFFSET,
    "two offsets": [[1, 1.7e9, -1e5], [0, 1, 0], [0, 0, 1]],
    "a small offset": [[1, 1e-3, 0], [0, 1e-11, 0], [0, 0, 1]],
    "an offset, twice": [[1, 1e7, 0, 2e7], [0, 1, 0, 2], [0, 0, 1, 0]],
    "a large constant": np.diag([1e12, 1, 1]),
    "tiny": np.diag([1, 1e-30, 1]),
    "huge": np.diag([1, 1e30, 1]),
}


@pytest.mark.parametrize("name", MIXINGS)
@pytest.mark.parametrize(
    "settings",
    [
        {"gamma": 0.9},
        {"gamma": 1, "lam": 0.8, "view": "own"},
        {"lam": 0.5, "forget": 0.99},
    ],
    ids=str,
)
def test_values_do_not_depend_on_the_units_or_offsets_of_features(name, settings):
    samples = plain_samples(settings.get("view", "shared"))
    moved = mixed(samples, MIXINGS[name])
    expected = fitted(samples, **settings).value(samples[0])
    assert_allclose(fitted(moved, **settings).value(moved[0]), expected, atol=1e-4)


@pytest.mark.parametrize("mixing", [np.eye(3), OFFSET], ids=["plain", "offset"])
def test_a_constant_does_not_bend_differential_values(mixing):
    """States are independent, so a state's differential value is its reward."""
    features, _, next_features, _ = plain_samples()
    samples = features, np.tile(features[:, 1:2], 3), next_features, np.zeros(T, bool)
    critic = fitted(mixed(samples, mixing), average_reward=True)
    assert_allclose(critic.weights[:, 1:], [[1, 0]] * 3, atol=0.2)


def test_one_hot_features_serve_as_the_constant_of_an_offset():
    rng = np.random.default_rng(0)
    cells, x = rng.integers(4, size=T), rng.normal(size=T)
    features = np.column_stack([np.eye(4)[cells], 1.7e9 + x])
    rewards = np.tile((cells + x)[:, None], 3)
    assert_allclose(
        fitted([features, rewards, features], gamma=0).value(features), rewards, atol=1e-4
    )


@pytest.mark.parametrize("ridge", [0, 0.5])
def test_with_no_constant_the_weights_are_those_of_exact_arithmetic(ridge):
    features, rewards, next_features, _ = mixed(plain_samples(), [[1e9, 2e9], [1, 0], [0, 1]])
    phi, after, team = map(np.vectorize(Fraction), (features, next_features, rewards.mean(1)))
    (a, b), (c, d) = phi.T @ (phi - after / 2) + np.diag([Fraction(T * ridge)] * 2)
    exact = np.array([[d, -b], [-c, a]]) @ (phi.T @ team) / (a * d - b * c)
    critic = fitted([features, rewards, next_features], gamma=0.5, ridge=ridge)
    assert_allclose(critic.value(features)[:, 0], (phi @ exact).astype(float), atol=1e-5)


def test_large_dependent_features_get_the_shortest_weights():
    samples = plain_samples()
    mixing = np.array([[2000, 3000, 0, 5000], [1, 0, 0, 1], [0, 0, 1, 2]])
    expected = np.linalg.pinv(mixing) @ fitted(samples).weights[0]
    assert_allclose(fitted(mixed(samples, mixing)).weights[0], expected, atol=1e-8)


def test_an_absent_agent_adds_nothing_to_sums_with_an_offset():
    samples = plain_samples("own")
    samples[0][:100, 0] = 0  # the next features are a view of the same array
    samples[3][:100, 0] = True
    moved = mixed(samples, OFFSET)
    expected = fitted(samples, view="own").value(samples[0])
    assert_allclose(fitted(moved, view="own").value(moved[0]), expected, atol=1e-4)


@pytest.mark.parametrize("view", ["shared", "own"])
def test_an_offset_survives_single_steps_saving_and_pickling(view, tmp_path):
    samples = mixed(plain_samples(view), OFFSET)
    critic = ConsensusLSTD(RING, 3, lam=0.5, view=view)
    critic.update(*(each[0] for each in samples))
    critic.save(tmp_path / "critic.npz")
    critic = pickle.loads(pickle.dumps(load(tmp_path / "critic.npz")))
    feed(critic, [each[1:] for each in samples], [1, 2, 9]).agree()
    whole = fitted(samples, lam=0.5, view=view)
    assert_allclose(critic.value(samples[0]), whole.value(samples[0]), atol=1e-4)
    assert critic.traffic == whole.traffic


def test_a_refused_call_leaves_no_origin_and_a_refused_state_takes_none_away():
    plain = plain_samples()
    features, rewards, next_features, _ = moved = mixed(plain, OFFSET)
    critic = ConsensusLSTD(RING, 3)
    before = critic.state_dict()
    with pytest.raises(ValueError, match="rewards"):
        critic.update(features, np.vstack([rewards[1:], [np.nan] * 3]), next_features)
    assert_equal(critic.state_dict(), before)

    critic = fitted(moved)
    before = critic.state_dict()
    with pytest.raises(ValueError, match="gamma"):
        critic.load_state_dict(fitted(plain, gamma=0.5).state_dict())
    assert_equal(critic.state_dict(), before)
    critic.load_state_dict(fitted(plain).state_dict())
    assert_equal(critic.state_dict(), fitted(plain).state_dict())
