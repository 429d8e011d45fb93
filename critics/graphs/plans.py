"""Fast averaging: a fixed plan of rounds that brings all agents to their mean.

In round k each agent hears its neighbours once, and with two numbers that all know it computes

    x <- x + pull_k (W x - x) + momentum_k (x - previous x)

The numbers depend on the graph alone, so a plan serves any data and needs no stopping test. On
rings and other very regular graphs it takes fewer rounds than a tree.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import minres

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import rule
from marlpe.critics.graphs.spectrum import Spectrum

Plan = list[tuple[float, float]]  # (pull, momentum) for each round
Mix = Callable[[Floats], Floats]  # one round: W x, for (N, k) values x

_N_PROBES = 16
WORST_SHARE = 1.5 / math.sqrt(_N_PROBES)  # of the length of all that is left of them
_LEAST_GAP = 1e-10  # of a spectrum's width. With less, a plan has a million rounds.
_MINRES_ROUNDING = 1e-8  # it may leave this much, however many steps it takes


@rule
def advance(x: Any, previous: Any, heard: Any, pull: Any, momentum: Any) -> Any:
    """One round of a plan, in which `heard` is W x."""
    return x + pull * (heard - x) + momentum * (x - previous)


def follow(plan: Plan | Floats, mix: Mix, values: Floats) -> Iterator[Floats]:
    """What the agents hold after each round."""
    previous = values
    for pull, momentum in plan:
        values, previous = advance(values, previous, mix(values), pull, momentum), values
        yield values


def outcome(plan: Plan | Floats, mix: Mix, values: Floats) -> Floats:
    """What the agents hold after the last round."""
    last = deque(follow(plan, mix, values), maxlen=1)
    return last[0] if last else values


def fast_plan(weights: sparse.csr_array, spectrum: Spectrum, tol: float) -> Plan:
    """The shortest plan that we can find for symmetric weights. Empty if they hardly mix."""
    if spectrum.smallest <= _LEAST_GAP * spectrum.largest:
        return []
    plan = _chebyshev(spectrum.smallest, spectrum.largest, tol)
    if not spectrum.is_small:
        return plan

    # On irregular graphs the fitted plan comes to amplify rounding errors. A dry run shows how
    # far it can be trusted, and that much of it is then repeated. Repeating cannot shrink the
    # noise that the plan adds to agents that already agree, so that is tried too.
    fitted = _conjugate_residual(spectrum.values, tol / 2, len(plan))
    vectors = probes(weights.shape[0])
    start = np.hstack([vectors, 1 + 1e-15 * vectors])
    for rounds, held in enumerate(follow(fitted, weights.dot, start), start=1):
        error, noise = map(worst_size, np.hsplit(held - start.mean(axis=0), 2))
        if noise > 1:
            break
        if error < 1 and noise < tol:
            repeats = math.ceil(math.log(tol) / math.log(max(error, 1e-300)))
            if rounds * repeats < len(plan):
                plan = fitted[:rounds] * repeats
    return plan


def may_take(n_rounds: int, spectrum: Spectrum, tol: float, smooth: Integers) -> bool:
    """False if `fast_plan` would take more rounds than these. It finds no eigenvalue.

    `smooth` is any (N,) vector that is not constant. The less it differs between neighbours, the
    sooner a large graph is ruled out.
    """
    laplacian = spectrum.laplacian
    if not spectrum.is_small:
        # Rayleigh quotients lie within the spectrum, and a narrower one has a shorter plan.
        centred = smooth - smooth.mean()
        low = centred @ (laplacian @ centred) / (centred @ centred)
        high = laplacian.diagonal().max()
        if 0 < low < high and _chebyshev_length(low, high, tol) > n_rounds:
            return False
    # No plan leaves less of a vector than MINRES, which fits its steps to that one vector.
    probe = np.random.default_rng(0).standard_normal(len(smooth))
    probe -= probe.mean()
    solution, unfinished = minres(laplacian, probe, rtol=1e-14, maxiter=n_rounds)
    left = np.linalg.norm(probe - laplacian @ solution) / np.linalg.norm(probe)
    return not unfinished or bool(left <= max(tol, _MINRES_ROUNDING))


def _chebyshev(smallest: float, largest: float, tol: float) -> Plan:
    """The best plan for a spectrum of which only the two ends are known."""
    centre = (largest + smallest) / 2
    spread = _spread(smallest, largest)

    def rounds() -> Iterator[tuple[float, float]]:
        yield 1 / centre, 0.0
        weight = 2.0
        while True:
            weight = 1 / (1 - spread**2 * weight / 4)
            yield weight / centre, weight - 1

    return list(islice(rounds(), _chebyshev_length(smallest, largest, tol)))


def _chebyshev_length(smallest: float, largest: float, tol: float) -> int:
    return math.ceil(math.acosh(1 / tol) / math.acosh(1 / _spread(smallest, largest)))


def _spread(smallest: float, largest: float) -> float:
    """Half the width of a spectrum, over its centre."""
    return max((largest - smallest) / (largest + smallest), 1e-16)


def _conjugate_residual(eigenvalues: Floats, tol: float, most: int) -> Plan:
    """Rounds that each leave as little as they can of the eigenvectors of I - W.

    In exact arithmetic nothing is left after one round for each distinct eigenvalue.
    """
    left = previous = np.ones_like(eigenvalues)
    plan: Plan = []
    while len(plan) < most and np.linalg.norm(left) > tol:
        moves = np.column_stack([-eigenvalues * left, left - previous])
        pull, momentum = np.linalg.lstsq(moves, -left)[0].tolist()
        left, previous = advance(left, previous, (1 - eigenvalues) * left, pull, momentum), left
        plan.append((pull, momentum))
    return plan


def probes(n_agents: int) -> Floats:
    """Random vectors on which to try out an averaging, as columns."""
    return np.random.default_rng(0).standard_normal((n_agents, _N_PROBES))


def worst_size(left: Floats) -> float:
    """A generous estimate, from probes, of the most that is left of any vector of length 1."""
    return WORST_SHARE * float(np.linalg.norm(left))
