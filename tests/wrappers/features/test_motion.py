"""The geometry that a warm-up shows, on walks whose rewards are known distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe import FeatureStream, Report, evaluate
from marlpe._core.steps import Steps
from marlpe.wrappers.features import Flattened
from marlpe.wrappers.features.motion import find_geometry

NAVIGATION = "marlpe/navigation-v0"


def walk(pay, seed=0):
    """20 episodes of 25 steps. A state is a one-hot goal, six points, and their velocities."""
    rng = np.random.default_rng(seed)
    velocities = rng.normal(scale=0.05, size=(20, 26, 12))
    points = rng.uniform(-1, 1, (20, 1, 12)) + velocities.cumsum(1) - velocities
    goals = np.eye(3)[np.arange(20) % 3, None].repeat(26, 1)
    all_states = np.concatenate([goals, points, velocities], -1)
    states, next_states = (
        each.reshape(500, 27) for each in (all_states[:, :-1], all_states[:, 1:])
    )
    times = np.arange(500) % 25
    ends = times == 24
    rewards = -pay(next_states)[:, None]
    return Steps(states, rewards, next_states, ends, ends, np.ones(500, bool), times, ends)


def points(states):
    return states[:, 3:15:2] + 1j * states[:, 4:15:2]


DISTANCES = {
    "a length": lambda states: abs(points(states)[:, 2]),
    "between two": lambda states: abs(points(states)[:, 1] - points(states)[:, 4]),
    "the shortest": lambda states: abs(points(states)[:, ::2]).min(1),
    "to the nearest": lambda states: abs(points(states)[:, 2:] - points(states)[:, :1]).min(1),
    "to the goal": lambda states: (abs(points(states)[:, 1:4]) * states[:, :3]).sum(1),
}


@pytest.mark.parametrize("name", DISTANCES)
def test_the_distance_that_is_paid_for_is_found_first(name):
    paid = find_geometry(walk(DISTANCES[name])).paid
    unseen = walk(DISTANCES[name], seed=1).states
    assert_allclose(paid(unseen)[:, 0], DISTANCES[name](unseen))
    assert_allclose(paid(unseen.astype(np.float32)), paid(unseen), atol=1e-6)


def test_no_distance_is_found_for_noise_nor_from_the_end_that_may_be_held_out():
    steps = walk(DISTANCES["a length"])
    steps.rewards[:375] = np.random.default_rng(0).normal(scale=1e-3, size=(375, 1))
    assert find_geometry(steps).paid is None


def test_points_are_carried_on_by_their_velocities_and_goals_stay():
    steps = walk(DISTANCES["a length"])
    states = steps.states
    ahead = find_geometry(steps).ahead(states)
    assert_allclose(ahead[:, :3], states[:, :3])
    assert_allclose(ahead[:, 3:15], states[:, 3:15] + 3 * states[:, 15:], atol=0.05)


def test_lengths_come_once_and_with_the_distances_that_stay_fixed():
    """Three agents each see their velocity, place, three landmarks and two others."""
    steps = FeatureStream(NAVIGATION, features=Flattened()).take(500)
    ends = steps.terminated
    states, next_states = steps.features, steps.next_features
    warm_up = Steps(states, steps.rewards, next_states, ends, ends, ends | True, steps.times, ends)
    lengths = find_geometry(warm_up).lengths(states)
    assert lengths.shape[1] == 3 * 5 + 3 + 3
    landmarks = states[:, 4:10:2] + 1j * states[:, 5:10:2]
    assert_allclose(lengths[:, -3:], abs(landmarks[:, [0, 0, 1]] - landmarks[:, [1, 2, 2]]))


def test_in_the_own_view_each_agents_steps_are_followed_by_themselves():
    steps = walk(DISTANCES["between two"])
    other = walk(DISTANCES["between two"], seed=1)
    both = steps.for_each(2)._replace(
        states=np.stack([steps.states, other.states], 1),
        next_states=np.stack([steps.next_states, other.next_states], 1),
        rewards=np.hstack([steps.rewards, other.rewards]),
    )
    assert_allclose(find_geometry(both).paid(steps.next_states)[:, :1], -steps.rewards)


def test_the_default_critic_explains_navigation_and_survives_a_file(tmp_path):
    report = evaluate(NAVIGATION, episodes=400)
    assert report.explained_variance > 0.88
    states = np.random.default_rng(0).normal(size=(5, 54))
    report.save(tmp_path / "report.npz")
    assert_allclose(Report.load(tmp_path / "report.npz").predict(states), report.predict(states))
    again = FeatureStream(NAVIGATION, features=report.features, seed=2).features
    assert_allclose(again(states), report.features(states))


def test_states_that_are_too_short_are_refused():
    paid = find_geometry(walk(DISTANCES["a length"])).paid
    with pytest.raises(ValueError, match="at least 9 numbers, got 8"):
        paid(np.zeros(8))
