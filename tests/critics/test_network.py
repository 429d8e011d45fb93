import networkx as nx
import numpy as np
import pytest
from driving import agree
from numpy.testing import assert_allclose
from scipy import sparse
from transcriptions import metropolis

from marlpe.critics import ConsensusLSTD, LocalTD, Network, PrimalDualTD
from marlpe.critics.network import NAMES


def test_metropolis_weights_ignore_loops_parallel_edges_and_attributes():
    graph = nx.lollipop_graph(4, 3)
    untidy = nx.MultiGraph(graph)
    untidy.add_edges_from([(0, 0), (0, 1)], weight=7)
    for network in (Network(graph), Network(untidy)):
        assert sparse.issparse(network.weights)
        assert_allclose(network.weights.toarray(), metropolis(graph))
        assert_allclose(network.laplacian.toarray(), nx.laplacian_matrix(graph).toarray())


def test_agents_keep_the_graphs_order_but_numbers_are_sorted():
    assert Network(nx.Graph([("b", "a"), ("a", "c")])).agents == ("b", "a", "c")
    network = Network(nx.Graph([(0, 2), (2, 1)]))
    assert network.agents == (0, 1, 2)
    assert network.weights[0, 1] == 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 7, 20])
def test_every_name_gives_a_connected_doubly_stochastic_network(name, n):
    labels = [f"agent_{i}" for i in range(n)]
    network = Network.named(name, labels, seed=3)
    assert network.agents == tuple(labels)
    assert_allclose([network.weights.sum(0), network.weights.sum(1)], 1)
    assert network.spectral_gap > 0
    assert (network.weights != Network.named(name, n, seed=3).weights).nnz == 0


def test_named_graphs_have_their_shapes():
    def degrees(network):
        return network.laplacian.diagonal().tolist()

    assert degrees(Network.ring(4)) == [2, 2, 2, 2]
    assert degrees(Network.path(4)) == [1, 2, 2, 1]
    assert degrees(Network.star(4)) == [3, 1, 1, 1]
    assert degrees(Network.complete(4)) == [3, 3, 3, 3]
    assert degrees(Network.grid(6)) == [2, 3, 2, 2, 3, 2]
    assert degrees(Network.k_regular(10, 3)) == [3] * 10
    assert degrees(Network.k_regular(30, 27)) == [27] * 30
    assert sum(degrees(Network.gnm(10, 17))) == 34
    assert sum(degrees(Network.erdos_renyi(200, 0.1))) == pytest.approx(200 * 199 * 0.1, rel=0.1)
    assert degrees(Network.geometric(5, 1.5)) == [4] * 5
    assert degrees(Network.gnm(10, seed=0)) != degrees(Network.gnm(10, seed=1))


@pytest.mark.parametrize("n", [8, 32, 3000])
def test_the_spectrum_of_a_ring(n):
    smallest = 2 - 2 * np.cos(2 * np.pi / n)
    network = Network.ring(n)
    assert network.laplacian_extremes == pytest.approx((smallest, 4), rel=1e-6)
    assert network.spectral_gap == pytest.approx(smallest / 3, rel=1e-6)


def test_the_spectra_of_other_graphs():
    assert Network.star(16).laplacian_extremes == pytest.approx((1, 16))
    assert Network(nx.hypercube_graph(11)).laplacian_extremes == pytest.approx((2, 22))
    assert Network.complete(5).spectral_gap == pytest.approx(1)
    split = Network(nx.Graph([(0, 1), (2, 3)]))
    assert (split.spectral_gap, *split.laplacian_extremes) == pytest.approx((0, 0, 2))


def test_a_users_own_weights_are_kept_and_average():
    ring = 0.4 * np.eye(20) + 0.3 * (np.roll(np.eye(20), 1, 0) + np.roll(np.eye(20), -1, 0))
    for given in (ring, ring.tolist(), sparse.coo_matrix(ring), ring.astype(np.float32)):
        network = Network.from_weights(given)
        assert_allclose(network.weights.toarray(), ring, atol=1e-7)
        assert agree(network)[0] == 10
    one_way = Network.from_weights((np.eye(5) + np.roll(np.eye(5), 1, 0)) / 2)
    assert agree(one_way)[1] <= 1e-8
    assert one_way.spectral_gap == pytest.approx(1 - np.cos(np.pi / 5))
    with pytest.raises(ValueError, match="one way only"):
        PrimalDualTD(one_way, 2)


def test_a_disconnected_network_is_refused_or_averages_each_part():
    network = Network(nx.Graph([("a", "b"), ("c", "d")]))
    with pytest.raises(ValueError, match="disconnected.*'a' and 'c'.*allow_bias"):
        ConsensusLSTD(network, 1)
    critic = LocalTD(network, 1, initial_weights=[[0], [2], [4], [8]], allow_bias=True)
    critic.agree()
    assert_allclose(critic.weights[:, 0], [1, 1, 6, 6])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Network(np.eye(2)), "from_weights"),
        (lambda: Network(nx.Graph()), "at least one agent"),
        (lambda: Network.ring(0), "at least 1"),
        (lambda: Network.ring(10**9), "at most"),
        (lambda: Network.ring(["a", "a"]), "distinct"),
        (lambda: Network.named("rnig", 3), "Did you mean 'ring'"),
        (lambda: Network.k_regular(5, 3), "even degree"),
        (lambda: Network.grid(7, 2), "divide"),
        (lambda: Network.erdos_renyi(30, 0.001), "raise p"),
        (lambda: Network.from_weights(np.ones((2, 3))), r"shape \(2, 3\)"),
        (lambda: Network.from_weights(np.ones((2, 2))), "row 0 of weights sums to 2"),
        (lambda: Network.from_weights([[np.nan, 1], [0, 1]]), r"weights\[0, 0\] is nan"),
        (lambda: LocalTD(Network.from_weights([[0, 1], [1, 0]]), 1), "never settles"),
        (lambda: LocalTD(Network.from_weights([[-1, 2], [2, -1]]), 1), "never settles"),
    ],
)
def test_bad_networks_are_refused_with_the_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()
