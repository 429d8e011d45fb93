"""Push-sum on directed networks, and where messages are lost."""

import networkx as nx
import numpy as np
import pytest
import transcriptions
from driving import arrivals
from numpy.testing import assert_allclose, assert_array_equal
from transcriptions import Directions, random_samples

from marlpe.critics import (
    ConsensusTD,
    Network,
    PushSumTD,
    Traffic,
    load,
)
from marlpe.critics.learners.push_sum import PushSumConstants

GRAPH = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0), (3, 0), (2, 1)])


@pytest.mark.parametrize("loss", [0, 0.05])
def test_push_sum_equals_running_sums_sent_message_by_message(loss):
    network = Network(GRAPH).unreliable(message_loss=loss, seed=1)
    given, full = random_samples(np.random.default_rng(0), 60, 5, 3)
    start = np.random.default_rng(1).normal(size=(5, 3))
    arrived = arrivals(network, "push", 60)
    assert loss == 0 or (arrived != arrived.any(0)).sum() > 10

    class Published(PushSumTD):
        def _constants(self):
            return PushSumConstants(least_mass=1e-100)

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
