"""Each learner against an independent statement of its rule."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
import transcriptions
from numpy.testing import assert_allclose
from transcriptions import Directions, random_samples

from marlpe.critics import (
    BatchTD,
    ConsensusLSTD,
    ConsensusTD,
    CorrectedLocalTD,
    Harmonic,
    InverseSqrt,
    LocalTD,
    Network,
    PrimalDualTD,
    TrackingTD,
)

GRAPH = nx.Graph([(0, 1), (1, 2), (2, 3), (3, 1), (3, 4), (4, 5), (1, 6), (3, 6)])
LEARNERS = [
    (ConsensusTD, transcriptions.consensus, {}),
    (LocalTD, transcriptions.local, {"local_steps": 1}),
    (LocalTD, transcriptions.local, {"local_steps": 7}),
    (BatchTD, transcriptions.batch, {"batch_size": 7}),
    (PrimalDualTD, transcriptions.primal_dual, {"eta": 0.6}),
    (TrackingTD, transcriptions.tracking, {"laziness": 0}),
    (TrackingTD, transcriptions.tracking, {"laziness": 0.3}),
    (CorrectedLocalTD, transcriptions.corrected, {"local_steps": 7}),
]
STEPS = [
    (0.1, lambda k: 0.1),
    (Harmonic(2, 15), lambda k: 2 / (k + 15)),
    (InverseSqrt(0.2), lambda k: 0.2 / (k + 1) ** 0.5),
    (lambda k: 0.1 * 0.99**k, lambda k: 0.1 * 0.99**k),
]
# The compiled loop takes eight features at a time.
SHAPES = [("shared", 5), ("shared", 9), ("own", 3)]


@pytest.mark.parametrize(("learner", "rule", "options"), LEARNERS)
@pytest.mark.parametrize(("view", "d"), SHAPES)
@pytest.mark.parametrize(("n_copies", "lam"), [(None, 0), (None, 0.7), (3, 0.7)])
def test_td_learners_equal_their_rules(learner, rule, options, view, d, n_copies, lam):
    rng = np.random.default_rng(0)
    given, full = random_samples(rng, 60, 7, d, view, n_copies)
    start = rng.normal(size=(7, d))
    for step_size, step in STEPS:
        expected = rule(GRAPH, Directions(full, 0.9, lam), list(start), 60, step, **options)
        assert np.ptp(expected, axis=0).min() > 1e-3  # so that broken mixing would show
        make = partial(
            learner,
            Network(GRAPH),
            d,
            gamma=0.9,
            view=view,
            n_copies=n_copies,
            lam=lam,
            step_size=step_size,
            initial_weights=start,
            **options,
        )
        in_a_block, one_by_one = make(), make()
        in_a_block.update(*given)
        for sample in zip(*given, strict=True):
            one_by_one.update(*sample)
        assert_allclose(in_a_block.weights, expected, rtol=0, atol=1e-10)
        np.testing.assert_array_equal(one_by_one.weights, in_a_block.weights)


@pytest.mark.parametrize(("view", "d"), SHAPES)
@pytest.mark.parametrize(("n_copies", "lam", "ridge"), [(None, 0, 0), (3, 0.7, 0.1)])
def test_lstd_gives_every_agent_the_centralized_answer(view, d, n_copies, lam, ridge):
    given, full = random_samples(np.random.default_rng(1), 80, 7, d, view, n_copies)
    critic = ConsensusLSTD(
        Network(GRAPH), d, gamma=0.9, view=view, n_copies=n_copies, lam=lam, ridge=ridge
    )
    critic.update(*given)
    assert critic.traffic.rounds == 0
    critic.agree(tol=1e-12)
    assert_allclose(critic.weights, [transcriptions.lstd(full, 0.9, lam, ridge)] * 7, atol=1e-10)
    assert critic.traffic.floats == critic.traffic.messages * (d * d + d if view == "own" else d)


def test_lstd_carries_traces_across_its_chunks():
    given, full = random_samples(np.random.default_rng(1), 3000, 2, 100)
    critic = ConsensusLSTD(Network.path(2), 100, gamma=0.9, lam=0.9)
    critic.update(*given)
    critic.agree()
    assert_allclose(critic.weights[0], transcriptions.lstd(full, 0.9, 0.9, 0), atol=1e-9)


def test_lstd_takes_the_shortest_weights_of_dependent_features_of_any_size():
    (phi, rewards, next_phi, *_), _ = random_samples(np.random.default_rng(2), 500, 3, 3)

    def fit(mixing):
        critic = ConsensusLSTD(Network.path(3), mixing.shape[1], gamma=0.9)
        critic.update(
            (phi @ mixing).astype(np.float32), rewards, (next_phi @ mixing).astype(np.float32)
        )
        critic.agree()
        return critic.weights[0]

    plain, sizes = fit(np.eye(3)), np.array([1e-4, 1, 1e4])
    assert_allclose(fit(np.diag(sizes)) * sizes, plain, rtol=1e-5)
    dependent = np.random.default_rng(3).normal(size=(3, 8)) * [1, 1, 1, 1, 1, 1, 1, 0]
    assert_allclose(fit(dependent), np.linalg.pinv(dependent) @ plain, atol=1e-5)


def test_lstd_answers_only_after_agreement_and_does_not_repeat_it():
    given, _ = random_samples(np.random.default_rng(0), 20, 7, 2)
    critic = ConsensusLSTD(Network(GRAPH), 2)
    assert not critic.weights.any()
    critic.update(*given)
    for read in (lambda: critic.weights, lambda: critic.value([1, 0])):
        with pytest.raises(ValueError, match=r"call agree\(\)"):
            read()
    critic.agree()
    traffic = critic.traffic
    critic.agree()
    assert critic.traffic == traffic


@pytest.mark.parametrize(
    "learner",
    [
        ConsensusTD,
        PrimalDualTD,
        partial(LocalTD, local_steps=9),
        partial(LocalTD, local_steps=None),
    ],
)
def test_one_agreement_gives_centralized_td(learner):
    (phi, rewards, next_phi, *_), _ = random_samples(np.random.default_rng(4), 300, 7, 4)
    w = np.zeros(4)
    for t in range(300):
        w += 0.1 * (rewards[t].mean() + 0.9 * next_phi[t] @ w - phi[t] @ w) * phi[t]
    critic = learner(Network(GRAPH), 4, gamma=0.9, step_size=0.1)
    critic.update(phi, rewards, next_phi)
    critic.agree(tol=1e-12)
    assert_allclose(critic.weights, [w] * 7, rtol=0, atol=1e-10)


@pytest.mark.parametrize("learner", [ConsensusTD, LocalTD, BatchTD, PrimalDualTD, ConsensusLSTD])
@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
def test_defaults_find_the_team_value_at_any_feature_size(learner, size):
    critic = learner(Network.path(3), 1, gamma=0.5)
    features = np.full((2000, 1), size)
    critic.update(features, np.tile([0, 0, 3], (2000, 1)), features)
    critic.agree()
    assert_allclose(critic.value([size]), [2, 2, 2], rtol=1e-6)


def test_the_automatic_step_is_a_tenth_over_the_largest_feature_so_far():
    given, full = random_samples(np.random.default_rng(5), 40, 7, 3)
    largest = np.maximum.accumulate(
        np.maximum((given[0] ** 2).sum(1), (given[2] ** 2).sum(1) * ~given[3])
    )
    expected = transcriptions.consensus(
        GRAPH, Directions(full, 0.9, 0), list(np.zeros((7, 3))), 40, lambda k: 0.1 / largest[k]
    )
    critic = ConsensusTD(Network(GRAPH), 3, gamma=0.9)
    critic.update(*given)
    assert_allclose(critic.weights, expected, atol=1e-12)


def bumps(x, centres, width):
    return np.exp(-((x[:, None] - centres) ** 2) / (2 * width**2))


@pytest.mark.parametrize(("reach", "width"), [(2, 0.1), (3, 0.15)])
def test_lstd_with_features_that_are_all_but_zero(reach, width):
    x = np.random.default_rng(0).random(5001)
    features, rewards = bumps(x, np.linspace(0, reach, 21), width), np.sin(3 * x[:-1, None])
    critic = ConsensusLSTD(Network.ring(1), 21, gamma=0.9)
    critic.update(features[:-1], rewards, features[1:])
    critic.agree()
    assert_allclose(critic.value(features[:-1]), rewards + 9 * rewards.mean(), atol=0.5)


@pytest.mark.parametrize("learner", [ConsensusTD, LocalTD, BatchTD, PrimalDualTD])
@pytest.mark.parametrize("approach", [[0], [0] * 50, np.linspace(0, 0.35, 100)], ids=len)
def test_the_automatic_step_survives_a_start_where_features_are_tiny(learner, approach):
    x = np.append(approach, np.random.default_rng(0).uniform(0.45, 0.55, 5000))
    features = bumps(x, np.array([0.4, 0.5, 0.6]), 0.07)
    critic = learner(Network.ring(4), 3, gamma=0.9)
    critic.update(features[:-1], np.ones((len(x) - 1, 4)), features[1:])
    assert_allclose(critic.value(features[-100:]), 10, rtol=0.1)


def test_the_automatic_step_allows_for_weights_that_almost_oscillate():
    critic = ConsensusTD(Network(nx.complete_bipartite_graph(100, 100)), 1, gamma=0)
    critic.update(np.ones((3000, 1)), np.tile(np.arange(200) < 100, (3000, 1)), np.ones((3000, 1)))
    critic.agree()
    assert_allclose(critic.weights, 0.5, atol=1e-3)


def test_the_default_eta_is_half_the_stability_limit():
    given, full = random_samples(np.random.default_rng(6), 40, 7, 3)
    eta = 0.5 / (0.2 * nx.laplacian_spectrum(GRAPH)[-1])
    expected = transcriptions.primal_dual(
        GRAPH, Directions(full, 0.9, 0), list(np.zeros((7, 3))), 40, lambda k: 2 / (k + 10), eta
    )
    critic = PrimalDualTD(Network(GRAPH), 3, gamma=0.9, step_size=Harmonic(2, 10))
    critic.update(*given)
    assert_allclose(critic.weights, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("learner", "rounds", "vectors"),
    [
        (ConsensusTD, 50, 1),
        (partial(LocalTD, local_steps=7), 7, 1),
        (partial(LocalTD, local_steps=None), 0, 1),
        (partial(BatchTD, batch_size=20), 2, 1),
        (PrimalDualTD, 50, 2),
    ],
)
def test_traffic_counts_each_round_and_vector(learner, rounds, vectors):
    given, _ = random_samples(np.random.default_rng(0), 50, 7, 3)
    network = Network(GRAPH)
    for critic in (learner(network, 3), learner(network, 3)):
        critic.update(*given)
        traffic = critic.traffic
        assert (traffic.rounds, traffic.messages, traffic.floats) == (
            rounds,
            16 * rounds,
            48 * rounds * vectors,
        )
    assert network.traffic.floats == 2 * traffic.floats


def test_weights_that_are_not_doubly_stochastic_favour_the_hub():
    links = nx.to_numpy_array(nx.star_graph(3)) + np.eye(4)
    network = Network.from_weights(links / links.sum(1, keepdims=True))
    critic = ConsensusTD(network, 1, initial_weights=[[1], [0], [0], [0]], allow_bias=True)
    critic.update(np.zeros((99, 1)), np.zeros((99, 4)), np.zeros((99, 1)))
    assert_allclose(critic.weights, 4 / 10, rtol=1e-7)  # by degree, not 1 / 4
