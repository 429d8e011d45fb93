"""The regressions behind the control variates, against their equations written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe.estimators.cross_fitting import HeldSteps, cross_fit
from marlpe.estimators.ridges import PENALTIES, Ridges, Sums


@pytest.mark.parametrize("n_samples", [12, 90])
def test_the_weights_solve_the_normal_equations_with_few_samples_or_many(n_samples):
    rng = np.random.default_rng(0)
    features = (rng.normal(3, size=(n_samples, 30)) * np.logspace(-3, 3, 30)).astype(np.float32)
    features[:, [0, 1, -1]] = 0, 7, 1
    returns = rng.normal(size=(n_samples, 2))
    ridges = Ridges([Sums(features[:5], returns[:5]), Sums(features[5:], returns[5:])])

    x = features.astype(float)
    sizes = n_samples * np.ptp(x, axis=0) ** 2 + 1e-4 * np.square(x).sum(0)
    sizes[[0, -1]] = 1, 0
    for penalty, weights in zip(PENALTIES, ridges.solve(ridges.products), strict=True):
        expected = np.linalg.solve(x.T @ x + penalty * np.diag(sizes), x.T @ returns)
        assert_allclose(weights, expected, rtol=1e-5, atol=1e-6)


def test_a_feature_that_never_occurs_gets_no_weight_and_changes_no_other():
    rng = np.random.default_rng(0)
    times = np.arange(40) % 2
    folds = []
    for _ in range(5):
        features = np.float32(np.c_[rng.normal(size=(40, 2)), np.ones(40)])
        deviations = rng.normal(size=(40, 1)).astype(np.float32)
        rewards = np.float64(features[:, :1] + deviations)
        folds.append(HeldSteps(features, deviations, rewards, times, times == 1, times < 0))
    wider = [each._replace(features=np.insert(each.features, 1, 0, axis=1)) for each in folds]

    gammas = np.array([0.9])
    for plain, padded in zip(cross_fit(folds, gammas), cross_fit(wider, gammas), strict=True):
        assert plain.value[0, 0] > 0.5
        assert_allclose(padded.value, np.insert(plain.value, 1, 0, axis=0))
        assert_allclose(padded.advantage, np.insert(plain.advantage, 1, 0, axis=0))
