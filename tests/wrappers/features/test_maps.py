"""Feature maps, against literal answers and plain NumPy."""

from itertools import combinations_with_replacement

import mpe2  # noqa: F401
import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

from marlpe.wrappers import FeatureStream
from marlpe.wrappers import features as f
from marlpe.wrappers.features import files
from marlpe.wrappers.features.base import WarmUp
from marlpe.wrappers.features.default import Context, PerAgent, default_features

STATES = np.random.default_rng(0).normal([1, -2, 30, 0], [1, 2, 5, 1], (200, 4))


def warm_up(states=STATES, gamma=0.5, horizon=3, space=None):
    times = np.zeros(len(states), dtype=int)
    return WarmUp(np.asarray(states), times, gamma, horizon, space, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("features", "state", "expected"),
    [
        (f.OneHot(3), [2, 0], [[0, 0, 1], [1, 0, 0]]),
        (f.OneHot(3, start=-1), -1, [1, 0, 0]),
        (f.OneHot(3, fold=True), 7, [0, 1, 0]),
        (f.Table([[1, 2], [3, 4]]), [1], [[3, 4]]),
        (f.Standardised([1, 2], [2, 0.01]), [5, 3], [2, 10]),
        (f.UnitNorm(), [[3, 4], [0, 0]], [[0.6, 0.8], [0, 0]]),
        (f.Absolute() + f.Bias(), [-3, 4], [3, 4, 1]),
        (f.Polynomial(2), [2, 3], [2, 3, 4, 6, 9]),
        (f.Polynomial(3), np.uint8([200]), [200, 4e4, 8e6]),
        (f.Tiles(2, 1, low=0, high=1), [0.2, 7], [1, 0, 0, 1]),
        (f.Tiles(2, 2, low=0, high=1), [0.45], [1, 0, 0, 1]),
        (f.Tiles(2, 1, joint=True, low=0, high=1), [0.2, 0.7], [0, 0, 1, 0]),
        (f.Pooled(2), [1, 3, 5, 9], [2, 7]),
        (f.Pooled(3), [1, 2, 6, 5, 9, 0, 2], [3, 7, 1]),
        (PerAgent(f.Flattened()), [[1, 2], [3, 4]], [[1, 2, 0, 0], [0, 0, 3, 4]]),
        (f.Pooled(4, axes=2), np.arange(16).reshape(4, 4), [2.5, 4.5, 10.5, 12.5]),
        (np.sqrt >> f.Scaled(2) >> np.negative, [4, 9], [-4, -6]),
    ],
)
def test_maps_give_the_features_worked_by_hand(features, state, expected):
    assert_allclose(features(state), expected)


def test_the_clock_and_the_time_to_go():
    features = (f.TimeToGo() + f.Clock()).fit(warm_up([[7.0]]))
    expected = [[7, 1, 1], [6, 0.5, 0], [4, 0.25, 0], [0, 0.125, 0]]
    assert_allclose(features([[7]] * 4, np.arange(4)), expected)
    assert_allclose(f.TimeToGo(1, 4)([8], 1), [6])
    assert_allclose(f.TimeToGo(0.9)([8], 100), [8])


def test_standardising_uses_the_warm_up_and_spares_what_stood_still():
    states = np.column_stack([STATES, np.full(200, 0.1)])
    features = f.Standardised().fit(warm_up(states))(states)
    assert_allclose(features.mean(0), 0, atol=1e-12)
    assert_allclose(features.std(0), [1, 1, 1, 1, 0], atol=1e-12)
    with pytest.raises(ValueError, match="stream.features"):
        f.Standardised()(states)


def test_random_fourier_features_approximate_a_gaussian_kernel():
    features = f.RandomFourier(20_000, width=4).fit(warm_up())(STATES[:9])
    distances = np.square(STATES[:9, None] - STATES[:9]).sum(-1)
    assert_allclose(features @ features.T, np.exp(-distances / 32), atol=0.03)


def test_pair_lengths_leave_out_constants_and_repeats():
    states = np.column_stack([STATES, -STATES[:, :2], np.zeros((200, 3))])
    features = f.PairLengths().fit(warm_up(states))
    assert_allclose(features([3, 4, 0, 2, -3, -4, 0, 0, 0]), [5, 2, 2])


@pytest.mark.parametrize("degree", [1, 2, 4])
def test_polynomials_are_all_products_in_order(degree):
    states = STATES.reshape(20, 10, 4)
    factors = (c for k in range(degree) for c in combinations_with_replacement(range(4), k + 1))
    expected = np.stack([states[..., each].prod(-1) for each in factors], -1)
    assert_allclose(f.Polynomial(degree)(states), expected, rtol=1e-14)


@pytest.mark.parametrize("n", [1, 4])
def test_navigation_distances_are_as_described(n):
    points = np.random.default_rng(0).normal(0, 0.3, (n, 3 * n, 2))
    landmarks, expected = points[0, 1] + points[0, 2 : 2 + n], []
    for agents in (points[:, 1], points[:, 1] + 0.4 * points[:, 0]):
        reach = cdist(agents, landmarks)
        expected += [reach.min(0).sum(), reach.min(1).sum(), reach.trace(), reach.sum() / n]
        expected += [2 * np.exp(-((pdist(agents) / width) ** 2)).sum() for width in (0.3, 0.6)]
    expected.append(2 * pdist(landmarks).sum() / n)
    assert_allclose(f.NavigationDistances()(points.ravel()), expected, rtol=1e-13)


def test_navigation_distances_hold_mpe2s_global_reward():
    env = pettingzoo.make("parallel", "mpe/simple_spread", N=4, local_ratio=0.0)
    batch = FeatureStream(env, features=f.NavigationDistances()).take(30)
    assert_allclose(-batch.next_features[:, 0], batch.rewards[:, 0], rtol=1e-5)


@pytest.mark.parametrize("shape", [(), (1,), (54,), (5000,), (3, 5), (200, 300, 3)])
def test_default_features_are_bounded_for_any_state(shape):
    states = np.random.default_rng(0).integers(0, 256, (20, *shape), dtype=np.uint8)
    default = default_features(warm_up(states), Context(np.arange(20.0), 1, False))
    features = default.features(states)
    assert features.shape == (20, len(default.penalised))
    assert features.shape[1] <= (1400 if shape == (5000,) else 550)
    assert np.square(features).sum(1).mean() < 7


def test_rounding_in_the_length_of_a_direction_is_not_magnified():
    angles = np.linspace(0, 6, 500, dtype=np.float32)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    features = (f.PairLengths() >> f.Standardised()).fit(warm_up(directions))
    assert_allclose(features(directions), 0, atol=1e-6)


def test_default_features_of_huge_discrete_spaces_are_bounded():
    seen = warm_up([5, 10**8], space=Discrete(10**9))
    default = default_features(seen, Context(np.zeros(2), 1, False))
    assert default.features([7]).size < 2200


@pytest.mark.parametrize(("n_occurring", "has_table"), [(3000, True), (50, False)])
def test_a_large_discrete_space_gets_a_whole_table_if_most_states_occur(n_occurring, has_table):
    states = np.random.default_rng(0).integers(n_occurring, size=500)
    seen = warm_up(states, space=Discrete(3000))
    default = default_features(seen, Context(np.zeros(500), 1, False))
    assert (len(default.penalised) > 3000) == has_table


def test_default_features_stay_short_far_from_the_warm_up():
    """TD's step is divided by the largest squared length."""
    default = default_features(warm_up(STATES * [1, 1, 1, 0]), Context(STATES[:, 0], 1, False))
    near, far = (np.square(default.features([0, 0, 30, size])).sum() for size in (300, 1000))
    assert far < 1.1 * near


def test_many_agents_in_the_own_view_get_fewer_features():
    states = np.random.default_rng(0).normal(size=(20, 1000))
    default = default_features(warm_up(states), Context(states[:, 0], 100, False))
    assert len(default.penalised) < 400


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_standardised_numbers_do_not_depend_on_units_or_offsets(unit):
    expected = f.Standardised().fit(warm_up())(STATES)
    moved = unit * (STATES + 1.7e9)
    assert_allclose(f.Standardised().fit(warm_up(moved))(moved), expected, atol=1e-4)


def test_fitted_maps_come_back_from_their_trees():
    curved = (
        f.Tiles() + f.RandomFourier(5) + f.Polynomial() + f.PairLengths() + f.UnitNorm() + np.sin
    )
    given = ((f.Standardised() >> curved >> np.tanh) + f.Bias()) >> f.TimeToGo()
    fitted = given.fit(warm_up())
    tree = files.to_tree(fitted)
    assert_array_equal(files.from_tree(tree, given)(STATES, 1), fitted(STATES, 1))
    with pytest.raises(ValueError, match="pass the same features again"):
        files.from_tree(tree)(STATES)
    with pytest.raises(ValueError, match="2 functions of yours, but features has 1"):
        files.from_tree(tree, np.sin)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: f.OneHot(3)([3]), "from 0 to 2, got 3"),
        (lambda: f.Table(np.eye(2))([-1]), "from 0 to 1, got -1"),
        (lambda: f.OneHot().fit(warm_up()), "single whole numbers"),
        (lambda: f.Polynomial(5)(np.ones(100)), "at most 100,000"),
        (lambda: f.Tiles(joint=True, low=0, high=1)(np.ones(54)), "at most 100,000"),
        (lambda: f.Tiles(low=0, high=1)([0.5, np.nan]), "met a NaN"),
        (lambda: f.OneHot(3)([1.5]), "from 0 to 2, got 1.5"),
        (lambda: f.NavigationDistances()(np.ones(18)), "simple_spread"),
        (lambda: f.Bias() + f.Clock, "is a class"),
    ],
)
def test_states_and_sizes_that_a_map_cannot_take_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("shape", [(3,), (0, 3), (50, 2, 3)])
def test_random_fourier_features_are_numpys_cosines(shape):
    rng = np.random.default_rng(0)
    frequencies, phases = rng.normal(0, 30, (3, 8)), rng.uniform(0, 7, 8)
    states = np.asfortranarray(rng.normal(size=shape))
    assert_allclose(
        f.RandomFourier(8, 1.0, frequencies, phases)(states),
        0.5 * np.cos(states @ frequencies + phases),
        atol=1e-13,
    )


@pytest.mark.parametrize("states", [np.arange(3.0), np.zeros((2, 0))])
def test_pooling_needs_its_axes(states):
    with pytest.raises(ValueError, match="cannot pool states of shape"):
        f.Pooled(5, 2)(states)


@pytest.mark.parametrize(
    "tree",
    [
        {"map": "Joined", "left": {"map": "Absolute"}, "right": {"map": "Bias", "axes": 1}},
        {"map": "Piped", "first": {"map": "UnitNorm"}, "second": {"map": "NavigationDistances"}},
        {"map": "PerAgent", "features": {"map": "Flattened", "axes": 1}},
        {"map": "Function", "axes": 1},
        {"map": "Polynomial", "degree": 3},
        {"map": "RandomFourier", "n": 1, "width": 2.0, "frequencies": [[3]], "phases": [4]},
        {"map": "Tiles", "tiles": 2, "tilings": 3, "joint": True, "low": 0, "high": 1},
        {"map": "PairLengths", "most": 5, "pairs": [[0], [0]]},
        {"map": "TimeToGo", "gamma": 0.5, "horizon": 3},
        {"map": "Clock", "gamma": 0.5, "axes": 1},
        {"map": "OneHot", "n": 3, "start": 1, "fold": True},
        {"map": "Table", "table": np.ones((1, 1)), "start": 1},
        {"map": "Standardised", "mean": 1, "scale": 2, "clip": 3},
        {"map": "Scaled", "factor": 2},
        {"map": "Pooled", "size": 4, "axes": 2},
    ],
    ids=lambda tree: tree["map"],
)
def test_maps_keep_the_names_that_files_of_format_1_hold(tree):
    assert files.to_tree(files.from_tree(tree)) == tree
