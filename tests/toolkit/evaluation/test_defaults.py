"""The settings that `evaluate` gives a critic, and those that it leaves alone."""

from functools import partial

import numpy as np
import pytest
from toys import PaidForAction

from marlpe import evaluate
from marlpe.critics import ConsensusLSTD, ConsensusTDC, LocalTD
from marlpe.envs import SyntheticMDP, solve
from marlpe.evaluation import training


@pytest.mark.parametrize("options", [{"critic": ConsensusLSTD}, {"features": np.cos}], ids=str)
def test_the_users_own_critic_or_few_features_get_no_ridge_and_no_traces(options):
    critic = evaluate(PaidForAction(), episodes=20, **options).critic
    assert (critic.ridge, critic.lam) == (0, 0)


@pytest.mark.parametrize(
    ("critic", "gamma"),
    [
        ("tdc", 0.99),
        ("tdc", 0.999),
        (ConsensusTDC, 0.99),
        (partial(ConsensusTDC, radius=1e4), 0.99),
        (LocalTD, 0.999),
    ],
)
def test_a_critic_with_no_step_size_reaches_the_exact_value(critic, gamma):
    report = evaluate(SyntheticMDP(n_agents=3), critic=critic, gamma=gamma)
    assert report.value == pytest.approx(report.exact, rel=0.01)


@pytest.mark.parametrize("settings", [{"lam": 0.0}, {"step_size": 0.01}], ids=str)
def test_tdc_gets_no_traces_once_the_user_has_tuned_it(settings):
    critic = partial(ConsensusTDC, **settings)
    assert evaluate(SyntheticMDP(n_agents=3), critic=critic, episodes=5).critic.lam == 0


def test_a_named_critic_follows_a_rare_reward():
    td, lstd = (evaluate("FrozenLake-v1", critic=name, steps=4000) for name in ("local", "lstd"))
    assert td.value == pytest.approx(lstd.value, rel=0.03)
    assert lstd.value > 0


def test_passes_go_on_from_steps_that_were_dropped_and_count_all_traffic(monkeypatch):
    monkeypatch.setattr(training, "_MOST_BYTES", 0)
    monkeypatch.setattr(training, "_TD_STEPS", 1)
    env = SyntheticMDP(n_agents=3)
    settings = {"gamma": 0.9, "features": env.features, "episodes": 50}
    report = evaluate(env, critic="local", **settings)
    expected = solve(env, gamma=0.9).fixed_point(env.features)
    assert np.linalg.norm(report.critic.weights[0] - expected) < 0.05 * np.linalg.norm(expected)
    one_pass = evaluate(env, critic=partial(LocalTD, step_size=0.1), **settings)
    assert report.traffic.rounds == pytest.approx(8 * one_pass.traffic.rounds, rel=0.02)
