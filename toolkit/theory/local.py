"""The local-TD paper's bounds on `LocalTD`, with step size a, K local steps and L rounds."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_continuous_lyapunov
from scipy.sparse.csgraph import connected_components

from marlpe._core import checks
from marlpe.theory.mixing import mixing_time
from marlpe.theory.problem import Problem, by_agent, network_of

_MOST = 10**250  # the steps that the bounds ask for are beyond any machine integer
_LEAST_ETA_POWER = 1e-60
_LEAST_ERROR = 1e-30


class Settings(NamedTuple):
    step_size: float
    local_steps: int
    rounds: int


def consensus_bound(
    problem: Problem,
    network: Any,
    step_size: float,
    local_steps: int,
    rounds: int,
    initial_weights: Any = None,
) -> float:
    """Lemma 1: a bound, for any samples, on the spectral norm of the weights less their mean, Q.

        |Q_L| <= kappa_1 rho^L |Q_0| + kappa_2 a K / (1 - rho)

    It needs a K to be below about a quarter of W's least entry to the power N - 1.
    """
    step_size = checks.positive("step_size", step_size)
    a_k = step_size * checks.integer("local_steps", local_steps, 1, _MOST)
    rounds = checks.integer("rounds", rounds, 0, _MOST)
    lemma = _Lemma1(problem, network, initial_weights)
    if a_k >= lemma.limit:
        raise ValueError(
            f"on this network Lemma 1 needs step_size * local_steps below {lemma.limit:.3g}, "
            f"got {a_k:.3g}"
        )
    one_less_rho = lemma.one_less_rho(a_k)
    transient = lemma.kappa_1 * _decay(one_less_rho, rounds) * lemma.q_0
    return transient + lemma.kappa_2 * a_k / one_less_rho


def mean_bound(
    problem: Problem, step_size: float, samples: int, initial_weights: Any = None
) -> float:
    """Lemma 2: a bound on the expected squared distance from the agents' mean weights to w*.

        c_2 (1 - c_1 a)^(samples - tau) (|w_0 - w*| + r_max / 3)^2 + c_3 a tau

    tau is `mixing_time(problem, a)`. The paper sets no limit on a, but TD diverges at large ones.
    We ask that 40 a tau |U| <= 1, for the solution U of its Lyapunov equation.
    """
    step_size = checks.positive("step_size", step_size)
    lemma = _Lemma2(problem, initial_weights)
    tau = mixing_time(problem, step_size)
    if step_size * tau > lemma.limit:
        raise ValueError(
            f"on this problem Lemma 2 needs step_size * mixing time of at most {lemma.limit:.3g}, "
            f"got {step_size:.3g} * {tau}"
        )
    checks.integer("the samples of Lemma 2, which starts once mixed,", samples, tau, _MOST)
    transient = lemma.c_2 * _decay(lemma.c_1 * step_size, int(samples) - tau) * lemma.distance**2
    return transient + lemma.c_3 * step_size * tau


def error_bound(
    problem: Problem,
    network: Any,
    step_size: float,
    local_steps: int,
    rounds: int,
    initial_weights: Any = None,
) -> float:
    """Theorem 1: a bound on E sum_i |w_i - w*|^2. It is 2 d (Lemma 1)^2 + 2 N (Lemma 2)."""
    lemma_1 = consensus_bound(problem, network, step_size, local_steps, rounds, initial_weights)
    lemma_2 = mean_bound(problem, step_size, int(local_steps) * int(rounds), initial_weights)
    n, d = problem.targets.shape
    return 2 * d * lemma_1 * lemma_1 + 2 * n * lemma_2  # ** would raise on overflow


def local_settings(
    problem: Problem, network: Any, error: float, initial_weights: Any = None
) -> Settings:
    """A `step_size`, `local_steps` and `rounds` whose `error_bound` is at most `error`.

    Each of the bound's four terms gets an equal share. For a small error e the step is of order
    e / log(1/e), and both K and L are of order log(1/e) / sqrt(e), as Theorem 1 says.
    """
    error = checks.number("error", error, _LEAST_ERROR)
    n, d = problem.targets.shape
    one = _Lemma1(problem, network, initial_weights)
    two = _Lemma2(problem, initial_weights)
    share_1 = math.sqrt(error / (16 * d))  # for each term of Lemma 1
    share_2 = error / (8 * n)  # for each term of Lemma 2

    # kappa_2 a K / (1 - rho) sets a K. Up to half its limit, 1 - rho >= eta^(N - 1) / 2.
    a_k = one.limit / 2
    if one.kappa_2:
        a_k = min(a_k, share_1 * one.eta_power / (2 * one.kappa_2))

    # c_3 a tau sets a. But tau grows as a falls, so repeat until they fit.
    most_a_tau = 0.99 * min(two.limit, share_2 / two.c_3)
    step_size = a_k
    tau = mixing_time(problem, step_size)
    while step_size * tau > most_a_tau * (1 + 1e-9):
        step_size = most_a_tau / tau
        tau = mixing_time(problem, step_size)
    local_steps = int(a_k / step_size)

    # The two terms that decay set L.
    one_less_rho = one.one_less_rho(step_size * local_steps)
    rounds_1 = _steps_to_decay(one_less_rho, one.kappa_1 * one.q_0, share_1)
    samples = tau + _steps_to_decay(two.c_1 * step_size, two.c_2 * two.distance**2, share_2)
    rounds_2 = -(-samples // local_steps)  # rounded up, exactly
    return Settings(step_size, local_steps, max(rounds_1, rounds_2))


class _Lemma1:
    """Its constants. eta is W's least positive entry, and `limit` is that on a K."""

    def __init__(self, problem: Problem, network: Any, initial_weights: Any) -> None:
        mixing = network_of(problem, network).weights
        if not np.allclose([mixing.sum(0), mixing.sum(1)], 1, rtol=0, atol=1e-9):
            raise ValueError("Lemma 1 needs doubly stochastic weights")
        if connected_components(mixing > 0, connection="strong")[0] > 1:
            raise ValueError("Lemma 1 needs a connected network")
        n = len(problem.agents)
        eta = float(mixing.data[mixing.data > 0].min())
        self.eta_power = eta ** (n - 1)
        if self.eta_power < _LEAST_ETA_POWER:
            raise ValueError(
                f"Lemma 1 says nothing here: it needs step_size * local_steps below about "
                f"{eta:.3g}^{n - 1}"
            )
        self.limit = min(0.5, self.eta_power / (4 * (1 - self.eta_power)))
        self.kappa_1 = 2 * n**2 * (1 + 1 / self.eta_power) / (1 - self.eta_power)
        self.kappa_2 = 4 * (1 + 1 / self.eta_power) * n**2.5 * problem.largest_reward
        w_0 = by_agent(problem, "initial_weights", initial_weights)
        self.q_0 = float(np.linalg.norm(w_0 - w_0.mean(0), 2))

    def one_less_rho(self, a_k: float) -> float:
        """1 - rho, multiplied out: rho = (1 + 4 a K) (1 - eta^(N - 1)) itself may round to 1."""
        return self.eta_power - 4 * a_k * (1 - self.eta_power)


class _Lemma2:
    """Its constants, from appendix C.3. `distance` is |w_0 - w*| + r_max / 3."""

    def __init__(self, problem: Problem, initial_weights: Any) -> None:
        u = solve_continuous_lyapunov(problem.drift.T, -np.eye(len(problem.drift)))
        lambda_min, lambda_max = np.linalg.eigvalsh(u)[[0, -1]].tolist()
        r_max = problem.largest_reward
        self.c_1 = 0.9 / lambda_max
        self.c_2 = 2.25 * lambda_max / lambda_min
        self.c_3 = 2 * lambda_max**2 * (r_max**2 + 55 * (1 + r_max) ** 3) / (0.9 * lambda_min)
        # On a tau. With independent samples, it keeps the noise's share of the decay within the
        # tenth that c_1 leaves for it.
        self.limit = 1 / (40 * lambda_max)
        w_0 = by_agent(problem, "initial_weights", initial_weights).mean(0)
        self.distance = float(np.linalg.norm(w_0 - problem.fixed_point)) + r_max / 3


def _decay(rate: float, steps: int) -> float:
    """(1 - rate)^steps, also for a rate so small that 1 - rate rounds to 1."""
    return math.exp(steps * math.log1p(-rate))


def _steps_to_decay(rate: float, start: float, goal: float) -> int:
    """The least steps for which start (1 - rate)^steps <= goal."""
    return math.ceil(math.log(goal / start) / math.log1p(-rate)) if start > goal else 0
