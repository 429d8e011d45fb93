"""`evaluate` on cases whose answers are known."""

import random
import tracemalloc

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import SCRIPTED, FixedLimit, OneState, PaidForAction, Payer

from marlpe import GymnasiumTeam, Network, TabularPolicy, evaluate
from marlpe.critics import LocalTD
from marlpe.critics.catalogue import CRITICS
from marlpe.envs import SyntheticMDP, TabularMDP, solve
from marlpe.wrappers.features import navigation


@pytest.mark.parametrize("toy", [Payer, OneState])
@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({}, 4.0951),
        ({"continuing": True}, 10),
        ({"horizon": 2}, 1.9),
        ({"horizon": 8, "gamma": 1}, 8),
        ({"gamma": 0}, 1),
    ],
)
def test_reward_one_with_a_limit_of_five(toy, options, value):
    report = evaluate(toy(), episodes=20, **{"gamma": 0.9} | options)
    assert_allclose([*report.values, report.monte_carlo.mean], value, rtol=1e-5)
    assert report.warnings == []


def test_limits_that_the_environment_does_not_state():
    report = evaluate(FixedLimit(5), gamma=0.9, episodes=20)
    assert (report.value, report.settings["horizon"]) == (pytest.approx(4.0951), 5)
    report = evaluate(FixedLimit(30), gamma=0.9, episodes=20, continuing=True)
    assert_allclose([report.value, report.monte_carlo.mean], 10)


def test_team_and_agent_returns():
    report = evaluate(Payer((1, 2, 3)), episodes=10)
    assert report.episode_return.mean == pytest.approx(10)
    assert {agent: each.mean for agent, each in report.agent_returns.items()} == {
        "agent_0": 5,
        "agent_1": 10,
        "agent_2": 15,
    }


@pytest.mark.parametrize("critic", [name for name in CRITICS if name != "neural"])
def test_one_paid_agent_gives_every_agent_the_team_value(critic, monkeypatch):
    monkeypatch.setattr("marlpe.evaluation.training._TD_STEPS", 100_000)
    env = TabularMDP([[1]], [[0, 0, 3]])
    report = evaluate(env, gamma=0.5, network="path", critic=critic, steps=4000)
    assert_allclose([*report.values, report.exact], 2, rtol=1e-6)


@pytest.mark.parametrize("view", ["shared", "own"])
def test_the_divisor_stays_n_when_an_agent_leaves(view):
    report = evaluate(Payer(leaves=(2, 5), max_cycles=None), gamma=1, episodes=10, view=view)
    assert [each.mean for each in report.agent_returns.values()] == [2, 5]
    assert_allclose([report.value, report.monte_carlo.mean], 3.5)


@pytest.mark.parametrize("view", ["shared", "own"])
def test_an_agent_that_takes_over_from_another(view):
    report = evaluate(
        Payer((1, 4), leaves=(2, 4), joins=(0, 2)), gamma=0.5, episodes=200, view=view
    )
    assert report.episodes == 200
    assert report.monte_carlo.mean == pytest.approx(1.5)
    assert report.value == pytest.approx(1.5, rel=0.01)


@pytest.mark.parametrize("rewards", ["own", "joint"])
def test_the_synthetic_task_is_within_one_percent(rewards):
    report = evaluate("marlpe/synthetic", env_kwargs={"rewards": rewards})
    assert report.exact == solve(SyntheticMDP(rewards=rewards), gamma=0.99).start_value
    assert_allclose(report.values, report.exact, rtol=0.01)
    assert (report.traffic.rounds, report.warnings) == (10, [])


def test_a_continuing_value_is_that_of_the_start_and_not_of_the_long_run():
    env = TabularMDP([[0.8, 0.2], [0, 1]], [[1], [0]], start=[1, 0])
    for policy in ("random", lambda state: 0):
        report = evaluate(env, policy, gamma=0.9, episodes=300)
        assert_allclose([report.value, report.monte_carlo.mean], 1 / (1 - 0.72), rtol=0.08)
    assert report.exact is None  # a function cannot tell its probabilities


def test_the_random_walk_at_gamma_one():
    moves = (np.eye(7, k=1) + np.eye(7, k=-1)) / 2
    moves[[0, 6]] = np.eye(7)[[0, 6]]
    env = TabularMDP(moves, 0.5 * np.eye(7)[5][:, None], start=np.eye(7)[3], terminal=[0, 6])
    report = evaluate(env, gamma=1, episodes=20_000)
    assert_allclose(report.predict([1, 2, 3, 4, 5])[:, 0], np.arange(1, 6) / 6, atol=0.01)


@pytest.mark.parametrize(
    ("id", "exact"), [("FrozenLake-v1", 0.0123561), ("CliffWalking-v1", -1072.236)]
)
def test_gymnasiums_tabular_tasks_match_their_exact_values(id, exact):
    report = evaluate(GymnasiumTeam(id, 4), steps=30_000)
    assert report.exact == pytest.approx(exact, rel=1e-5)
    assert report.monte_carlo.low < exact < report.monte_carlo.high
    assert_allclose(report.values, exact, rtol=0.3 if id == "FrozenLake-v1" else 0.05)


def test_taxis_advisory_masks_bind_no_policy():
    assert evaluate("Taxi", lambda state: 4, episodes=10, horizon=3).episode_return.mean < -3
    for policy in ("random", TabularPolicy(np.full((500, 6), 1 / 6))):
        report = evaluate("Taxi", policy, episodes=40)
        assert report.monte_carlo.mean == pytest.approx(report.exact, rel=0.05)


@pytest.mark.parametrize(
    ("policy", "value", "explained"), [("random", -15.0, 0.85), (SCRIPTED, -8.3, 0.85)]
)
def test_simple_spreads_value_and_explained_variance(policy, value, explained):
    report = evaluate("mpe/simple_spread", policy, gamma=0.95, episodes=300)
    assert_allclose(report.values, value, rtol=0.05)
    assert report.explained_variance >= explained
    assert report.baseline_explained_variance == pytest.approx(0.65, abs=0.08)
    assert (report.episodes, report.steps, report.warnings) == (300, 7500, [])


def test_the_navigation_features_explain_most_of_the_variance():
    report = evaluate(
        "marlpe/navigation", SCRIPTED, gamma=0.95, episodes=400, features=navigation()
    )
    assert report.explained_variance >= 0.9


def test_explained_variance_against_its_definition():
    report = evaluate("CartPole", gamma=0.9, episodes=100)
    values, returns = report.held_out.T
    assert report.explained_variance == pytest.approx(
        1 - np.var(returns - values) / np.var(returns)
    )
    lengths = report.episode_returns.astype(int)
    expected = np.concatenate([(1 - 0.9 ** np.arange(n, 0, -1)) / 0.1 for n in lengths[80:]])
    assert_allclose(returns, expected)


def test_a_graphs_nodes_are_matched_to_agents_by_label():
    graph = nx.Graph([("agent_2", "agent_0"), ("agent_0", "agent_1")])
    report = evaluate(Payer((1, 2, 3)), network=graph, episodes=10)
    assert report.critic.network.agents == report.agents
    assert report.critic.network.laplacian.diagonal().tolist() == [2, 1, 1]


def test_global_generators_are_seeded_for_the_run_and_then_restored():
    def policy(seen):
        return np.random.randint(2) + random.randrange(2)  # noqa: NPY002

    runs = []
    for seed in (0, 1):
        random.seed(seed)
        runs.append(evaluate(PaidForAction(), policy, episodes=10).returns)
        assert random.random() == random.Random(seed).random()
    assert_array_equal(*runs)


def test_features_and_network_do_not_disturb_the_episodes():
    plain = evaluate(PaidForAction(), episodes=30)
    other = evaluate(
        PaidForAction(), episodes=30, features=np.cos, network="erdos-renyi", view="own"
    )
    assert_array_equal(plain.returns, other.returns)


def test_memory_grows_only_by_a_few_numbers_an_episode(monkeypatch):
    monkeypatch.setattr("marlpe.evaluation.validation._MOST_ROWS", 1000)
    monkeypatch.setattr("marlpe.estimators.control_variates._MOST_STEPS", 10_000)

    def peak(episodes):
        tracemalloc.start()
        evaluate("marlpe/synthetic", horizon=100, episodes=episodes)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(100)  # loads all compiled code
    assert peak(11_000) - peak(1000) < 10_000 * 8 * (10 + 2 * 20)  # the 20 agents have columns


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 5, "steps": 5}, "only one"),
        ({"episodes": 0}, "episodes must be"),
        ({"gamma": -0.1}, "gamma must be"),
        ({"gamma": 1, "continuing": True}, "no finite value"),
        ({"critic": "lsdt"}, "Did you mean 'lstd'"),
        ({"critic": LocalTD(Network.ring(2), 3)}, "already built"),
        ({"critic": lambda network, d, **common: LocalTD(network, d, gamma=0.5)}, "has gamma 0.5"),
        ({"network": nx.empty_graph(2)}, "disconnected"),
        ({"network": nx.path_graph(3)}, "has 3 agents, but the environment has 2"),
        ({"network": np.eye(2)}, "network must be"),
        ({"workers": 0}, "workers"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(Payer(), **options)
