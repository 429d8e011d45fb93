"""The primal-dual paper's certificates and theorems against simulation."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import block_diag, expm

from marlpe import DivergenceError, FeatureStream, Network, theory
from marlpe.critics import Harmonic, PrimalDualTD
from marlpe.envs import TabularMDP
from marlpe.theory import PrimalDualODE, Problem

GAMMA = 0.5
# Sticky enough that a trajectory is far from independent samples.
MOVES = [[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]]
ENV = TabularMDP(
    MOVES,
    np.random.default_rng(0).uniform(0, 4, (3, 4)),
    reward_noise=1.0,
    features=[[1, 0], [0, 1], [0.6, -0.8]],
)
PROBLEM = Problem(ENV, gamma=GAMMA)
GRAPHS = ["ring", "path", "star", "complete"]


def stream(sampling="trajectory"):
    return FeatureStream(ENV, gamma=GAMMA, features=ENV.features, sampling=sampling)


def learner(graph, step_size, eta):
    return PrimalDualTD(Network.named(graph, 4), 2, gamma=GAMMA, step_size=step_size, eta=eta)


def state(critic):
    return np.array([critic.weights, critic.state_dict()["dual"]])


def worst_slope(certificate, system):
    """The most that dV/dt + margin |z|^2 can be, over unit errors."""
    keep = block_diag(np.eye(len(certificate.projector)), certificate.projector)
    slope = certificate.matrix @ system + system.T @ certificate.matrix
    return np.linalg.eigvalsh(keep @ slope @ keep + certificate.margin * keep)[-1]


@pytest.mark.parametrize("seed", range(30))
def test_lemma_3_1_and_theorem_3_2(seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, 4, 4)) * 10 ** rng.uniform(-1, 0.5, (3, 1, 1))
    u, m = a @ a.T + b - b.T + 0.1 * np.eye(4), c[:, :2] @ c[:, :2].T
    certificate, system = theory.saddle_certificate(u, m), np.block([[-u, -m], [m, 0 * m]])
    assert np.linalg.cond(certificate.matrix) < 4
    assert worst_slope(certificate, system) < 1e-7
    starts, times = rng.normal(size=(8, 50)), np.array([0, 0.01, 0.3, 3]) / certificate.rate
    values = np.array([certificate(*np.hsplit((expm(t * system) @ starts).T, 2)) for t in times])
    assert np.all(values <= np.exp(-certificate.rate * times)[:, None] * values[0])


def test_lemma_3_1_is_false_as_printed():
    u, m = 0.1 * np.eye(2), 0.1 * np.ones((2, 2))
    b = max((2 * 0.2**2 + 2 * 0.1**2) / 0.2, 4 * 0.2)
    s, z = np.block([[b * np.eye(2), m], [m, b * np.eye(2)]]), np.array([1, 1, -1, -1])
    assert z @ s @ np.block([[-u, -m], [m, 0 * m]]) @ z > -(0.2**2) * z @ z


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_ode_is_its_equations(graph):
    ode, laplacian = PrimalDualODE(PROBLEM, graph, 0.7), Network.named(graph, 4).laplacian

    def slope(time, flat):
        w, u = flat.reshape(2, 4, 2)
        own = w @ PROBLEM.drift.T + PROBLEM.targets
        return np.ravel([own - 0.7 * laplacian @ (w + u), 0.7 * laplacian @ w])

    start, times = np.random.default_rng(0).normal(size=(2, 4, 2)), [0, 0.5, 3, 20]
    path = solve_ivp(slope, (0, 20), start.ravel(), t_eval=times, rtol=1e-9, atol=1e-9).y
    assert_allclose(
        ode.solve(times, *start), path.reshape(2, 4, 2, 4).transpose(0, 3, 1, 2), 0, 1e-6
    )
    assert_allclose(slope(0, ode.equilibrium), 0, atol=1e-12)
    assert_allclose(slope(0, start), ode.matrix @ (start - ode.equilibrium).ravel())
    early, late = (
        np.linalg.norm(ode.solve(time / ode.decay_rate) - ode.equilibrium) for time in (5, 25)
    )
    assert np.log(early / late) == pytest.approx(20, rel=0.05)


def test_small_steps_follow_the_ode():
    ode, critic, samples = PrimalDualODE(PROBLEM, "path", 1), learner("path", 1e-4, 1), stream()
    for time in 2, 4, 6:
        critic.update(samples.take(20_000))
        assert_allclose(state(critic), ode.solve(time), atol=0.04)


@pytest.mark.parametrize("eta", [0.05, 1, 5])
@pytest.mark.parametrize("graph", GRAPHS)
def test_the_certificate_of_lemma_4_1_decays_at_its_rate(graph, eta):
    ode = PrimalDualODE(PROBLEM, graph, eta)
    certificate = ode.certificate
    assert np.linalg.cond(certificate.matrix) < 4
    assert worst_slope(certificate, ode.matrix) < 1e-7
    assert 0 < certificate.rate <= 2 * ode.decay_rate
    times = np.array([0, 0.001, 0.1, 3]) / certificate.rate
    errors = ode.solve(times, initial_dual=np.eye(4, 2)) - ode.equilibrium[:, None]
    values = certificate(*errors.reshape(2, 4, -1))
    assert np.all(values <= np.exp(-certificate.rate * times) * values[0])


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_learner_diverges_just_past_the_stability_limit(graph):
    limit, samples = theory.stability_limit(Network.named(graph, 4)), stream().take(5000)
    calm, wild = (learner(graph, 0.02, share * limit / 0.02) for share in (0.97, 1.05))
    calm.update(samples)
    assert_allclose(calm.weights - PROBLEM.fixed_point, 0, atol=0.6)
    with pytest.raises(DivergenceError):
        wild.update(samples)
    assert 0.02 < PrimalDualODE(PROBLEM, graph, limit / 0.02).largest_step < 0.0205


def test_the_largest_step_is_where_the_mean_update_stops_contracting():
    ode = PrimalDualODE(PROBLEM, "star", 0.3)
    inside, outside = (
        np.abs(np.linalg.eigvals(np.eye(16) + share * ode.largest_step * ode.matrix)).max()
        for share in (0.999, 1.001)
    )
    assert inside < 1 + 1e-9 < outside
    assert theory.stability_limit(nx.star_graph(3)) == pytest.approx(1 / 4)


@pytest.mark.parametrize("sampling", ["iid", "trajectory"])
def test_theorems_4_2_and_4_3_a_floor_in_proportion_to_a_constant_step(sampling):
    ode, samples, floors = PrimalDualODE(PROBLEM, "ring", 1), stream(sampling), []
    steps = np.array([0.032, 0.008, 0.002])
    for step_size in steps:
        critic, errors = learner("ring", step_size, 1), []
        for _ in range(420):
            critic.update(samples.take(round(4 / step_size)))
            errors.append(np.sum((state(critic) - ode.equilibrium) ** 2) / 4)
        floors.append(np.mean(errors[20:]))
    assert_allclose(floors / steps, np.mean(floors / steps), rtol=0.2)
    assert floors[0] < 0.05 * np.sum(ode.equilibrium**2) / 4


@pytest.mark.parametrize("sampling", ["iid", "trajectory"])
def test_theorems_4_2_and_4_3_a_rate_of_one_over_k_with_a_diminishing_step(sampling):
    ode, samples = PrimalDualODE(PROBLEM, "ring", 1), stream(sampling)
    counts, errors = 1000 * 3 ** np.arange(4), np.zeros((60, 4))
    for trial in errors:
        critic = learner("ring", Harmonic(2 / ode.decay_rate, 80), 1)
        for k, count in enumerate(np.diff(counts, prepend=0)):
            critic.update(samples.take(count))
            trial[k] = np.sum((state(critic) - ode.equilibrium) ** 2) / 4
    assert np.polyfit(np.log(counts), np.log(errors.mean(0)), 1)[0] == pytest.approx(-1, abs=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.saddle_certificate(np.eye(2), -np.eye(2)), "semidefinite"),
        (lambda: theory.saddle_certificate(np.eye(2), [[1, 1], [0, 1]]), "symmetric"),
        (lambda: theory.saddle_certificate([[1, 9], [0, 1]], np.eye(2)), "positive definite"),
        (lambda: theory.saddle_certificate(np.eye(2), np.eye(3)), r"expected \(n, n\)"),
        (lambda: theory.saddle_certificate(np.eye(2), np.eye(2))([1], [1]), r"\(..., 2\)"),
        (lambda: PrimalDualODE(PROBLEM, nx.empty_graph(4), 1), "connected"),
        (lambda: PrimalDualODE(PROBLEM, Network.ring(4).gossip(), 1), "fixed, reliable"),
        (lambda: theory.stability_limit(Network.ring(4).gossip()), "fixed, reliable"),
        (lambda: PrimalDualODE(PROBLEM, "ring", 0), "eta"),
        (lambda: PrimalDualODE(PROBLEM, "ring", 1).solve(-1), "at least 0"),
        (
            lambda: PrimalDualODE(
                PROBLEM, Network.from_weights((np.eye(4) + np.roll(np.eye(4), 1, 0)) / 2), 1
            ),
            "one way",
        ),
    ],
)
def test_what_breaks_an_assumption_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
