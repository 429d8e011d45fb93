import networkx as nx
import numpy as np
import pytest
from driving import NOT_SENT, fates
from numpy.testing import assert_allclose
from scipy import sparse

from marlpe.critics import ConsensusTD, Network
from marlpe.critics.graphs.links import LOST
from marlpe.critics.network import topology_of

GRAPHS = [nx.gnm_random_graph(7, 12, seed=seed) for seed in range(3)]
FAULTS = {"link_failure": 0.2, "message_loss": 0.3, "seed": 2**70}


def uniforms(seed, stream, k, width):
    return np.random.default_rng([seed, stream]).random((k + 1, width))[k]


@pytest.mark.parametrize("gossips", [False, True])
def test_a_seed_gives_the_rounds_that_stored_critics_rely_on(gossips):
    reliable = Network(GRAPHS[0]).gossip(seed=4) if gossips else Network.changing(GRAPHS, seed=4)
    rounds = topology_of(reliable.unreliable(**FAULTS)).rounds()
    links, drawn = rounds.links, rounds.draw(5, 40)
    of_all_graphs = sparse.csr_array((links.senders + 1.0, links.senders, links.starts))
    between = reliable.weights.toarray() * (1 - np.eye(7)) != 0
    pairs = np.argwhere(np.triu(between))
    for k, weights, graph, count in zip(range(5, 45), *drawn, strict=True):
        if gossips:
            (i, j), expected = pairs[int(len(pairs) * uniforms(4, 1, k, 1)[0])], np.zeros((7, 7))
            expected[i, j] = expected[j, i] = 0.5
        else:
            expected = Network(GRAPHS[int(3 * uniforms(4, 0, k, 1)[0])]).weights.toarray() * between
        for i, j in pairs[uniforms(2**70, 2, k, len(pairs)) < 0.2]:
            expected[i, j] = expected[j, i] = 0
        assert count == np.count_nonzero(expected)
        expected[between] *= uniforms(2**70, 3, k, between.sum()) >= 0.3
        found = of_all_graphs[7 * graph : 7 * graph + 7]
        found.data = weights[: found.nnz]
        assert_allclose(found.toarray(), expected + np.diag(1 - expected.sum(1)), atol=1e-15)


@pytest.mark.parametrize("first", [0, 10**15])
def test_sleep_crashes_and_delays_follow_from_numpys_generator(first):
    def table(stream, width):
        bits = np.random.PCG64([9, stream]).advance(first * int(width))
        return np.random.Generator(bits).random((30, width))

    reliable = Network.changing(GRAPHS)
    faults = {"asleep": 0.2, "message_loss": 0.3, "delay": 4, "crashes": {2: first + 20}}
    between = reliable.weights.toarray() * (1 - np.eye(7)) != 0
    expected = np.full((30, 7, 7), NOT_SENT)
    lateness = (5 * table(4, between.sum())).astype(int)
    expected[:, between] = np.where(table(3, between.sum()) < 0.3, LOST, lateness)
    is_there = table(5, 7) >= 0.2
    is_there[20:, 2] = False
    for k in range(30):
        is_linked = nx.to_numpy_array(GRAPHS[(first + k) % 3]) * np.outer(is_there[k], is_there[k])
        expected[k, is_linked == 0] = NOT_SENT
    assert np.array_equal(fates(reliable.unreliable(**faults, seed=9), first, 30), expected)


@pytest.mark.parametrize("weighting", ["mix", "push", "laplacian"])
def test_a_round_is_the_same_whatever_was_drawn_before(weighting):
    network = Network.changing(GRAPHS).unreliable(**FAULTS)
    rounds = topology_of(network).rounds(weighting)
    whole, all_fates = rounds.draw(0, 2000), fates(network, 0, 2000, weighting)
    asked = [(0, 0), *((k, 1) for k in range(900)), *((k, 7) for k in range(0, 900, 7)), (3, 1500)]
    for first, count in asked:
        for part, of_whole in zip(rounds.draw(first, count), whole, strict=True):
            assert np.array_equal(part, of_whole[first : first + count])
        assert np.array_equal(fates(network, first, count, weighting), all_fates[first:][:count])


@pytest.mark.parametrize("seed", [None, 4])
def test_a_long_schedule_mixes_with_each_graph_in_its_round(seed):
    graphs = [nx.gnm_random_graph(7, k % 6, seed=k) for k in range(40)]
    rng = np.random.default_rng(0)
    features, rewards = rng.normal(size=(601, 2)), rng.normal(size=(600, 7))
    critic = ConsensusTD(Network.changing(graphs, seed=seed), 2, gamma=0.5, step_size=0.01)
    for part in np.split(np.arange(600), [1, 2, 30]):
        critic.update(features[part], rewards[part], features[part + 1])

    matrices = [Network(graph).weights.toarray() for graph in graphs]
    chosen = [k % 40 if seed is None else int(40 * uniforms(seed, 0, k, 1)[0]) for k in range(600)]
    w = np.zeros((7, 2))
    for k, g in enumerate(chosen):
        errors = rewards[k] + w @ (0.5 * features[k + 1] - features[k])
        w = matrices[g] @ w + 0.01 * np.outer(errors, features[k])
    assert_allclose(critic.weights, w, atol=1e-12)
    assert critic.traffic.messages == sum(2 * (g % 6) for g in chosen)


def test_the_room_to_oscillate_is_the_least_of_any_graph():
    graphs = [nx.random_labeled_tree(30, seed=k) for k in range(20)]
    graphs[7] = nx.complete_bipartite_graph(15, 15)
    least = min(np.linalg.eigvalsh(Network(graph).weights.toarray())[0] for graph in graphs)
    assert topology_of(Network.changing(graphs)).room_to_oscillate(1) == pytest.approx(1 + least)
