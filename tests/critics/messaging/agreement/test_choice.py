"""Averaging on reliable and unreliable networks: its result, and its rounds."""

import pickle
from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
import transcriptions
from driving import agree, agreed, arrivals
from numpy.testing import assert_allclose
from transcriptions import random_samples

from marlpe.critics import ConsensusLSTD, ConsensusTD, Network, Traffic
from marlpe.critics.graphs import plans
from marlpe.critics.network import topology_of

GRAPH = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0), (3, 0), (2, 1)])

RING = Network.ring(20)


@pytest.mark.parametrize("seed", range(5))
def test_lstd_is_exact_on_the_ring_with_a_third_of_its_messages_lost(seed):
    given, full = random_samples(np.random.default_rng(seed), 50, 20, 3)
    critic = ConsensusLSTD(RING.unreliable(message_loss=0.3, seed=seed), 3, gamma=0.9)
    critic.update(*given)
    critic.agree()
    assert_allclose(critic.weights, [transcriptions.lstd(full, 0.9, 0, 0)] * 20, rtol=1e-8)
    assert 10 < critic.traffic.rounds < 40


def test_resending_equals_agents_who_know_only_what_reached_them():
    network = Network.ring(7).unreliable(link_failure=0.02, message_loss=0.05, seed=1)
    values = np.random.default_rng(0).normal(size=(7, 2))
    result, traffic = agreed(network, values)
    plan, mix = topology_of(network).plan(1e-8, 99), network.weights.toarray()
    history, inbox = [[value] for value in values], [{} for _ in values]
    for count, arrived in enumerate(arrivals(network, "mix", 500), start=1):  # noqa: B007
        for i, j in np.argwhere(arrived | np.eye(7, dtype=bool)):
            inbox[i][j] = dict(list(enumerate(history[j]))[-2:])
        for i, own in enumerate(history):
            stage, others = len(own) - 1, np.flatnonzero(mix[i])
            if stage < len(plan) and all(stage in inbox[i].get(j, ()) for j in others):
                heard = sum(mix[i, j] * inbox[i][j][stage] for j in others)
                own.append(plans.advance(own[-1], own[max(stage - 1, 0)], heard, *plan[stage]))
        if all(len(own) > len(plan) for own in history):
            break
    assert_allclose(result, [own[-1] for own in history], atol=1e-12)
    assert traffic.rounds == count > len(plan)
    assert traffic.floats == traffic.messages * (2 * 2 + 1)


@pytest.mark.parametrize(
    "network",
    [
        Network(GRAPH),
        Network(GRAPH).unreliable(link_failure=0.3, message_loss=0.3),
        Network(nx.DiGraph([(0, 1), (1, 2), (2, 0)])).unreliable(message_loss=0.97),
        Network.changing([nx.DiGraph([(0, 1)]), nx.DiGraph([(1, 2), (2, 0)])]),
        Network.complete(25).gossip(),
        Network.complete(25).gossip().unreliable(message_loss=0.2),
        Network.ring(30).gossip(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("tol", [1e-3, 1e-10])
def test_agreement_meets_its_tolerance_in_rounds_that_ignore_the_data(network, tol):
    values = np.random.default_rng(0).normal(size=(network.n_agents, 3))
    result, traffic = agreed(network, values, tol)
    assert np.linalg.norm(result - values.mean(0)) <= tol * np.linalg.norm(values)
    assert agreed(network, 0 * values, tol)[1] == traffic


@pytest.mark.parametrize(
    ("network", "most"),
    [
        (Network.ring(20), 10),
        (Network.ring(100), 50),
        (Network.star(32), 2),
        (Network.grid(100), 19),
        (Network(nx.hypercube_graph(6)), 6),
        (Network.ring(100).unreliable(message_loss=0.05), 72),
        (Network.complete(40).gossip(), 1498),
        (Network(nx.cycle_graph(200, nx.DiGraph)), 398),
        (Network.path(3000), 2999),
        (Network.complete(9), 1),
        (Network.ring(1), 0),
        (Network.k_regular(2500), 16),
    ],
    ids=repr,
)
def test_agreement_takes_few_rounds(network, most):
    rounds, error = agree(network, allow_bias=True)
    assert rounds <= most
    assert error <= 1e-8


@pytest.mark.parametrize("seed", range(8))
def test_agreement_keeps_its_tolerance_where_rounding_is_amplified(seed):
    n = 40 + 30 * seed
    graphs = nx.random_labeled_tree(n, seed=seed), nx.barabasi_albert_graph(n, 1, seed=seed)
    for network in (
        *map(Network, graphs),
        Network(nx.lollipop_graph(n // 4, n // 2)),
        Network.geometric(n, seed=seed),
    ):
        for tol in (1e-2, 1e-8):
            assert agree(network, tol)[1] <= tol


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_take_twice_the_radius_or_the_fewest_messages(seed):
    n = 6 + 6 * seed
    directed = nx.gnm_random_graph(n, seed * n // 3, seed=seed, directed=True)
    nx.add_cycle(directed, np.random.default_rng(seed).permutation(n).tolist())
    graphs = (
        nx.connected_watts_strogatz_graph(n, 4, 0.1, seed=seed),
        nx.random_regular_graph(3, n, seed=seed),
        directed,
    )
    values = np.random.default_rng(seed).normal(size=(n, 2))
    for graph in graphs:
        most = 2 * (nx.diameter(graph) if graph.is_directed() else nx.radius(graph))
        for minimize in ("rounds", "messages"):
            result, traffic = agreed(Network(graph), values, minimize=minimize)
            assert_allclose(result, [values.mean(0)] * n, atol=1e-7)
            assert traffic.rounds <= most
        assert traffic == Traffic(traffic.rounds, 2 * (n - 1), 4 * (n - 1))


@pytest.mark.parametrize(
    "network",
    [
        Network.grid(100),
        Network.geometric(300),
        Network(nx.barabasi_albert_graph(1000, 2, seed=0)),
    ],
    ids=repr,
)
def test_losing_three_messages_in_ten_takes_at_most_45_rounds(network):
    for seed in range(5):
        rounds, error = agree(network.unreliable(message_loss=0.3, seed=seed), allow_bias=True)
        assert rounds <= 45
        assert error < 1e-14


@pytest.mark.parametrize("n_agents", [400, 2500])
def test_no_eigenvalue_is_found_where_a_plan_cannot_win(n_agents):
    with patch.object(plans, "fast_plan", side_effect=AssertionError):
        assert agree(Network.grid(n_agents))[0] == 2 * n_agents**0.5 - 1


def test_a_rough_tolerance_lets_a_plan_win_on_a_large_graph():
    network = Network.k_regular(2500)
    assert agree(network, 0.5)[0] < agree(network)[0] / 3


def test_minimize_is_checked():
    with pytest.raises(ValueError, match="minimize.*messages"):
        ConsensusLSTD(RING, 1).agree(minimize="bits")


def test_an_agreement_that_would_never_end_is_refused(monkeypatch):
    monkeypatch.setattr("marlpe.critics.messaging.agreement.choice._LIMITS", (10, 40))
    with pytest.raises(ValueError, match="over 40 rounds"):
        agreed(RING.gossip(), np.ones((20, 1)))


@pytest.mark.parametrize(("message_loss", "n_masses"), [(0, 0), (0.01, 1)])
def test_push_sum_sends_masses_only_where_they_change(message_loss, n_masses):
    network = Network.complete(30).gossip().unreliable(message_loss=message_loss)
    _, traffic = agreed(network, np.ones((30, 3)), tol=1e-3)
    assert traffic.messages == 2 * traffic.rounds
    assert traffic.floats == traffic.messages * (3 + n_masses)


TREES = [nx.random_labeled_tree(12, seed=seed) for seed in range(30)]


@pytest.mark.parametrize("width", [2, 40])
def test_push_sum_on_a_schedule_is_the_product_of_its_matrices(width):
    values = np.random.default_rng(0).normal(size=(12, width))
    result, traffic = agreed(Network.changing(TREES), values, tol=0.01)
    assert traffic.messages == 22 * traffic.rounds
    for tree in TREES[: traffic.rounds]:
        values = Network(tree).weights @ values
    assert_allclose(result, values, atol=1e-14)
    assert np.ptp(values, axis=0).max() > 1e-4


def test_an_agreement_on_a_schedule_does_not_depend_on_earlier_ones():
    used = Network.changing(TREES)
    values = np.random.default_rng(0).normal(size=(12, 2))
    for n_rounds, tol in [(0, 1e-3), (7, 1e-3), (37, 1e-3), (7, 1e-6), (30, 1e-3)]:
        used, results = pickle.loads(pickle.dumps(used)), []
        for network in (used, Network.changing(TREES)):
            critic = ConsensusTD(network, 2, initial_weights=values)
            critic.update(*(np.zeros((n_rounds, k)) for k in (2, 12, 2)))
            critic.agree(tol)
            results.append((critic.weights.tolist(), critic.traffic))
        assert results[0] == results[1]
