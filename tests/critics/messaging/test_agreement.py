"""Averaging on reliable and unreliable networks: its result, and its rounds."""

import networkx as nx
import numpy as np
import pytest
import transcriptions
from driving import agree, arrivals
from numpy.testing import assert_allclose
from transcriptions import random_samples

from marlpe.critics import ConsensusLSTD, Network
from marlpe.critics.graphs import plans
from marlpe.critics.network import topology_of

GRAPH = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0), (3, 0), (2, 1)])

RING = Network.ring(20)


def agreed(network, values, tol=1e-8):
    critic = ConsensusLSTD(network, values.shape[1], initial_weights=values)
    critic.agree(tol)
    return critic.weights, critic.traffic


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
        Network.ring(60).gossip(),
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
        (Network.grid(100), 45),
        (Network.complete(9), 1),
        (Network.ring(1), 0),
        (Network.k_regular(2500), 40),
    ],
    ids=repr,
)
def test_agreement_takes_few_rounds(network, most):
    rounds, error = agree(network)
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
