"""Messages that are late, and agents that sleep or crash, while they learn."""

import networkx as nx
import numpy as np
import pytest
from driving import NOT_SENT, fates
from numpy.testing import assert_allclose, assert_equal
from transcriptions import metropolis

from marlpe.critics import ConsensusTD, LocalTD, Network, NeuralTD, PushSumTD

GRAPH = nx.lollipop_graph(4, 2)
START = np.random.default_rng(0).normal(size=(6, 3))


def talk(critic, n_rounds):
    """Rounds in which nothing is learned."""
    critic.update(np.zeros((n_rounds, 3)), np.zeros((n_rounds, 6)), np.zeros((n_rounds, 3)))


def test_an_agent_compares_a_late_message_with_what_it_sent_in_that_round():
    network = Network(GRAPH).unreliable(delay=3)
    late = fates(network, 0, 20)
    assert set(late.ravel()) == {NOT_SENT, 0, 1, 2, 3}
    arrival = np.where(late == NOT_SENT, -1, late + np.arange(20)[:, None, None])
    history = [START]
    for now in range(20):
        w = history[now].copy()
        for then, i, j in np.argwhere(arrival == now):
            w[i] += metropolis(GRAPH)[i, j] / 4 * (history[then][j] - history[then][i])
        history.append(w)
    critic = ConsensusTD(network, 3, initial_weights=START)
    talk(critic, 20)
    assert_allclose(critic.weights, history[-1])


@pytest.mark.parametrize(
    "graph", [nx.complete_bipartite_graph(3, 3), nx.cycle_graph(6, nx.DiGraph)]
)
@pytest.mark.parametrize("delay", [1, 20])
@pytest.mark.parametrize("kind", [ConsensusTD, PushSumTD])
def test_late_messages_keep_the_exact_mean(kind, delay, graph):
    critic = kind(Network(graph).unreliable(delay=delay), 3, initial_weights=START)
    talk(critic, 6000)
    assert_allclose(critic.weights, [START.mean(0)] * 6, atol=1e-9)


def test_an_agreement_counts_the_pushed_shares_that_are_on_their_way():
    network = Network(GRAPH).unreliable(delay=4, message_loss=0.3)
    critic = PushSumTD(network, 3, initial_weights=START)
    talk(critic, 5)
    critic.agree()
    talk(critic, 5)
    assert_allclose(critic.weights, [START.mean(0)] * 6)


def test_an_agent_that_sleeps_has_all_its_links_down():
    critic = ConsensusTD(Network.complete(6).unreliable(asleep=0.4), 3, initial_weights=START)
    awake_by_messages = {n * (n - 1): n for n in range(1, 7)}
    n_awake = []
    for _ in range(100):
        sent = critic.traffic.messages
        talk(critic, 1)
        n_awake.append(awake_by_messages[critic.traffic.messages - sent])
    assert 3.2 < np.mean(n_awake) < 4
    assert_allclose(critic.weights.mean(0), START.mean(0))


def test_a_crash_is_silence_from_its_round_on():
    critic = ConsensusTD(Network(GRAPH).unreliable(crashes={5: 2}), 3, initial_weights=START)
    talk(critic, 1)
    assert not critic.faulty.any()
    talk(critic, 500)
    at_crash = metropolis(GRAPH) @ metropolis(GRAPH) @ START
    assert_allclose(critic.weights, [*[at_crash[:5].mean(0)] * 5, at_crash[5]])
    assert critic.faulty.tolist() == [False] * 5 + [True]
    assert critic.traffic.messages == 2 * 16 + 499 * 14


@pytest.mark.parametrize("cut", [0, 4, 6, 7])
def test_a_crashed_agent_that_would_diverge_does_not_stop_the_others(cut):
    features = np.ones((300, 6, 1))
    features[6:, 5] = 1e3
    rewards = np.tile(np.arange(6.0), (300, 1))
    network = Network(GRAPH).unreliable(crashes={5: 2})
    critic, whole = (
        LocalTD(network, 1, gamma=0, view="own", step_size=0.1, local_steps=3) for _ in range(2)
    )
    whole.update(features, rewards, features)
    for part in (slice(cut), slice(cut, None)):
        critic.update(features[part], rewards[part], features[part])
    assert_equal(critic.weights, whole.weights)
    assert_allclose(critic.weights[:5].mean(), 2)


def test_neural_critics_go_on_to_the_survivors_value_before_they_next_normalise():
    pytest.importorskip("torch")
    features = np.random.default_rng(0).normal(size=(32 * 31, 1))
    rewards = features + np.array([1, 2, 3, 6])
    network = Network.complete(4).unreliable(crashes={3: 45})
    critic = NeuralTD(network, 1, gamma=0, rollout=32)
    critic.update(features[: 32 * 16], rewards[: 32 * 16], features[: 32 * 16])
    assert not critic.faulty.any()
    critic.update(features[32 * 16 :], rewards[32 * 16 :], features[32 * 16 :])
    assert_allclose(critic.value([0])[:3], 2, atol=0.2)
