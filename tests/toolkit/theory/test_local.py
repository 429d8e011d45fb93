"""The local-TD paper's bounds against simulation, where they say something."""

import math

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe import DivergenceError, FeatureStream, Network, TabularPolicy, theory
from marlpe.critics import LocalTD
from marlpe.envs import SyntheticMDP, TabularMDP, ThreeStateChain, solve
from marlpe.theory import Problem

GAMMA = 0.2


def two_states(n_agents, stay=0.7):
    rewards = np.array([[0.9, -0.5, 0.2], [-0.1, 0.8, 0.6]])[:, :n_agents]
    moves = [[stay, 1 - stay], [1 - stay, stay]]
    return TabularMDP(moves, rewards, reward_noise=0.1, features=np.eye(2))


def run(env, network, step_size, local_steps, rounds, start, seed=0):
    stream = FeatureStream(env, gamma=GAMMA, features=env.features, seed=seed)
    critic = LocalTD(
        network, 2, gamma=GAMMA, step_size=step_size, local_steps=local_steps, initial_weights=start
    )
    for done in range(0, local_steps * rounds, 100_000):
        critic.update(stream.take(min(100_000, local_steps * rounds - done)))
    return critic.weights


@pytest.mark.parametrize("rewards", ["own", "joint"])
def test_a_problems_means_are_those_of_its_samples(rewards):
    env = SyntheticMDP(n_agents=3, n_states=4, n_features=2, rewards=rewards)
    policy = TabularPolicy([[0.9, 0.1]] * 4)
    problem = Problem(env, policy, gamma=0.9)
    steps = FeatureStream(env, policy, gamma=0.9, features=env.features).take(100_000)
    changes = 0.9 * steps.next_features - steps.features
    assert_allclose(problem.drift, steps.features.T @ changes / 1e5, atol=2e-3)
    assert_allclose(problem.targets, steps.rewards.T @ steps.features / 1e5, atol=0.02)
    assert_allclose(problem.fixed_point, solve(env, policy, gamma=0.9).fixed_point(env.features))
    assert steps.rewards.max() <= problem.largest_reward <= 4.5


@pytest.mark.parametrize("tolerance", [0.9, 0.1, 1e-3, 1e-40])
@pytest.mark.parametrize("stay", [0.1, 0.7, 0.999])
def test_total_variation_mixing_of_two_states(stay, tolerance):
    """The distance after k steps is |2 stay - 1|^k / 2."""
    problem = Problem(two_states(2, stay), gamma=GAMMA)
    expected = max(1, math.ceil(math.log(2 * tolerance) / math.log(abs(2 * stay - 1))))
    assert theory.mixing_time(problem, tolerance, "total-variation") == expected


@pytest.mark.parametrize("tolerance", [0.3, 1e-2, 1e-5, 1e-9])
def test_mixing_time_is_equation_5(tolerance):
    rng = np.random.default_rng(1)
    moves = 0.8 * np.eye(4) + 0.2 * rng.dirichlet(np.ones(4), 4)
    rewards, phi = rng.random((4, 2)) * tolerance**0.1, rng.random((4, 2)) * 0.7
    problem = Problem(TabularMDP(moves, rewards), gamma=0.9, features=phi)

    def distance(k, start):
        chances = np.linalg.matrix_power(moves, k)[start]
        drift = sum(
            chances[s] * moves[s, t] * np.outer(phi[s], 0.9 * phi[t] - phi[s])
            for s, t in np.ndindex(4, 4)
        )
        target = chances * rewards.mean(1) @ phi - problem.targets.mean(0)
        return max(np.linalg.norm(drift - problem.drift, 2), np.linalg.norm(target))

    late = [k for k in range(150) if any(distance(k, s) > tolerance for s in range(4))]
    assert theory.mixing_time(problem, tolerance) == max(late, default=0) + 1


def test_the_bounds_in_a_case_worked_by_hand():
    """One state: the drift is -1/2, so U = 1 and w* = 1. W is all 1/2, and r_max and tau are 1."""
    problem = Problem(TabularMDP([[1]], [[1, 0]]), gamma=0.5, features=[[1]])
    start, rho = [[3], [1]], 1.04 / 2
    apart = 48 * rho**5 * 2**0.5 + 12 * 2**2.5 * 0.01 / (1 - rho)
    off = 2.25 * (1 - 0.0009) ** 49 * (1 + 1 / 3) ** 2 + 2 * 441 / 0.9 * 0.001
    assert theory.consensus_bound(problem, "path", 1e-3, 10, 5, start) == pytest.approx(apart)
    assert theory.mean_bound(problem, 1e-3, 50, start) == pytest.approx(off)
    assert theory.error_bound(problem, "path", 1e-3, 10, 5, start) == pytest.approx(
        2 * apart**2 + 4 * off
    )


@pytest.mark.parametrize(
    "network",
    [Network.from_weights([[0.8, 0.2], [0.2, 0.8]]), Network.path(3), Network.complete(3)],
)
def test_lemma_1_bounds_the_simulated_consensus_error(network):
    env = two_states(network.n_agents)
    problem, start = Problem(env, gamma=GAMMA), np.array([[9, 0], [-9, 3], [0, -3]])
    start = start[: network.n_agents]

    def apart(step_size, local_steps, rounds, start):
        weights = run(env, network, step_size, local_steps, rounds, start)
        found = np.linalg.norm(weights - weights.mean(0), 2)
        bound = theory.consensus_bound(problem, network, step_size, local_steps, rounds, start)
        assert found <= bound
        return bound

    bounds = [apart(1e-6, 10, rounds, start) for rounds in (1, 10, 50, 150)]
    assert bounds[-1] < 0.01 * np.linalg.norm(start, 2)
    apart(1e-6, 10, 3000, 0 * start)  # the floor alone


def test_the_consensus_error_grows_as_step_times_local_steps():
    env, network = two_states(3), Network.path(3)
    for step_size, local_steps in (1e-5, 200), (1e-5, 800), (4e-5, 200), (1e-6, 500):
        weights = run(env, network, step_size, local_steps, 40, None)
        apart = np.linalg.norm(weights - weights.mean(0), 2) / (step_size * local_steps)
        assert apart == pytest.approx(0.6, rel=0.2)


def test_lemma_2_and_theorem_1_bound_the_simulated_errors():
    env, network = two_states(2), Network.path(2)
    problem, start = Problem(env, gamma=GAMMA), np.array([[30, -10], [10, 0]])
    first = np.sum((start - problem.fixed_point) ** 2)
    for rounds in 100, 1000, 4000:
        errors = [run(env, network, 1e-4, 20, rounds, start, seed) for seed in range(4)]
        errors -= problem.fixed_point
        of_mean = theory.mean_bound(problem, 1e-4, 20 * rounds, start)
        of_all = theory.error_bound(problem, network, 1e-4, 20, rounds, start)
        assert np.mean(np.sum(errors.mean(1) ** 2, 1)) <= of_mean
        assert np.mean(np.sum(errors**2, (1, 2))) <= of_all
    assert of_mean < 0.02 * first / 2
    assert of_all < 0.04 * first


def test_lemma_2_is_refused_where_td_diverges():
    env = two_states(2)
    with pytest.raises(DivergenceError):
        run(env, Network.path(2), 4.0, 1, 1000, None)
    with pytest.raises(ValueError, match="Lemma 2 needs step_size"):
        theory.mean_bound(Problem(env, gamma=GAMMA), 4.0, 1000)


def test_the_settings_reach_their_error():
    env, network = two_states(2), Network.path(2)
    problem, start = Problem(env, gamma=GAMMA), np.array([[30, -10], [10, 0]])
    settings = theory.local_settings(problem, network, 20, start)
    assert 5 < theory.error_bound(problem, network, *settings, start) <= 20
    assert np.sum((run(env, network, *settings, start) - problem.fixed_point) ** 2) < 20


@pytest.mark.parametrize("error", [1e-20, 1e-3, 1, 1e9])
@pytest.mark.parametrize(
    "env", [two_states(3), SyntheticMDP(), TabularMDP([[1]], [[0, 0]], features=[[1]])]
)
def test_the_settings_meet_the_bound(env, error):
    problem = Problem(env, gamma=0.99)
    start = np.random.default_rng(0).normal(size=problem.targets.shape)
    settings = theory.local_settings(problem, "ring", error, start)
    assert theory.error_bound(problem, "ring", *settings, start) <= error


def test_the_settings_have_theorem_1s_orders():
    problem, scaled = Problem(two_states(2), gamma=GAMMA), []
    for error in 1e-10, 1e-20, 1e-30:
        step_size, local_steps, rounds = theory.local_settings(problem, "path", error)
        log = math.log(1 / error)
        root = log / math.sqrt(error)
        scaled.append([step_size * log / error, local_steps / root, rounds / root])
    assert_allclose(scaled[:2], [scaled[2]] * 2, rtol=0.35)


def test_lemma_1_is_vacuous_on_the_papers_ring():
    ring = Network.from_weights(0.4 * np.eye(20) + 0.3 * nx.to_numpy_array(nx.cycle_graph(20)))
    with pytest.raises(ValueError, match=r"below 2.91e-11"):
        theory.error_bound(Problem("marlpe/synthetic", gamma=0.99), ring, 0.005, 50, 200)


PAIR = Problem(two_states(2), gamma=GAMMA)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Problem("marlpe/navigation", gamma=0.9), "TabularMDP"),
        (lambda: Problem(ThreeStateChain(max_cycles=5), gamma=0.9), "never ends"),
        (lambda: Problem(ThreeStateChain(), gamma=1), "below 1"),
        (lambda: Problem(ThreeStateChain(), gamma=0.9, features=2 * np.eye(3)), "divide them by 2"),
        (lambda: Problem(ThreeStateChain(), gamma=0.9, features=np.eye(3, 4)), "independent"),
        (lambda: Problem(ThreeStateChain(), gamma=0.9, features=np.eye(2)), r"expected \(3, d\)"),
        (lambda: Problem(TabularMDP([[1]], [[0]]), gamma=0.9), "no features"),
        (lambda: Problem(two_states(2, stay=1), gamma=0.9), "every state"),
        (lambda: theory.mixing_time(Problem(two_states(2, stay=0), gamma=0.9), 0.01), "periodic"),
        (lambda: theory.mean_bound(PAIR, 1e-4, 2), "at least 10"),
        (lambda: theory.mean_bound(PAIR, 1e-4, 100, np.zeros(3)), "initial_weights has shape"),
        (lambda: theory.local_settings(PAIR, Network.ring(3), 1), "3 agents"),
        (lambda: theory.local_settings(PAIR, nx.empty_graph(2), 1), "connected"),
        (
            lambda: theory.local_settings(PAIR, Network.from_weights([[0.9, 0.1], [0.5, 0.5]]), 1),
            "doubly stochastic",
        ),
        (
            lambda: theory.local_settings(Problem(ThreeStateChain(999), gamma=0.9), "ring", 1),
            "says nothing",
        ),
    ],
)
def test_what_breaks_an_assumption_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
