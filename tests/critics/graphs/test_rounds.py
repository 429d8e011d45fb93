import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from marlpe.critics import Network
from marlpe.critics.network import topology_of

GRAPHS = [nx.gnm_random_graph(7, 12, seed=seed) for seed in range(3)]
FAULTS = {"link_failure": 0.2, "message_loss": 0.3, "seed": 2**70}


def uniforms(seed, stream, k, width):
    return np.random.default_rng([seed, stream]).random((k + 1, width))[k]


@pytest.mark.parametrize("gossips", [False, True])
def test_a_seed_gives_the_rounds_that_stored_critics_rely_on(gossips):
    reliable = Network(GRAPHS[0]).gossip(seed=4) if gossips else Network.changing(GRAPHS, seed=4)
    topology = topology_of(reliable.unreliable(**FAULTS))
    links, drawn = topology.links, topology.rounds().draw(5, 40)
    between = reliable.weights.toarray() * (1 - np.eye(7)) != 0
    pairs = np.argwhere(np.triu(between))
    for k, weights, count in zip(range(5, 45), drawn.weights, drawn.n_messages, strict=True):
        if gossips:
            (i, j), expected = pairs[int(len(pairs) * uniforms(4, 1, k, 1)[0])], np.zeros((7, 7))
            expected[i, j] = expected[j, i] = 0.5
        else:
            expected = Network(GRAPHS[int(3 * uniforms(4, 0, k, 1)[0])]).weights.toarray() * between
        for i, j in pairs[uniforms(2**70, 2, k, len(pairs)) < 0.2]:
            expected[i, j] = expected[j, i] = 0
        assert count == np.count_nonzero(expected)
        expected[between] *= uniforms(2**70, 3, k, between.sum()) >= 0.3
        found = sparse.csr_array((weights, links.senders, links.starts)).toarray()
        assert_allclose(found, expected + np.diag(1 - expected.sum(1)), atol=1e-15)


@pytest.mark.parametrize("weighting", ["mix", "push", "laplacian"])
@pytest.mark.parametrize("marks_losses", [False, True])
def test_a_round_is_the_same_whatever_was_drawn_before(weighting, marks_losses):
    topology = topology_of(Network.changing(GRAPHS).unreliable(**FAULTS))
    rounds = topology.rounds(weighting, marks_losses)
    whole = rounds.draw(0, 2000)
    asked = [(0, 0), *((k, 1) for k in range(900)), *((k, 7) for k in range(0, 900, 7)), (3, 1500)]
    for first, count in asked:
        for part, of_whole in zip(rounds.draw(first, count), whole, strict=True):
            assert np.array_equal(part, of_whole[first : first + count])
