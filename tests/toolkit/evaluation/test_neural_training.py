"""The training of a neural critic, in several passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from toys import Payer

from marlpe import Report, evaluate
from marlpe.envs import TabularMDP
from marlpe.evaluation import training

pytest.importorskip("torch")


def test_one_paid_agent_gives_every_agent_the_team_value(tmp_path):
    env = TabularMDP([[1]], [[0, 0, 3]])
    report = evaluate(env, gamma=0.5, steps=200, network="path", critic="neural")
    assert_allclose(report.values, 2, rtol=1e-3)
    report.save(tmp_path / "report.npz")
    assert_equal(Report.load(tmp_path / "report.npz").to_dict(), report.to_dict())


@pytest.mark.parametrize("most_bytes", [training._MOST_BYTES, 0])
def test_the_start_value_is_the_mean_of_values_and_not_the_value_of_a_mean(most_bytes, monkeypatch):
    """Episodes start at -1 or at 1, and earn 1. Their mean, 0, is the state that follows."""
    monkeypatch.setattr(training, "_MOST_BYTES", most_bytes)
    moves = np.eye(4)[[2, 2, 3, 3]]
    env = TabularMDP(moves, [[2, 0], [0, 2], [0, 0], [0, 0]], start=[0.5, 0.5, 0, 0], terminal=[3])
    table = np.array([[-1.0], [1], [0], [0]])
    report = evaluate(env, gamma=0.9, episodes=100, features=table, critic="neural")
    assert_allclose(report.values, 1, atol=0.05)
    assert_allclose(report.predict([2]), 0, atol=0.05)


def test_in_the_own_view_an_agent_takes_over_from_another():
    env = Payer((1, 4), leaves=(2, 4), joins=(0, 2))
    report = evaluate(env, gamma=0.5, episodes=40, view="own", critic="neural")
    linear = evaluate(env, gamma=0.5, episodes=200, view="own")
    assert_allclose(report.value, report.monte_carlo.mean, rtol=0.03)
    assert_allclose(report.values, linear.values, rtol=0.05)
    assert_allclose(report.held_out[:4], linear.held_out[:4], rtol=0.05)
