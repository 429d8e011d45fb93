"""Means and their intervals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from toys import Payer

from marlpe import GymnasiumTeam, evaluate
from marlpe.envs import TabularMDP
from marlpe.estimators.intervals import Moments, estimate


def three_states(terminal=()):
    chain = [[0.6, 0.3, 0.1], [0.3, 0.5, 0.2], [0.3, 0.3, 0.4]]
    return TabularMDP(chain, [[0, 1], [3, 2], [-1, 0]], reward_noise=1, terminal=terminal)


@pytest.mark.parametrize(("terminal", "episodes"), [([2], 100), ([], 15)])
def test_the_interval_covers_the_exact_value_in_95_percent_of_runs(terminal, episodes):
    report = evaluate(three_states(terminal), gamma=0.9, episodes=400 * episodes, critic=None)
    runs = map(estimate, report.returns.reshape(400, episodes))
    assert 0.93 <= np.mean([low <= report.exact <= high for _, low, high in runs]) <= 0.99


def test_it_covers_as_often_over_seeds_and_with_a_budget_in_steps():
    env = three_states(terminal=[2])
    reports = [evaluate(env, gamma=0.9, steps=600, critic=None, seed=seed) for seed in range(400)]
    covered = [
        report.monte_carlo.low <= report.exact <= report.monte_carlo.high for report in reports
    ]
    assert 0.93 <= np.mean(covered) <= 0.99


def coins(chance):
    return lambda rng, shape: (rng.random(shape) < chance).astype(float)


@pytest.mark.parametrize(
    ("draw", "mean", "n"),
    [(coins(chance), chance, n) for chance in (0.01, 0.05, 0.99) for n in (20, 100, 800)]
    + [(lambda rng, shape: rng.lognormal(size=shape), np.exp(0.5), 100)]
    + [(lambda rng, shape: rng.normal(size=shape), 0, n) for n in (2, 5, 14, 15, 100)],
)
def test_intervals_cover_rare_skewed_and_few_samples(draw, mean, n):
    samples = draw(np.random.default_rng(0), (n, 2000))
    _, low, high = np.array(Moments.of(samples).estimates(scale=0)).T
    assert np.mean((low <= mean) & (mean <= high)) >= 0.93


def test_on_normal_samples_they_are_little_wider_than_students():
    samples = np.random.default_rng(0).normal(size=(100, 400))
    _, low, high = np.array(Moments.of(samples).estimates()).T
    students = 2 * stats.t.ppf(0.975, 99) * stats.sem(samples)
    assert 1 < np.mean((high - low) / students) < 1.15


@pytest.mark.parametrize(("k", "n"), [(1, 20), (1, 100), (5, 100), (50, 100), (799, 800)])
@pytest.mark.parametrize("alpha", [0.05, 0.005])
def test_for_zeros_and_ones_they_are_clopper_and_pearsons(k, n, alpha):
    expected = stats.binomtest(k, n).proportion_ci(1 - alpha)
    _, *ends = estimate((np.arange(n) < k).astype(float), alpha)
    assert_allclose(ends, expected, atol=0.03 * (expected.high - expected.low))


def test_the_reports_intervals_are_gaffkes_bounds_as_sampled():
    class Skewed(Payer):
        def reward(self, agent, action):
            return self.rng.lognormal()

    report = evaluate(Skewed((1,), max_cycles=1), episodes=60, gamma=1)
    returns = report.returns
    weights = np.random.default_rng(0).dirichlet(np.ones(61), 100_000)
    low = np.quantile(weights @ np.append(returns, returns.min()), 0.025)
    high = np.quantile(weights @ np.append(returns, returns.max()), 0.975)
    for each in (report.monte_carlo, report.episode_return, report.agent_returns["agent_0"]):
        assert_allclose(each, (returns.mean(), low, high), atol=0.01 * (high - low))


@pytest.mark.parametrize(("reward", "scale"), [(0, 1), (0.01, 1), (-40, 200)])
def test_returns_that_tie_leave_room_for_an_episode_that_was_not_seen(reward, scale):
    report = evaluate(Payer((reward,)), episodes=100, gamma=1)
    margin = scale * stats.binomtest(0, 100).proportion_ci().high
    for each in (report.monte_carlo, report.episode_return, report.agent_returns["agent_0"]):
        assert_allclose(each, 5 * reward + np.array([0, -margin, margin]))


def test_shares_that_cancel_but_for_rounding_do_not_hide_a_rare_reward():
    def split(reward, observation, info):
        return reward + observation * np.array([0.1, 0.2, -0.3])

    report = evaluate(GymnasiumTeam("FrozenLake8x8", 3, split), episodes=30)
    assert 0 < np.abs(report.returns).max() < 1e-12
    assert report.monte_carlo.high > evaluate("FrozenLake8x8", episodes=1).exact


def test_moments_taken_in_pieces_lose_no_digits_to_a_large_mean():
    noise = np.random.default_rng(0).normal(size=(100, 2))
    moments = Moments(2)
    for piece in np.split(noise + 1e9, [1, 1, 40]):
        moments.add(piece)
    assert_allclose(moments.mean - 1e9, noise.mean(0), atol=1e-6)
    assert_allclose(moments.squares, 100 * noise.var(0), rtol=1e-6)
    assert_allclose(moments.skewness, stats.skew(noise), atol=1e-5)
    assert_allclose([moments.least, moments.most], 1e9 + np.array([noise.min(0), noise.max(0)]))
    assert not moments.ties(0).any()
