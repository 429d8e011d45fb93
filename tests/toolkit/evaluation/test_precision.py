"""`precision=`."""

import math

import numpy as np
import pytest
from toys import Drift, Payer

from marlpe import FeatureStream, compare, cross_play, evaluate
from marlpe.estimators.intervals import half_width


def widest(report):
    teams = (report, *report.teams.values())
    return max(half_width(team.estimate(each)) for team in teams for each in (True, False))


def test_without_a_critic_it_takes_about_the_episodes_that_the_variance_calls_for():
    report = evaluate(Drift, precision=0.25, critic=None)
    assert widest(report) <= 0.25
    variance = 9 + 3 + 0.03  # of the start, the actions and the noise
    assert report.episodes == pytest.approx(variance * (1.96 * 1.06 / 0.25) ** 2, rel=0.15)
    np.testing.assert_array_equal(
        report.returns, evaluate(Drift, episodes=report.episodes, critic=None).returns
    )


def test_with_a_critic_it_takes_far_fewer_and_holds_some_out():
    report = evaluate(Drift, precision=0.2)
    assert 0.17 < widest(report) <= 0.2
    assert report.episodes < 12 * (1.96 / 0.2) ** 2 / 3
    assert report.explained_variance > 0.7
    assert (report.settings["precision"], report.warnings) == (0.2, [])


def test_a_critic_that_is_off_is_reported_once():
    report = evaluate(Drift, precision=0.3, features=lambda states: 0 * states)
    assert sum("has not converged" in warning for warning in report.warnings) == 1


def test_the_noisiest_team_decides():
    class Uneven(Payer):
        def reward(self, agent, action):
            return self.rng.normal() * self.pay[agent]

    report = evaluate(lambda: Uneven((1.0, 0.0), 1, labels=["red", "blue"]), precision=0.15)
    assert 0.13 < half_width(report.teams["red"].estimate()) <= 0.15


@pytest.mark.parametrize(("precision", "episodes"), [(0.002, -math.log(0.025) / 0.002), (1, 1000)])
def test_returns_that_tie_run_until_an_unseen_outcome_is_rare_enough(precision, episodes):
    report = evaluate(lambda: Payer((0.1, 0.1), 1), precision=precision, critic=None)
    assert report.episodes == pytest.approx(episodes, rel=0.1)


class Jackpot(Payer):
    def reward(self, agent, action):
        return 100.0 * (self.rng.random() < 0.02)


def test_it_does_not_stop_because_a_rare_outcome_has_yet_to_come():
    report = evaluate(lambda: Jackpot((0,), 1), precision=1.5, critic=None)
    assert not report.returns[:30].any()
    assert np.count_nonzero(report.returns) >= 23
    assert report.estimate().low <= 2 <= report.estimate().high


def test_the_wait_for_rare_outcomes_ends_where_the_default_budget_does(monkeypatch):
    monkeypatch.setattr("marlpe.evaluation.stopping.MOST_DEFAULT_STEPS", 1000)
    assert evaluate(Payer, precision=1, critic=None).steps == pytest.approx(1000, rel=0.03)


def test_a_cap_that_only_keeps_rare_outcomes_away_is_no_shortfall():
    report = evaluate(Payer, precision=1, episodes=100, critic=None)
    assert (report.episodes, report.warnings) == (100, [])


def test_a_difference_is_precise_though_one_policy_stops_early():
    class Risky(Payer):
        def reward(self, agent, action):
            return action + self.rng.normal() * (0.01, 1)[action]

    policies = {"safe": lambda _: 0, "bold": lambda _: 1}
    comparison = compare(lambda: Risky((0,), 1), policies, precision=0.06, critic=None)
    assert comparison.reports["safe"].episodes < 250 < 900 < comparison.reports["bold"].episodes
    difference = comparison.difference("bold", "safe")
    assert difference.low <= 1 <= difference.high
    assert half_width(difference) < 0.066
    scores = [comparison.score(name).mean for name in ("bold", "safe")]
    assert difference.mean == pytest.approx(scores[0] - scores[1])


def test_cross_play_shows_the_estimates_that_have_the_precision():
    class PaidForActions(Payer):
        def reward(self, agent, action):
            return action

    policies = {"red": {"a": "random"}, "blue": {"b": "random"}}
    games = cross_play(lambda: PaidForActions(labels=list(policies)), policies, precision=0.2)
    report = games.reports["a", "b"]
    for key, team in ((None, report), ("red", report.teams["red"])):
        assert games.matrix(key).item() == team.estimate(False).mean != team.episode_return.mean


@pytest.mark.parametrize(("cap", "episodes"), [({"episodes": 90}, 90), ({"steps": 200}, 67)])
def test_the_budget_is_a_cap(cap, episodes):
    report = evaluate(Drift, precision=1e-3, **cap)
    assert report.episodes == episodes
    assert report.explained_variance is not None
    assert sum("short of the precision 0.001 at its cap" in each for each in report.warnings) == 1
    assert evaluate(Drift, precision=100, **cap).warnings == []


@pytest.mark.parametrize("episodes", [1, 2, 10])
def test_a_cap_may_be_tiny(episodes):
    assert evaluate(Drift, precision=1, episodes=episodes).episodes == episodes


def test_a_hopeless_precision_ends_at_once():
    report = evaluate(Drift, precision=1e-300)
    assert report.episodes < 50
    assert any("more than the limit" in warning for warning in report.warnings)


def test_a_log_is_read_only_as_far_as_needed():
    log = FeatureStream(Drift(), "random").take(3000)
    assert 100 < evaluate(log, precision=0.5).episodes < 400
    assert evaluate(log, precision=0.01).episodes == 1000


@pytest.mark.parametrize("precision", [0, -1, math.nan, "0.1", True])
def test_a_bad_precision_is_refused(precision):
    with pytest.raises(ValueError, match="precision must be"):
        evaluate(Drift, precision=precision)


def test_noise_does_not_hide_a_rare_prize():
    class Prize(Payer):
        def reward(self, agent, action):
            return self.rng.normal(0, 0.1) + 10 * (self.rng.random() < 0.02)

    for seed in range(4):
        report = evaluate(lambda: Prize((0.0,), 1), precision=0.1, seed=seed, critic=None)
        assert report.estimate().low < 0.2 < report.estimate().high


def test_long_episodes_need_not_be_many():
    report = evaluate("marlpe/synthetic", horizon=500, precision=1000, critic=None)
    assert 40 <= report.episodes <= 42


def test_a_critic_that_gets_better_does_not_make_the_run_overshoot():
    assert 0.08 < widest(evaluate(Drift, precision=0.1)) <= 0.1
