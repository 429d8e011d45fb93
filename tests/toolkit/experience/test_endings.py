"""Episodes are played to their ends, and one that stops where it should not is refused."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_allclose
from toys import Counter, FixedLimit, OneState, Payer

from marlpe import Comparison, CrossPlay, FeatureStream, Report, TabularPolicy, compare, evaluate
from marlpe.envs import TabularMDP
from marlpe.experience import setup


@pytest.fixture
def little_patience(monkeypatch):
    monkeypatch.setattr(setup, "_PATIENCE", 3000)


class Late(Counter):
    """Pays 1 at its end, and nothing before."""

    def step(self, action):
        observation, _, terminated, *rest = super().step(action)
        return observation, float(terminated), terminated, *rest


@pytest.mark.parametrize(
    "make", [lambda: Late(12_000), lambda: SyncVectorEnv([lambda: Late(10_500)])]
)
def test_a_late_reward_counts(make):
    report = evaluate(make, gamma=0.5, episodes=1, features=np.cos)
    assert report.episode_returns.tolist() == [1]


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_compiled_rollout_plays_long_episodes_to_their_ends(gamma):
    env = TabularMDP([[1 - 1e-4, 1e-4], [0, 1]], [[1.0], [0.0]], terminal=1)
    report = evaluate(env, gamma=gamma, episodes=200)
    assert report.episode_return.low < 10_000 < report.episode_return.high
    assert report.episode_returns.max() > 30_000


def test_a_stated_limit_is_waited_for(little_patience):
    assert evaluate(Payer(max_cycles=3500), episodes=1).episode_returns.tolist() == [3500]


def test_an_episode_that_never_ends_has_no_value_at_gamma_one(little_patience):
    with pytest.raises(ValueError, match="not ended after 3,000 steps.*set horizon"):
        evaluate(OneState(max_cycles=None), gamma=1, episodes=2)


def test_a_task_that_never_ends_has_a_discounted_value_and_no_episode_return(
    little_patience, tmp_path
):
    report = evaluate(OneState(max_cycles=None), gamma=0.9, episodes=3)
    assert_allclose([report.value, report.monte_carlo.mean], 10, rtol=1e-4)
    assert np.isfinite(report.monte_carlo).all()
    assert np.isnan([report.episode_return, *report.agent_returns.values()]).all()
    assert "unknown, since some episodes never end" in str(report)
    report.save(tmp_path / "report.npz")
    assert Report.load(tmp_path / "report.npz").to_dict() == report.to_dict()


def test_a_policy_that_sometimes_gets_stuck_keeps_the_returns_of_its_other_episodes(
    little_patience,
):
    class Trap(Counter):
        def reset(self, **arguments):
            start = super().reset(**arguments)
            self.is_stuck = self.np_random.random() < 0.3
            return start

        def step(self, action):
            observation, reward, terminated, *rest = super().step(action)
            return observation, reward, terminated and not (self.is_stuck and action), *rest

    policies = {"stuck": lambda seen: 1, "free": lambda seen: 0}
    comparison = compare(Trap, policies, gamma=0.5, episodes=20)
    report = comparison.reports["stuck"]
    is_stuck = np.isnan(report.episode_returns)
    assert 0 < is_stuck.sum() < 20
    assert_allclose(report.returns, np.where(is_stuck, 2, 1.75))
    assert comparison.difference("stuck", "free").mean == pytest.approx(0.25 * is_stuck.mean())
    assert np.isnan(comparison.difference("stuck", "free", discounted=False).mean)


def test_a_horizon_beyond_a_limit_that_cannot_be_lifted_is_refused():
    with pytest.raises(ValueError, match="after 5 steps.*cannot lift.*leave horizon out"):
        evaluate(FixedLimit(5), horizon=8, episodes=20)
    assert evaluate(FixedLimit(5), gamma=1, horizon=5, episodes=20).returns.tolist() == [5] * 20


@pytest.mark.parametrize("options", [{"horizon": 8}, {"continuing": True}])
def test_a_stated_limit_that_terminates_all_the_same_is_refused(options):
    env = Payer(max_cycles=5, leaves=(5, 5))
    with pytest.raises(ValueError, match="after 5 steps.*cannot lift"):
        evaluate(env, episodes=20, **options)


def test_a_task_of_fixed_length_may_end_before_the_horizon():
    report = evaluate(Payer(max_cycles=None, leaves=(5, 5)), gamma=1, horizon=10, episodes=20)
    assert (report.monte_carlo.mean, report.warnings) == (5, [])


def test_continuing_is_refused_only_where_a_termination_may_be_a_time_limit():
    with pytest.raises(ValueError, match="terminated after 5 steps.*leave continuing out"):
        evaluate(Payer(max_cycles=None, leaves=(5, 5)), continuing=True, episodes=20)
    limited = Payer(max_cycles=50, leaves=(2, 2))
    assert_allclose(evaluate(limited, gamma=0.5, continuing=True, episodes=20).returns, 1.5)

    shortest_way = np.eye(4)[[2 if state % 12 == 11 else int(state < 36) for state in range(48)]]
    cliff = gymnasium.make("CliffWalking-v1")
    report = evaluate(cliff, TabularPolicy(shortest_way), continuing=True, episodes=5)
    assert_allclose(report.returns, -(1 - 0.99**13) / 0.01)


def test_a_log_holds_no_more_than_its_stream_played():
    with pytest.raises(ValueError, match="after 5 steps.*leave horizon out"):
        evaluate(FeatureStream(Payer()).take(50), horizon=8)
    stream = FeatureStream(SyncVectorEnv([lambda: Late(10_001)]), features=np.cos)
    log = stream.take(10_000)
    with pytest.raises(ValueError, match="cut episodes.*set horizon=10000"):
        evaluate(log)
    assert evaluate(log, horizon=10_000).episode_returns.tolist() == [0]


class PaysAll(Payer):
    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, self.pay, *rest


def test_rewards_for_agents_that_have_left_or_not_yet_come_count_once():
    env = PaysAll((1, 2, 3), leaves=(2, 9, 9), joins=(0, 0, 3))
    report = evaluate(env, gamma=1, episodes=10)
    assert [each.mean for each in report.agent_returns.values()] == [5, 10, 15]
    assert report.value == pytest.approx(10)
    with pytest.raises(ValueError, match="after it leaves.*view='shared'"):
        evaluate(env, gamma=1, episodes=10, view="own")


def test_a_last_reward_under_another_name_is_not_dropped():
    class Misnamed(Payer):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, rewards if self.agents else {"team": 1.0}, *rest

    with pytest.raises(ValueError, match=r"rewards have the keys \['team'\]"):
        evaluate(Misnamed(), episodes=2)


def test_nobody_wins_a_game_that_never_ends(little_patience):
    endless = Payer((1, 2), max_cycles=None, labels=["red_0", "blue_0"])
    report = evaluate(endless, gamma=0.5, episodes=2)
    assert report.teams["blue"].win_rate is None
    assert np.isnan(report.episode_length.mean)
    assert report.plot().axes[0].get_xlabel() == "discounted return"
    comparison = Comparison({"a": report, "b": report})
    assert "unknown" not in str(comparison)
    assert comparison.plot().axes[2].get_xlabel() == "discounted return of team blue"
    games = CrossPlay({"red": ("a",), "blue": ("b",)}, {("a", "b"): report})
    assert games.to_dict()["matrices"]["red"] == [[None]]
