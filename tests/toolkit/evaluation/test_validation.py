"""The choice of LSTD's ridge, against critics that learn from the other folds in earnest."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from toys import Drift

from marlpe import FeatureStream, Transitions, evaluate
from marlpe.critics import ConsensusLSTD, Network
from marlpe.envs import SyntheticMDP
from marlpe.evaluation import validation
from marlpe.wrappers.features import Bias, Clock, Flattened

GAMMA = 0.9
LENGTH = 8


def episodes(count, d=3, viewers=(), offset=0.0):
    """Of 8 steps and two agents. Rewards are noise."""
    rng = np.random.default_rng(0)
    times = np.arange(count * LENGTH) % LENGTH
    states = rng.normal(size=(len(times) + 1, *viewers, d)) + offset
    ends = (times == LENGTH - 1).reshape(-1, *[1] * len(viewers)) & np.ones(viewers, bool)
    rewards = rng.normal(size=(len(times), 2))
    return Transitions(states[:-1], rewards, states[1:], ends, np.zeros_like(ends), times=times)


def returns_of(steps):
    discounts = np.triu(GAMMA ** (np.arange(LENGTH) - np.arange(LENGTH)[:, None]))
    return (discounts @ steps.rewards.reshape(-1, LENGTH, 2)).reshape(-1, 2)


def new_critic(view="shared", ridge=0.0):
    return ConsensusLSTD(Network.complete(2), 3, gamma=GAMMA, lam=0.5, view=view, ridge=ridge)


def validated(steps, critic, chunk):
    folds = validation.Folds(critic)
    for start in range(0, len(steps), chunk):
        folds.update(steps[start : start + chunk])
    return folds.validation


@pytest.mark.parametrize(
    ("view", "offset", "chunk"), [("shared", 0, 5), ("shared", 1e4, 99), ("own", 0, 99)]
)
def test_the_error_is_that_of_critics_that_never_saw_the_fold(view, offset, chunk):
    steps = episodes(9, viewers=(2,) * (view == "own"), offset=offset)
    penalties = np.array([0.1, 0.0, 2.0])
    expected = 0.0
    for start, stop in pairwise([0, 16, 32, 48, 64, 72]):
        critic = new_critic(view, penalties * 72 / (72 - stop + start))
        for part in filter(len, (steps[:start], steps[stop:])):
            critic.update(part)
        critic.agree()
        errors = critic.value(steps.features[start:stop]) - returns_of(steps)[start:stop]
        expected += np.square(errors.mean(1)).sum()
    found = validated(steps, new_critic(view), chunk).squared_error([0, 1], penalties)
    assert found == pytest.approx(expected, rel=1e-6)


def test_a_long_run_keeps_a_bounded_sample_from_all_its_parts(monkeypatch):
    monkeypatch.setattr(validation, "_MOST_NUMBERS", 500)
    steps = episodes(200)
    scored, in_other_chunks = (validated(steps, new_critic(), n).scored for n in (3, 1000))
    assert 30 < len(scored.rows) <= 100
    assert np.histogram(scored.rows, 4, (0, len(steps)))[0].min() > 5
    assert_allclose(scored.rows, in_other_chunks.rows)
    assert_allclose(scored.features[:, 0], steps.features[scored.rows])
    assert_allclose(scored.returns, returns_of(steps)[scored.rows])


@pytest.mark.parametrize("best", [1e-5, 0.03, 1.0, 400.0])
def test_the_search_finds_the_bottom_of_a_parabola(best):
    found = validation.best_strength(lambda strength: 100 + np.log10(strength / best) ** 2, 1.0)
    assert found == pytest.approx(best)


def test_each_team_gets_the_ridge_that_suits_its_rewards():
    steps = episodes(60, d=10)
    steps.rewards[:, 0] = (
        steps.features[:, 0] - GAMMA * steps.next_features[:, 0] * ~steps.terminated
    )
    teams = evaluate(steps, gamma=GAMMA, teams={"exact": [0], "noise": [1]}).teams
    assert teams["exact"].explained_variance > 0.7
    assert teams["noise"].explained_variance > -0.1
    assert teams["noise"].critic.ridge.max() > 100 * teams["exact"].critic.ridge.max()


def test_held_out_episodes_have_no_part_in_the_choice():
    steps = episodes(20, d=10)
    is_held_out = np.arange(len(steps))[:, None] >= 16 * LENGTH
    changed = replace(steps, rewards=np.where(is_held_out, steps.features[:, :2], steps.rewards))
    assert_allclose(evaluate(steps).critic.ridge, evaluate(changed).critic.ridge)


def test_many_given_features_get_a_ridge_that_spares_the_clock():
    steps = episodes(20, d=100)
    report = evaluate(steps, gamma=GAMMA, features=Flattened() + Bias() + Clock())
    assert report.explained_variance > -0.3
    assert_allclose(report.critic.ridge[100:], 0)


def test_too_many_features_to_validate_get_the_guessed_ridge(monkeypatch):
    validated = evaluate(Drift, episodes=40)
    monkeypatch.setattr("marlpe.evaluation.training._MOST_VALIDATED", 10)
    guessed, on_fewer = (evaluate(Drift, episodes=count).critic.ridge for count in (40, 20))
    assert guessed[0] != validated.critic.ridge[0]
    assert on_fewer[0] == pytest.approx(2 * guessed[0])


def test_a_short_log_of_a_streams_features_is_not_overfitted():
    log = FeatureStream("marlpe/navigation-v0").take(500)
    assert evaluate(log).explained_variance > 0.4


@pytest.mark.parametrize("is_given", [False, True])
def test_a_table_of_values_gets_no_ridge(is_given):
    env = SyntheticMDP(n_agents=3)
    features = np.eye(len(env.features)) if is_given else None
    assert evaluate(env, gamma=GAMMA, features=features, episodes=30).critic.ridge == 0
