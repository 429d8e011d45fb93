"""Means and their intervals."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from toys import PaidForAction

from marlpe import evaluate
from marlpe.envs import TabularMDP
from marlpe.estimators.intervals import Moments


@pytest.mark.parametrize(
    "options",
    [
        {"env_kwargs": {"terminal": [2]}, "episodes": 100},
        {"env_kwargs": {"terminal": [2]}, "steps": 600},
        {"episodes": 15},
    ],
    ids=str,
)
def test_the_interval_covers_the_exact_value_in_95_percent_of_runs(options):
    env = partial(
        TabularMDP,
        [[0.6, 0.3, 0.1], [0.3, 0.5, 0.2], [0.3, 0.3, 0.4]],
        [[0, 1], [3, 2], [-1, 0]],
        reward_noise=1,
    )
    reports = [evaluate(env, gamma=0.9, seed=seed, **options) for seed in range(400)]
    covered = [
        report.monte_carlo.low <= report.exact <= report.monte_carlo.high for report in reports
    ]
    assert 0.92 <= np.mean(covered) <= 0.98


def test_intervals_are_students():
    report = evaluate(PaidForAction((1,)), episodes=700, gamma=1)
    expected = stats.ttest_1samp(report.returns, 0).confidence_interval()
    for estimate in (report.monte_carlo, report.episode_return, report.agent_returns["agent_0"]):
        assert estimate == pytest.approx((report.returns.mean(), *expected))


def test_moments_taken_in_pieces_lose_no_digits_to_a_large_mean():
    noise = np.random.default_rng(0).normal(size=(100, 2))
    moments = Moments(2)
    for piece in np.split(noise + 1e9, [1, 1, 40]):
        moments.add(piece)
    assert_allclose(moments.mean - 1e9, noise.mean(0), atol=1e-6)
    assert_allclose(moments.squares, 100 * noise.var(0), rtol=1e-6)
