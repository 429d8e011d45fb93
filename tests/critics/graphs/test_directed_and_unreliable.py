"""Networks that are directed, that change, and that fail."""

import networkx as nx
import numpy as np
import pytest
import transcriptions
from numpy.testing import assert_allclose, assert_array_equal

from marlpe.critics import (
    LocalTD,
    Network,
    PushSumTD,
    Traffic,
)

GRAPH = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0), (3, 0), (2, 1)])

RING = Network.ring(20)


def matrices(network, count):
    """Each round's W, as a critic that learns nothing reveals it."""
    n, found = network.n_agents, []
    critic = LocalTD(network, n, local_steps=1, step_size=1, allow_bias=True)
    for _ in range(count):
        critic.load_state_dict(critic.state_dict() | {"weights": np.eye(n)})
        critic.update(np.zeros(n), np.zeros(n), np.zeros(n))
        found.append(critic.weights)
    return np.array(found), critic.traffic


def test_directed_graphs_get_weights_from_their_degrees():
    shares = Network(GRAPH).weights.toarray()
    assert_allclose(shares[:, 2], [1 / 4, 1 / 4, 1 / 4, 1 / 4, 0])
    assert_allclose(shares.sum(0), 1)
    one_way = Network(nx.cycle_graph(3, nx.DiGraph)).weights.toarray()
    assert_allclose(one_way, (np.eye(3) + np.roll(np.eye(3), 1, axis=0)) / 2)
    both_ways = Network(nx.path_graph(4).to_directed()).weights.toarray()
    assert_allclose(both_ways, transcriptions.metropolis(nx.path_graph(4)))
    assert_array_equal(Network.from_weights(shares).weights.toarray(), shares)


def test_failed_links_are_left_out_both_ways():
    found, traffic = matrices(Network.ring(5).unreliable(link_failure=0.3), 1000)
    assert_allclose(found, found.transpose(0, 2, 1))
    assert_allclose(found.sum(2), 1)
    assert set(found[:, 0, 1]) == {0, 1 / 3}
    assert np.mean(found[:, 0, 1] == 0) == pytest.approx(0.3, abs=0.04)
    messages = np.count_nonzero(found) - 5 * 1000
    assert traffic == Traffic(1000, messages, 5 * messages)


def test_lost_messages_are_independent_and_counted_as_sent():
    found, traffic = matrices(Network.ring(5).unreliable(message_loss=0.3), 1000)
    there, back = found[:, 0, 1] == 0, found[:, 1, 0] == 0
    assert_allclose([there.mean(), back.mean(), (there & back).mean()], [0.3, 0.3, 0.09], atol=0.04)
    assert_allclose(found.sum(2), 1)
    assert traffic.messages == 10 * 1000


def test_one_random_pair_gossips_in_each_round():
    found, traffic = matrices(Network.star(4).gossip(), 600)
    partners = found[:, 0, 1:].argmax(1) + 1
    for matrix, partner in zip(found, partners, strict=True):
        expected = np.eye(4)
        expected[np.ix_([0, partner], [0, partner])] = 0.5
        assert_array_equal(matrix, expected)
    assert_allclose(np.bincount(partners)[1:], 200, atol=40)
    assert traffic == Traffic(600, 1200, 4800)


def test_graphs_take_turns_or_are_drawn_and_are_matched_by_label():
    graphs = [nx.Graph([("a", "b")]), nx.Graph([("c", "b"), ("c", "a")])]
    found, traffic = matrices(Network.changing(graphs), 5)
    pair = [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]
    star = np.array([[2, 0, 1], [0, 2, 1], [1, 1, 1]]) / 3
    assert_allclose(found, [pair, star, pair, star, pair])
    assert traffic.messages == 3 * 2 + 2 * 4
    is_pair = matrices(Network.changing(graphs, seed=0), 400)[0][:, 2, 2] == 1
    assert_allclose([is_pair.mean(), np.mean(is_pair[1:] == is_pair[:-1])], 0.5, atol=0.08)


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: Network.ring(5).gossip(seed=seed),
        lambda seed: Network.ring(5).unreliable(link_failure=0.5, seed=seed),
        lambda seed: Network.ring(5).unreliable(message_loss=0.5, seed=seed),
        lambda seed: Network.changing([nx.path_graph(5), nx.star_graph(4)], seed=seed),
    ],
)
def test_the_seed_decides_the_rounds(make):
    first, again, other = (matrices(make(seed), 20)[0] for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RING.unreliable(message_loss=30), "from 0 to 0.99, got 30"),
        (lambda: RING.unreliable(link_failure=1), "from 0 to 0.99"),
        (lambda: RING.unreliable(link_failure=0.1).unreliable(message_loss=0.1), "in one call"),
        (lambda: RING.gossip().gossip(), "from a fixed one"),
        (lambda: RING.gossip(seed=-1), "seed must be"),
        (lambda: Network(GRAPH).gossip(), "both ways"),
        (lambda: Network.changing(GRAPH), "list of graphs"),
        (lambda: Network.changing([]), "list of graphs"),
        (lambda: Network.changing([RING, RING.gossip()]), "graph 1 of a changing network"),
        (lambda: Network.from_weights([[0, 1], [1, 0]]).unreliable(), "some on each agent itself"),
        (lambda: PushSumTD(Network(nx.DiGraph([(0, 1)])), 1), "cannot both reach"),
        (lambda: LocalTD(Network.changing([nx.Graph([(0, 1)]), nx.Graph([(2, 3)])]), 1), "2 parts"),
        (
            lambda: LocalTD(Network(nx.cycle_graph(3, nx.DiGraph)).unreliable(link_failure=0.1), 1),
            "one direction",
        ),
    ],
)
def test_bad_networks_are_refused_with_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
