"""Ratios, average reward, the gradient correction, projection, averaging and forgetting."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import transcriptions
from numpy.testing import assert_allclose
from transcriptions import Directions, random_samples

from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    ConsensusTDC,
    DivergenceError,
    Harmonic,
    LocalTD,
    Network,
    Transitions,
)

GRAPH = nx.lollipop_graph(3, 2)
NETWORK = Network(GRAPH)


@pytest.mark.parametrize(("view", "n_copies"), [("shared", None), ("own", 2)])
def test_ratios_scale_the_trace(view, n_copies):
    rng = np.random.default_rng(0)
    given, full = random_samples(rng, 50, 5, 3, view, n_copies)
    ratios = rng.choice([0, 0.5, 1.5], size=given[1].shape[:-1])
    g = Directions(full, 0.9, 0.6, ratios.reshape(50, -1))
    expected = transcriptions.consensus(GRAPH, g, list(np.zeros((5, 3))), 50, lambda k: 0.1)
    critic = ConsensusTD(
        NETWORK, 3, gamma=0.9, lam=0.6, view=view, n_copies=n_copies, step_size=0.1
    )
    critic.update(*(a[:20] for a in given), ratios=ratios[:20].tolist())
    critic.update(Transitions(*given, ratios=ratios)[20:])
    assert_allclose(critic.weights, expected, atol=1e-10)


def test_transitions_keep_their_ratios_in_a_file(tmp_path):
    given, _ = random_samples(np.random.default_rng(0), 4, 5, 3)
    Transitions(*given, ratios=np.array([0, 1, 2, 3.0]))[1:].save(tmp_path / "log")
    assert Transitions.load(tmp_path / "log").ratios.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("view", "d"), [("shared", 3), ("shared", 8), ("own", 9)])
@pytest.mark.parametrize("aux", [None, 0.07, Harmonic(2, 15)])
def test_tdc_equals_its_rule(view, d, aux):
    rng = np.random.default_rng(0)
    given, full = random_samples(rng, 50, 5, d, view)
    ratios = rng.uniform(0, 2, 50)
    aux_step = aux if callable(aux) else lambda k: aux or 0.1
    critic = ConsensusTDC(NETWORK, d, gamma=0.9, view=view, step_size=0.05, aux_step_size=aux)
    critic.update(*given, ratios=ratios)
    expected = transcriptions.tdc(GRAPH, full, ratios, 0.9, lambda k: 0.05, aux_step)
    assert_allclose(critic.weights, expected, atol=1e-10)
    assert critic.traffic.floats == critic.traffic.messages * 2 * d


def baird(n_steps):
    """Seven states. The target policy always goes to the last; the behaviour goes anywhere."""
    table = np.column_stack([2 * np.eye(7), np.ones(7)])
    table[6, 6:] = 1, 2
    states = np.random.default_rng(0).integers(7, size=n_steps + 1)
    rewards, flags = np.zeros((n_steps, 5)), np.zeros(n_steps, bool)
    ratios = 7.0 * (states[1:] == 6)
    batch = Transitions(table[states[:-1]], rewards, table[states[1:]], flags, flags, ratios=ratios)
    return table, batch, {"initial_weights": [1, 1, 1, 1, 1, 1, 10, 1]}


@pytest.mark.parametrize("steps", [{}, {"step_size": 0.005, "aux_step_size": 0.05}])
def test_on_bairds_counterexample_td_diverges_and_tdc_converges(steps):
    table, batch, start = baird(500_000)
    with pytest.raises(DivergenceError, match="use ConsensusTDC"):
        ConsensusTD(NETWORK, 8, step_size=steps.get("step_size"), **start).update(batch)

    # At 0.99 the last error, a constant, all but satisfies the Bellman equation, and fades slowly.
    critic = ConsensusTDC(NETWORK, 8, gamma=0.99, **steps, **start)
    critic.update(batch)
    values = critic.value(table)
    assert np.abs(0.99 * values[6] - values).max() < 0.03  # from 8.9
    critic = ConsensusTDC(NETWORK, 8, gamma=0.8, **steps, **start)
    critic.update(batch)
    assert np.abs(critic.value(table)).max() < 1e-3  # from 12


@pytest.mark.parametrize("d", [3, 8])
def test_average_reward_equals_its_rule(d):
    given, _ = random_samples(np.random.default_rng(0), 50, 5, d)
    critic = LocalTD(NETWORK, d, average_reward=True, step_size=0.1, local_steps=1)
    critic.update(*given[:3])
    weights, rates = transcriptions.average_reward(GRAPH, *given[:3], 0.1)
    assert_allclose(critic.weights, weights, atol=1e-10)
    assert_allclose(critic.reward_rate, rates, atol=1e-10)
    assert critic.traffic.floats == critic.traffic.messages * (d + 1)


@pytest.mark.parametrize("size", [1e-3, 1e3])
def test_the_automatic_step_learns_the_rate_alike_on_features_of_any_size(size):
    critic = ConsensusTD(Network.path(1), 1, average_reward=True)
    critic.update(np.full((10, 1), size), np.ones((10, 1)), np.full((10, 1), size))
    assert_allclose(critic.reward_rate, 1 - 0.9**10)


def test_lstd_finds_the_mean_reward_exactly():
    given, _ = random_samples(np.random.default_rng(0), 40, 5, 3, n_copies=2)
    critic = ConsensusLSTD(NETWORK, 3, average_reward=True, n_copies=2, ridge=1.0)
    critic.update(*given[:3])
    critic.agree(1e-12)
    assert_allclose(critic.reward_rate, given[1].mean())


def test_projection_follows_every_step_and_spares_the_rate():
    given, full = random_samples(np.random.default_rng(0), 50, 5, 9)
    g, w, mix = Directions(full, 0.9, 0), np.zeros((5, 9)), transcriptions.metropolis(GRAPH)
    for t in range(50):
        w = mix @ w + 0.1 * np.array([g(t, i, w[i]) for i in range(5)])
        w /= np.maximum(np.linalg.norm(w, axis=1, keepdims=True) / 1.5, 1)
    critic = ConsensusTD(NETWORK, 9, gamma=0.9, step_size=0.1, radius=1.5)
    critic.update(*given)
    assert_allclose(critic.weights, w, atol=1e-10)
    assert np.linalg.norm(w, axis=1).max() == pytest.approx(1.5)

    critic = ConsensusTD(NETWORK, 1, average_reward=True, radius=0.1)
    critic.update(np.ones((500, 1)), np.full((500, 5), 7), np.ones((500, 1)))
    assert_allclose(critic.reward_rate, 7)


@pytest.mark.parametrize("start", [0, 17])
def test_the_averaged_iterate_is_the_mean_of_the_iterates(start):
    given, _ = random_samples(np.random.default_rng(0), 40, 5, 3)
    last = LocalTD(NETWORK, 3, step_size=0.1, local_steps=3)
    averaged, iterates = replace(last, average_from=start), []
    for sample in zip(*given, strict=True):
        last.update(*sample)
        averaged.update(*sample)
        iterates.append(last.weights)
        assert_allclose(averaged.weights, np.mean(iterates[start:] or iterates[-1:], axis=0))
    mean = averaged.weights.mean(0)
    averaged.agree(1e-12)
    assert_allclose(averaged.weights, [mean] * 5)


@pytest.mark.parametrize(("view", "n_copies"), [("shared", None), ("own", 2)])
def test_forgetting_weighs_samples_by_their_age(view, n_copies):
    given, full = random_samples(np.random.default_rng(0), 60, 5, 3, view, n_copies)
    settings = {"gamma": 0.9, "lam": 0.5, "ridge": 0.1, "forget": 0.95}
    critic = ConsensusLSTD(NETWORK, 3, view=view, n_copies=n_copies, **settings)
    critic.update(*(a[:25] for a in given))
    critic.agree()
    critic.update(*(a[25:] for a in given))
    critic.agree(1e-12)
    assert_allclose(critic.weights, [transcriptions.lstd(full, **settings)] * 5, atol=1e-10)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (ConsensusTDC, {"average_reward": True}, "discounted or episodic values only"),
        (ConsensusTDC, {"aux_step_size": 0.1}, "needs a step_size"),
        (ConsensusTDC, {"step_size": 0.1, "aux_step_size": -1}, "aux_step_size must be"),
        (ConsensusTD, {"average_reward": True, "gamma": 0.99}, "leave gamma out"),
        (ConsensusTD, {"average_reward": True, "lam": 1}, "lam must be below 1"),
        (ConsensusTD, {"average_reward": "yes"}, "True or False"),
        (ConsensusTD, {"radius": 0}, "radius must be"),
        (ConsensusTD, {"average_from": -1}, "average_from must be"),
        (ConsensusLSTD, {"forget": 0.01}, "pass 0.99"),
        (ConsensusLSTD, {"forget": 1.5}, "forget must be"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(make, settings, message):
    with pytest.raises(ValueError, match=message):
        make(NETWORK, 3, **settings)


@pytest.mark.parametrize("make", [ConsensusTD, ConsensusLSTD])
@pytest.mark.parametrize(
    ("settings", "ratios", "message"),
    [
        ({}, [1, np.nan], r"ratios\[1\] is nan"),
        ({}, [1, -0.7], "at least 0"),
        ({}, np.ones((2, 5)), "product of the agents' own"),
        ({"average_reward": True}, [1, 1], "cannot be used with average_reward"),
    ],
)
def test_bad_ratios_are_refused_with_the_cause(make, settings, ratios, message):
    given, _ = random_samples(np.random.default_rng(0), 2, 5, 3)
    with pytest.raises(ValueError, match=message):
        make(NETWORK, 3, **settings).update(*given, ratios=ratios)


def test_traces_that_overflow_are_refused_by_lstd():
    given, _ = random_samples(np.random.default_rng(0), 50, 5, 3)
    critic = ConsensusLSTD(NETWORK, 3, lam=1)
    with pytest.raises(DivergenceError, match="lower lam"):
        critic.update(*given[:3], ratios=np.full(50, 1e20))
    assert not critic.state_dict()["matrix"].any()
