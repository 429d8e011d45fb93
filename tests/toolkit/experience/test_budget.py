"""How much `evaluate` runs, and how much of that it holds out."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from toys import PaidForAction, Payer, ShortOrLong

from marlpe import evaluate
from marlpe._core.steps import Steps, join
from marlpe.envs import TabularMDP
from marlpe.experience.budget import Budget
from marlpe.experience.split import TrainingSplit


@pytest.mark.parametrize("env", [ShortOrLong, lambda: SyncVectorEnv([ShortOrLong] * 8)])
def test_short_episodes_are_not_favoured(env):
    # Each run is so short that dropping its unfinished episodes would give a mean near 12 or less.
    returns = np.concatenate(
        [evaluate(env, steps=100, critic=None, seed=seed).episode_returns for seed in range(100)]
    )
    assert returns.mean() == pytest.approx(20, abs=2.2)


def test_the_budget_is_the_whole_run():
    env = Payer()
    assert (evaluate(env, episodes=3).episodes, env.resets) == (3, 3)
    env = Payer()
    assert (evaluate(env, steps=1002).steps, env.resets) == (1005, 201)
    alone = evaluate(env, episodes=1)
    assert (alone.monte_carlo.high, alone.explained_variance) == (np.inf, None)
    assert "only 1 episode" in alone.warnings[0]


@pytest.mark.parametrize("chunk", [1, 4, 7, 12, 15])
def test_the_first_four_episodes_of_five_train_however_they_are_chunked(chunk):
    rows = np.arange(15)
    flags = np.zeros(15, bool)
    steps = Steps(rows, rows[:, None], rows, flags, flags, ~flags, rows % 3, rows % 3 == 2)
    shares = []
    chunks = (steps.rows(slice(k, k + chunk)) for k in range(0, 15, chunk))
    run = TrainingSplit(lambda _: next(chunks), Budget(episodes=5), lambda *_: None, shares.append)
    training, held_out = list(run.training()), list(run.held_out())
    assert join(training).states.tolist() == list(range(12))
    assert join(held_out).states.tolist() == [12, 13, 14]
    assert all(len(part.ends) for part in training + held_out)
    assert (run.done.steps, run.done.episodes, shares[-1]) == (15, 5, 1)


def lottery(chance, rewards=(1.0,)):
    """Ten steps, of which the last pays with this chance."""
    chain = np.eye(12, k=1)
    chain[8:] = 0
    chain[8, 9:11] = chance, 1 - chance
    chain[9:, 11] = 1
    paid = np.zeros((12, len(rewards)))
    paid[9] = rewards
    return TabularMDP(chain, paid, start=np.eye(12)[0], terminal=[11])


@pytest.mark.parametrize(
    ("chance", "least", "most"),
    [
        (0.3, 20_000, 20_000),
        (0.004, 40_000, 160_000),
        (0.996, 40_000, 160_000),
        (0, 200_000, 200_000),
    ],
)
def test_the_default_budget_runs_on_while_returns_tie_or_are_very_skewed(chance, least, most):
    report = evaluate(lottery(chance), gamma=1)
    assert least <= report.steps <= most
    assert report.critic.state_dict()["samples"] == 0.8 * report.steps
    rarer = min(np.sum(report.returns == 0), np.sum(report.returns == 1))
    assert rarer >= 24 or chance == 0


def test_an_outcome_that_comes_first_among_held_out_episodes_extends_the_run(monkeypatch):
    tenth_of_default = Budget(episodes=20, steps=2000, most_steps=20_000)
    monkeypatch.setattr(Budget, "of", lambda *_, **__: tenth_of_default)

    class LateWindfall(PaidForAction):
        def reward(self, agent, action):
            return self.rng.normal() + 1e4 * (self.resets == 190)

    assert evaluate(LateWindfall((1,), max_cycles=10), critic=None).steps == 20_000


def test_neither_a_users_budget_nor_a_zero_sum_game_runs_on():
    assert evaluate(lottery(0), steps=20_000).steps == 20_000
    assert evaluate(lottery(0.3, rewards=(1, -1))).steps == 20_000
