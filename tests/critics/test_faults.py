"""Networks that are directed, that change, and that fail."""

import networkx as nx
import numpy as np
import pytest
import transcriptions
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from transcriptions import Directions, random_samples

from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    LocalTD,
    Network,
    PushSumTD,
    Traffic,
    load,
)
from marlpe.critics.graphs import plans
from marlpe.critics.learners.push_sum import Constants
from marlpe.critics.network import topology_of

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


def arrivals(network, weighting, count):
    """Whether each message of each round arrives, as (round, hearer, sender)."""
    topology = topology_of(network)
    links, rows = topology.links, topology.rounds(weighting).draw(0, count).weights != 0
    return np.array([sparse.csr_array((r, links.senders, links.starts)).toarray() for r in rows])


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


@pytest.mark.parametrize("loss", [0, 0.05])
def test_push_sum_equals_running_sums_sent_message_by_message(loss):
    network = Network(GRAPH).unreliable(message_loss=loss, seed=1)
    given, full = random_samples(np.random.default_rng(0), 60, 5, 3)
    start = np.random.default_rng(1).normal(size=(5, 3))
    arrived = arrivals(network, "push", 60)
    assert loss == 0 or (arrived != arrived.any(0)).sum() > 10

    class Published(PushSumTD):
        def _constants(self):
            return Constants(least_mass=1e-100)

    critic = Published(network, 3, gamma=0.9, step_size=0.05, initial_weights=start)
    critic.update(*given)
    expected = transcriptions.push_sum(
        GRAPH,
        Directions(full, 0.9, 0),
        list(start),
        60,
        lambda k: 0.05,
        lambda t, sender, hearer: not loss or arrived[t, hearer, sender],
    )
    assert_allclose(critic.weights, expected, atol=1e-10)
    assert critic.traffic == Traffic(60, 60 * 8, 60 * 8 * 4)


@pytest.mark.parametrize("loss", [0, 0.3])
def test_push_sum_is_right_where_gossip_favours_some_agents(loss):
    samples = np.ones((20_000, 1)), np.tile([10, 0, 0, 0, 0], (20_000, 1)), np.ones((20_000, 1))
    network = Network(GRAPH).unreliable(message_loss=loss)
    settings = {"gamma": 0.5, "step_size": 0.001}
    push, gossip = (
        PushSumTD(network, 1, **settings),
        ConsensusTD(network, 1, **settings, allow_bias=True),
    )
    for critic in (push, gossip):
        critic.update(*samples)
    assert_allclose(push.weights, 4, rtol=0.02)
    assert np.abs(gossip.weights / 4 - 1).min() > 0.1


@pytest.mark.parametrize("average_from", [None, 5])
def test_push_sum_agrees_on_all_that_was_learned_even_what_is_pending(average_from):
    network = Network(GRAPH).unreliable(message_loss=0.5)
    start = np.arange(5.0)[:, None]
    critic = PushSumTD(network, 1, step_size=0.1, initial_weights=start, average_from=average_from)
    nothing = np.zeros((3, 1)), np.zeros((3, 5)), np.zeros((3, 1))
    critic.update(*nothing)
    assert critic.state_dict()["pending"].any()
    critic.agree(1e-12)
    assert np.ptp(critic.weights) < 1e-10
    critic.update(*nothing)
    assert_allclose(critic.weights, 2, atol=1e-10)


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
    network = Network(nx.lollipop_graph(4, 3)).unreliable(link_failure=0.2, message_loss=0.4)
    values = np.random.default_rng(0).normal(size=(7, 2))
    result, traffic = agreed(network, values)
    plan, mix = topology_of(network).plan(1e-8), network.weights.toarray()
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
    assert traffic.rounds == count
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


def test_a_saved_critic_meets_the_same_faults(tmp_path):
    network = Network.changing([GRAPH, GRAPH.reverse()], seed=3).unreliable(
        message_loss=0.4, seed=4
    )
    given, _ = random_samples(np.random.default_rng(0), 40, 5, 3)
    critic = PushSumTD(network, 3)
    critic.update(*given)
    critic.save(tmp_path / "critic")
    loaded = load(tmp_path / "critic")
    assert repr(loaded.network) == "Network(5 agents, 2 graphs at random, message_loss=0.4)"
    for each in (critic, loaded):
        each.update(*given)
    assert_array_equal(loaded.weights, critic.weights)
    with pytest.raises(ValueError, match="messages on their way"):
        PushSumTD(Network(GRAPH), 3).load_state_dict(critic.state_dict())


def test_a_blow_up_late_in_a_long_call_changes_nothing():
    features = np.vstack([np.ones((5000, 1)), np.full((50, 1), 1e3)])
    critic = ConsensusTD(RING.unreliable(link_failure=0.1), 1, step_size=0.1)
    with pytest.raises(ArithmeticError, match="time step 500"):
        critic.update(features, np.ones((5050, 20)), 0 * features)
    assert not critic.weights.any()
    assert critic.traffic == Traffic()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RING.unreliable(message_loss=30), "from 0 to 0.99, got 30"),
        (lambda: RING.unreliable(link_failure=1), "from 0 to 0.99"),
        (lambda: RING.unreliable(link_failure=0.1).unreliable(message_loss=0.1), "in one call"),
        (lambda: RING.unreliable(link_failure=0.1).gossip(), "fixed, reliable"),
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
def test_bad_networks(make, message):
    with pytest.raises(ValueError, match=message):
        make()
