"""Compressed messages: their arithmetic, their bits, and what they cost in accuracy."""

import struct

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from transcriptions import metropolis

from marlpe import FeatureStream
from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    LocalTD,
    Network,
    NeuralTD,
    PushSumTD,
    TrackingTD,
    Traffic,
)
from marlpe.envs import SyntheticMDP, solve


def talk(critic, n_rounds):
    """Rounds in which nothing is learned."""
    features = np.zeros((n_rounds, critic.n_features))
    critic.update(features, np.zeros((n_rounds, critic.network.n_agents)), features)


def compressed(change, bits, keep):
    """What the receiver decodes from the codes, the places and a scale of 32 bits."""
    places = np.argsort(-np.abs(change))[:keep]
    decoded = np.zeros(len(change))
    decoded[places] = change[places]
    if bits:
        first_half, _ = struct.unpack(">II", struct.pack(">d", np.abs(change).max()))
        (scale,) = struct.unpack(">d", struct.pack(">II", first_half + 1, 0))
        codes = np.floor((change[places] / scale + 1) * 2 ** (bits - 1))
        assert set(codes) <= set(range(2**bits))
        decoded[places] = scale * ((codes + 0.5) / 2 ** (bits - 1) - 1)
    return decoded


@pytest.mark.parametrize(
    ("bits", "keep", "d"),
    [
        (1, None, 7),
        (4, None, 7),
        (None, 1, 7),
        (None, 5, 7),
        (3, 2, 7),
        (None, 17, 90),
        (3, 36, 37),
    ],
)
def test_rounds_are_those_of_choco_gossip(bits, keep, d):
    graph = nx.lollipop_graph(3, 2)
    start = np.random.default_rng(0).normal(size=(5, d))
    pace = (1 - 0.5**bits if bits else 1) * (keep or d) / d
    w, estimates = start, np.zeros((5, d))
    for _ in range(12):
        estimates = estimates + [compressed(change, bits, keep) for change in w - estimates]
        w = w + pace * (metropolis(graph) @ estimates - estimates)
    critic = ConsensusTD(Network(graph).compressed(bits, keep), d, initial_weights=start)
    talk(critic, 12)
    assert_allclose(critic.weights, w, atol=1e-12)


@pytest.mark.parametrize("keep", [3, 20])
def test_of_entries_of_one_size_the_first_are_sent(keep):
    critic = ConsensusTD(
        Network.path(2).compressed(keep=keep), 40, initial_weights=[[1] * 40, [0] * 40]
    )
    talk(critic, 1)
    assert np.flatnonzero(critic.weights[1]).tolist() == list(range(keep))


@pytest.mark.parametrize("settings", [{"bits": 1}, {"keep": 1}, {"bits": 1, "keep": 1}])
@pytest.mark.parametrize("faults", [{"link_failure": 0.3}, {"asleep": 0.2}])
@pytest.mark.parametrize("kind", [ConsensusTD, PushSumTD])
def test_the_coarsest_messages_still_reach_the_exact_mean_where_links_fail(kind, faults, settings):
    start = np.random.default_rng(0).normal(size=(6, 3)) * [1e-3, 1, 1e3]
    network = Network(nx.complete_bipartite_graph(3, 3)).unreliable(**faults)
    critic = kind(network.compressed(**settings), 3, initial_weights=start)
    talk(critic, 1500)
    assert_allclose(critic.weights, [start.mean(0)] * 6, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "settings", "floats", "bits"),
    [
        (ConsensusTD, {"bits": 4}, 5, 5 * 4 + 32),
        (ConsensusTD, {"keep": 2}, 2, 2 * (64 + 3)),
        (ConsensusTD, {"keep": 9}, 5, 5 * 64),
        (TrackingTD, {"bits": 4, "keep": 2}, 4, 2 * (2 * (4 + 3) + 32)),
        (PushSumTD, {"bits": 4}, 6, 5 * 4 + 32 + 64),
    ],
)
def test_scales_places_and_masses_count_as_bits(kind, settings, floats, bits):
    critic = kind(Network.ring(4).compressed(**settings), 5)
    talk(critic, 3)
    assert critic.traffic == critic.network.traffic == Traffic(3, 24, 24 * floats, 24 * bits)


@pytest.mark.parametrize("link_failure", [0, 0.3])
@pytest.mark.parametrize("kind", [ConsensusTD, LocalTD])
def test_four_bits_cost_almost_no_accuracy(kind, link_failure):
    env = SyntheticMDP()
    batch = FeatureStream(env, features=env.features).take(10_000)
    target = solve(env, gamma=0.99).fixed_point(env.features)
    ring = Network.ring(20).unreliable(link_failure=link_failure)
    exact, small = kind(ring, 5), kind(ring.compressed(bits=4), 5)
    errors = []
    for critic in (exact, small):
        critic.update(batch)
        errors.append(np.linalg.norm(critic.weights - target, axis=1).mean())
    assert errors[1] < 1.1 * errors[0]
    assert small.traffic.bits < 0.17 * exact.traffic.bits


def test_each_link_has_its_own_estimate_where_agents_may_miss_a_message():
    critic = ConsensusTD(Network.ring(4).unreliable(asleep=0.2).compressed(bits=4), 3)
    assert critic.state_dict()["estimates"].shape == (1, 8, 3)


def test_agreements_are_not_compressed():
    start = np.random.default_rng(0).normal(size=(6, 3))
    critic = ConsensusLSTD(Network.ring(6).compressed(bits=1), 3, initial_weights=start)
    critic.agree()
    assert_allclose(critic.weights, [start.mean(0)] * 6)
    assert critic.traffic.bits == 64 * critic.traffic.floats > 0


def test_four_bits_leave_adams_divisors_whole():
    pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    features = rng.normal(size=(64 * 24, 2))
    rewards = np.sin(features) @ rng.normal(1, 0.5, size=(2, 4))
    errors = []
    for network in (Network.ring(4), Network.ring(4).compressed(bits=4)):
        critic = NeuralTD(network, 2, gamma=0, rollout=64)
        critic.update(features, rewards, features)
        critic.agree()
        errors.append(np.std(critic.value(features)[:, 0] - rewards.mean(1)))
    assert errors[1] < 1.3 * errors[0]


@pytest.mark.parametrize("keep", [None, 1])
def test_no_change_is_sent_as_none(keep):
    """Before the first reward, the least error would count as a blow-up."""
    critic = ConsensusTD(Network.ring(5).unreliable(link_failure=0.3).compressed(2, keep), 3)
    critic.update(np.ones((20, 3)), np.zeros((20, 5)), np.zeros((20, 3)))
    assert not critic.state_dict()["estimates"].any()
