"""The compiled loop cuts agents, features and time into pieces. No cut may show in the results."""

import gc
import weakref

import networkx as nx
import numpy as np
import pytest
import transcriptions
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from transcriptions import Directions, random_samples

from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    ConsensusTDC,
    CustomTD,
    DivergenceError,
    Harmonic,
    LocalTD,
    Network,
    PushSumTD,
    TrackingTD,
)
from marlpe.critics.catalogue import CRITICS


def feed(critic, given, cuts):
    for start, stop in zip([0, *cuts], [*cuts, len(given[0])], strict=True):
        critic.update(*(a[start] if stop == start + 1 else a[start:stop] for a in given))
    return critic


@pytest.mark.parametrize(
    ("learner", "rule", "options", "n", "d", "view", "n_copies"),
    [
        (LocalTD, transcriptions.local, {"local_steps": 7}, 263, 5, "shared", None),
        (LocalTD, transcriptions.local, {"local_steps": 7}, 11, 270, "shared", None),
        (LocalTD, transcriptions.local, {"local_steps": 3}, 6, 33, "own", None),
        (ConsensusTD, transcriptions.consensus, {}, 27, 83, "shared", 2),
        (TrackingTD, transcriptions.tracking, {"laziness": 0.3}, 18, 45, "shared", None),
    ],
)
def test_many_agents_and_long_vectors(learner, rule, options, n, d, view, n_copies):
    rng, graph = np.random.default_rng(0), nx.barabasi_albert_graph(n, 2, seed=0)
    given, full = random_samples(rng, 36, n, d, view, n_copies)
    start, step = rng.normal(size=(n, d)), 0.05 / d
    expected = rule(graph, Directions(full, 0.9, 0.5), list(start), 36, lambda k: step, **options)
    settings = {"gamma": 0.9, "lam": 0.5, "view": view, "n_copies": n_copies} | options
    whole, cut = (
        feed(
            learner(Network(graph), d, step_size=step, initial_weights=start, **settings), given, at
        )
        for at in ([], [1, 2, 7, 20, 21])
    )
    assert_allclose(whole.weights, expected, rtol=0, atol=1e-10)
    assert_equal(cut.state_dict(), whole.state_dict())


@pytest.mark.parametrize(("n", "d"), [(1, 1), (6, 5), (130, 5), (7, 30), (7, 45)])
@pytest.mark.parametrize("view", ["shared", "own"])
def test_the_sums_of_lstd_are_the_bare_products(n, d, view):
    rng = np.random.default_rng(0)
    phi, after = rng.normal(size=(2, 300, n if view == "own" else 1, d))
    rewards, critic = rng.normal(size=(300, n)), ConsensusLSTD(Network.path(n), d, view=view)
    given = [phi, rewards, after] if view == "own" else [phi[:, 0], rewards, after[:, 0]]
    state = feed(critic, given, [1, 2, 9]).state_dict()
    assert_allclose(state["matrix"], np.einsum("tvi,tvj->vij", phi, phi - 0.99 * after), atol=1e-10)
    assert_allclose(state["targets"], (rewards[..., None] * phi).sum(0), atol=1e-10)


def test_lstd_takes_ratios_a_step_at_a_time():
    rng = np.random.default_rng(0)
    (phi, after), rewards, ratios = rng.normal(size=(2, 9, 2)), rng.random((9, 3)), rng.random(9)
    critic = ConsensusLSTD(Network.path(3), 2)
    for t in range(9):
        critic.update(phi[t], rewards[t], after[t], ratios=ratios[t])
    with pytest.raises(DivergenceError, match="ratios"):
        critic.update(1e60 * phi[0], rewards[0], after[0], ratios=1e60)
    assert_allclose(critic.state_dict()["targets"], rewards.T @ (ratios[:, None] * phi))


@pytest.mark.parametrize(
    ("learner", "name"), [(LocalTD, "step_size"), (ConsensusTDC, "aux_step_size")]
)
def test_a_schedule_is_read_at_each_step_however_far_it_was_worked_out(learner, name):
    given, _ = random_samples(np.random.default_rng(0), 3200, 3, 2, "shared", None)
    ours, own = (
        learner(Network.path(3), 2, **{"step_size": 0.01, name: schedule})
        for schedule in (Harmonic(2, 100), lambda k: 2 / (k + 100))
    )
    blank = ours.state_dict()
    own.update(*given)
    for cuts in ([1, 999, 1000, 1001, 1990, 2005, 3100], [600, 1600]):
        assert_array_equal(feed(ours, given, cuts).weights, own.weights)
        ours.load_state_dict(blank)


def test_a_users_schedule_is_not_read_ahead():
    asked = []
    critic = LocalTD(Network.path(2), 1, step_size=lambda k: asked.append(k) or 0.1)
    for _ in range(3):
        critic.update([1], [1, 2], [1])
    assert asked == [0, 1, 2]


@pytest.mark.parametrize("name", sorted(CRITICS.keys() - {"neural", "lstd"}))
@pytest.mark.parametrize("step_size", [None, 0.01])
def test_one_bad_step_changes_nothing_whichever_agent_has_it(name, step_size):
    # The last of these agents comes in a later block than the first.
    network = Network.ring(300).unreliable(message_loss=0.2 * (CRITICS[name] is PushSumTD))
    given, _ = random_samples(np.random.default_rng(0), 21, 300, 5, "shared", None)
    disturbed, calm = (CRITICS[name](network, 5, step_size=step_size, lam=0.5) for _ in range(2))
    for phi, rewards, after, *flags in zip(*given, strict=True):
        with pytest.raises(ValueError, match=r"rewards\[0, 299\] is nan"):
            disturbed.update(1000 * phi, np.r_[rewards[:-1], np.nan], after, *flags)
        for critic in (disturbed, calm):
            critic.update(phi, rewards, after, *flags)
    assert_equal(disturbed.state_dict(), calm.state_dict())


@pytest.mark.parametrize("kind", [ConsensusLSTD, ConsensusTD, LocalTD, PushSumTD, CustomTD])
def test_a_critic_is_freed_without_the_garbage_collector(kind):
    critic = kind(Network.path(3), 2)
    critic.update(*random_samples(np.random.default_rng(0), 3, 3, 2, "shared", None)[0])
    critic.agree()
    gc.disable()
    try:
        alive = weakref.ref(critic)
        del critic
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("number", [np.float32, np.longdouble])
def test_step_sizes_of_any_precision(number):
    given, _ = random_samples(np.random.default_rng(0), 9, 3, 2, "shared", None)
    odd, usual = (
        ConsensusTDC(Network.path(3), 2, step_size=Harmonic(f(1), 16), aux_step_size=f(0.125))
        for f in (number, float)
    )
    assert_allclose(feed(odd, given, [1]).weights, feed(usual, given, []).weights, rtol=1e-12)
