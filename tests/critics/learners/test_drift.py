"""Without noise, only the corrected schemes bring every agent to the fixed point."""

from functools import partial

import networkx as nx
import numpy as np
import pytest

from marlpe.critics import ConsensusTD, CorrectedLocalTD, LocalTD, Network, TrackingTD

NETWORKS = {
    "ring": Network.ring(20),
    "grid": Network.grid(20),
    "bipartite": Network(nx.complete_bipartite_graph(10, 10)),
    "star": Network.star(20),
    "failing": Network.grid(20).unreliable(link_failure=0.3),
    "changing": Network.changing([nx.star_graph(19), nx.cycle_graph(20)]),
}


def worst_error(make, network, next_features):
    """Each time step holds every state as a copy, with its expected next features."""
    rng = np.random.default_rng(0)
    features, rewards = np.eye(len(next_features)), rng.uniform(0, 4, (len(next_features), 20))
    target = np.linalg.solve(features - 0.9 * next_features, rewards.mean(1))
    critic = make(network, len(features), gamma=0.9, n_copies=len(features), step_size=0.1)
    critic.update(*(np.tile(a, (50_000, 1, 1)) for a in (features, rewards, next_features)))
    return np.abs(critic.weights - target).max()


CHAIN = np.array([[0.1, 0.6, 0.3], [0.3, 0.1, 0.6], [0.6, 0.3, 0.1]])


@pytest.mark.parametrize("name", NETWORKS)
def test_tracking_is_exact(name):
    assert worst_error(TrackingTD, NETWORKS[name], CHAIN) < 1e-8


@pytest.mark.parametrize("name", ["ring", "grid", "bipartite", "star"])
def test_corrected_local_td_is_exact(name):
    assert worst_error(CorrectedLocalTD, NETWORKS[name], CHAIN) < 1e-8


@pytest.mark.parametrize("name", ["ring", "grid", "bipartite"])
@pytest.mark.parametrize("make", [TrackingTD, partial(CorrectedLocalTD, local_steps=10)])
def test_both_are_stable_at_the_steepest_curvature_of_unit_features(make, name):
    assert worst_error(make, NETWORKS[name], np.array([[-1.0]])) < 1e-8


@pytest.mark.parametrize("make", [ConsensusTD, LocalTD])
def test_consensus_and_local_td_leave_unlike_agents_apart(make):
    assert worst_error(make, NETWORKS["ring"], CHAIN) > 0.1


def test_tracking_keeps_the_published_weights_on_a_ring():
    published = partial(TrackingTD, laziness=0)
    assert TrackingTD(Network.ring(20), 1)._constants().laziness == pytest.approx(0, abs=1e-12)
    with pytest.raises(ArithmeticError, match="blew up"):
        worst_error(published, NETWORKS["bipartite"], CHAIN)
