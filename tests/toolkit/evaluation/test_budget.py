"""How much `evaluate` runs, and how much of that it holds out."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from toys import Payer, ShortOrLong

from marlpe import evaluate
from marlpe._core.steps import Steps, join
from marlpe.evaluation.budget import Budget
from marlpe.evaluation.split import TrainingSplit


@pytest.mark.parametrize("env", [ShortOrLong, lambda: SyncVectorEnv([ShortOrLong] * 8)])
def test_short_episodes_are_not_favoured(env):
    # Each run is so short that dropping its unfinished episodes would give a mean near 12 or less.
    returns = np.concatenate(
        [evaluate(env, steps=100, seed=seed).episode_returns for seed in range(100)]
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
    run = TrainingSplit(chunks, Budget(episodes=5), shares.append)
    training, held_out = list(run.training()), list(run.held_out())
    assert join(training).states.tolist() == list(range(12))
    assert join(held_out).states.tolist() == [12, 13, 14]
    assert all(len(part.ends) for part in training + held_out)
    assert (run.done.steps, run.done.episodes, shares[-1]) == (15, 5, 1)
