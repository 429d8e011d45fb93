"""The least-norm solve against NumPy's pseudo-inverse, on matrices too large for its own SVD."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from marlpe._core.numerics import inverses
from marlpe._core.numerics.inverses import invert
from marlpe._core.numerics.linear import least_norm_solve

D, T = 120, 400
RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(T + 1, D))
STATES = np.concatenate([RNG.integers(D - 5, size=T - 4), np.arange(D - 5, D)])
FEATURES = {
    "independent": NORMAL,
    "first and last alike": np.column_stack([NORMAL[:, :-1], NORMAL[:, 0]]),
    "each twice": NORMAL[:, : D // 2].repeat(2, axis=1),
    "mixtures of a few": NORMAL[:, :9] @ RNG.normal(size=(9, D)),
    "mixtures in float32": (NORMAL[:, :70] @ RNG.normal(size=(70, D))).astype("f").astype(float),
    "tilings": np.hstack([np.eye(D // 4)[RNG.integers(D // 4, size=T + 1)] for _ in range(4)]),
    "fewer samples than features": NORMAL[:50],
    "one sample": NORMAL[:2],
    "a state that is only reached": np.eye(D)[STATES],
}


def equations(features, gamma=0.9):
    rewards = np.random.default_rng(1).normal(size=(len(features) - 1, 2))
    return features[:-1].T @ (features[:-1] - gamma * features[1:]), features[:-1].T @ rewards


@pytest.mark.parametrize("name", FEATURES)
def test_the_shortest_weights_are_found_without_an_svd(name, monkeypatch):
    matrix, targets = equations(FEATURES[name] * np.geomspace(1, 10, D))
    expected = np.linalg.pinv(matrix, rcond=1e-12) @ targets
    monkeypatch.delattr(inverses, "svd")
    assert_allclose(least_norm_solve(matrix, targets), expected, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize(
    "name", ["first and last alike", "tilings", "a state that is only reached"]
)
def test_a_few_dependent_features_need_no_qr(name, monkeypatch):
    matrix, _ = equations(FEATURES[name])
    matrix[:, -1] = matrix[:, :2].sum(1)  # so that the two null spaces differ
    targets = NORMAL[:2].T  # which no weights fit
    monkeypatch.delattr(inverses, "pivoted_qr")
    inverse, expected = invert(matrix), np.linalg.pinv(matrix, rcond=1e-12)
    assert_allclose(inverse.times(targets), expected @ targets, atol=1e-9)
    assert inverse.gain(NORMAL[0]) == pytest.approx(np.linalg.norm(NORMAL[0] @ expected))
    assert inverse.null_space.shape[1] == D - np.linalg.matrix_rank(matrix)
    assert abs(matrix @ inverse.null_space).max() < 1e-15 * np.linalg.norm(matrix, 2)


@pytest.mark.parametrize("seed", [0, 3, 9])
@pytest.mark.parametrize(
    "layer",
    [lambda x, w: x.astype("f") @ w.astype("f"), lambda x, w: np.round(x @ w, 5)],
    ids=["in float32", "to five decimals"],
)
def test_features_that_depend_on_others_but_for_rounding_keep_their_values(layer, seed):
    rng = np.random.default_rng(seed)
    features = layer(rng.normal(size=(1024, 240)), rng.normal(size=(240, 256))).astype(float)
    matrix, targets = equations(features)
    expected = features @ scipy.linalg.lstsq(matrix, targets, 1e-11, lapack_driver="gelss")[0]
    found = features @ least_norm_solve(matrix, targets)
    assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


def _turned(singular):
    left, right = np.linalg.qr(NORMAL[:6, :3].reshape(2, 3, 3))[0]
    return left * singular @ right


@pytest.mark.parametrize(
    "corner",
    [
        np.eye(3, k=1),
        scipy.linalg.hadamard(64) / 8 * np.append(5e-11, np.ones(63)),
        _turned([1, 2e-11, 2e-12]),
        np.array([[-0.7, 0, 0, -0.7], [0, 2e-11, -0.3, 0], [0, 0, 2e-10, -0.3], [0, 0, 0, -3e-12]]),
        np.array(
            [[0, 0, 0.9, 9e-15], [0, -7e-11, -3e-15, 0.1], [0, 0, 3e-14, 0], [0, 0, 0, 9e-11]]
        ),
    ],
    ids=[
        "more zero pivots than singular values",
        "a long small column",
        "no gap",
        "a chain of small pivots",
        "two such chains",
    ],
)
def test_tiny_pivots_are_not_taken_for_the_rank(corner):
    matrix = scipy.linalg.block_diag(corner, np.eye(D - len(corner)))
    inverse, expected = invert(matrix), np.linalg.pinv(matrix, rcond=1e-11)
    found = inverse.times(np.eye(D))
    found -= inverse.null_space @ np.linalg.pinv(inverse.null_space) @ found
    assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


def test_dependent_features_of_very_unlike_sizes_keep_their_values():
    features = FEATURES["each twice"]
    scaled = features * np.geomspace(1e-20, 1e20, D // 2).repeat(2)
    expected = features @ least_norm_solve(*equations(features))
    assert_allclose(scaled @ least_norm_solve(*equations(scaled)), expected, atol=1e-6)


@pytest.mark.parametrize("least", [-10, -13, -20])
def test_singular_values_that_fade_away_are_cut_where_an_svd_cuts_them(least):
    turn, _ = np.linalg.qr(NORMAL[:D])
    matrix = turn * np.logspace(0, least, D) @ turn.T
    size = np.sqrt(matrix.diagonal())
    matrix /= np.outer(size, size)
    targets = NORMAL[:2].T  # which no weights fit
    expected = np.linalg.pinv(matrix, rcond=1e-11) @ targets
    assert_allclose(least_norm_solve(matrix, targets), expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize(
    "singular",
    [
        np.logspace(0, -14, 250),
        np.logspace(0, -30, 250),
        np.repeat([1, 2e-11, 4e-12, 0], [20, 1, 1, 228]),
        np.repeat([1, 1e-12], [200, 50]),
        np.repeat([1, 3e-12], [249, 1]),
        np.repeat([1, 3e-12, 0], [247, 1, 2]),
    ],
    ids=["slowly", "quickly", "two beside the cutoff", "noise", "one below it", "and zeros"],
)
def test_a_large_matrix_is_cut_where_an_svd_cuts_it(singular):
    rng = np.random.default_rng(0)
    left, right = np.linalg.qr(rng.normal(size=(2, 250, 250)))[0]
    matrix, targets = left * singular @ right, rng.normal(size=(250, 2))
    inverse = invert(matrix)
    assert inverse.null_space.shape[1] == np.count_nonzero(singular < 1e-11)
    found = inverse.times(targets)
    found -= inverse.null_space @ np.linalg.lstsq(inverse.null_space, found)[0]
    expected = np.linalg.pinv(matrix, rcond=1e-11) @ targets
    assert_allclose(found, expected, atol=1e-3 * abs(expected).max())


def test_a_singular_corner_does_not_lower_the_rank():
    matrix = np.eye(250)[::-1]
    assert_allclose(invert(matrix).times(matrix), np.eye(250), atol=1e-14)


def test_the_slow_svd_stands_in_where_the_quick_one_fails(monkeypatch):
    matrix, targets = equations(NORMAL[:5, :30])
    expected = np.linalg.pinv(matrix, rcond=1e-12) @ targets

    def unreliable_svd(matrix, lapack_driver="gesdd", **options):
        if lapack_driver == "gesdd":
            raise np.linalg.LinAlgError("SVD did not converge")
        return scipy.linalg.svd(matrix, lapack_driver=lapack_driver, **options)

    monkeypatch.setattr(inverses, "svd", unreliable_svd)
    assert_allclose(least_norm_solve(matrix, targets), expected, atol=1e-9)


@pytest.mark.parametrize("has_constant", [False, True])
def test_the_weights_do_not_depend_on_the_origin(has_constant):
    features = FEATURES["each twice"].copy()
    if has_constant:
        features[:, 0] = 1
    origin = features[0] * (np.arange(D) > 100)
    moved = np.column_stack([features - origin, np.ones(T + 1)])
    expected = least_norm_solve(*equations(features))
    assert_allclose(least_norm_solve(*equations(moved), origin), expected, atol=1e-9)


@pytest.mark.parametrize("d", [3, D])
def test_without_equations_the_weights_are_zero(d):
    matrix, targets = np.zeros((d + 1, d + 1)), np.zeros((d + 1, 1))
    assert not least_norm_solve(matrix, targets).any()
    assert not least_norm_solve(matrix, targets, np.ones(d)).any()
