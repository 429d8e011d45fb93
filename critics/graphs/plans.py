"""Fast averaging: a fixed plan of rounds that brings all agents to their mean.

In round k each agent hears its neighbours once, and with two numbers that all know it computes

    x <- x + pull_k (W x - x) + momentum_k (x - previous x)

The numbers depend on the graph alone, so a plan serves any data and needs no stopping test.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.graphs.spectrum import Spectrum

Plan = list[tuple[float, float]]  # (pull, momentum) for each round
Mix = Callable[[Floats], Floats]  # one round: W x, for (N, k) values x

MOST_ROUNDS = 1_000_000
MOST_GOSSIP_ROUNDS = 200_000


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
    """The shortest plan that we can find, for symmetric weights on a connected graph."""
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


def gossip_plan(weights: sparse.csr_array, tol: float) -> Plan:
    """Plain gossip for any other weights, for as long as it took to settle in a dry run."""
    pull = 1.0 if weights.diagonal().min() > 0 else 0.5  # those who keep nothing may oscillate
    plan = [(pull, 0.0)] * MOST_GOSSIP_ROUNDS
    settled = start = probes(weights.shape[0])
    for held in follow(plan, weights.dot, start):
        change = worst_size(held - settled)
        settled = held
        if change < 1e-15 * math.sqrt(len(held)):
            break
        if change > 1e6:
            raise ValueError("gossip with these weights blows up: use Network(graph)")
    else:
        raise too_slow(MOST_GOSSIP_ROUNDS)
    for n_rounds, held in enumerate(follow(plan, weights.dot, start), start=1):
        if worst_size(held - settled) <= tol:
            return plan[:n_rounds]
    raise too_slow(MOST_GOSSIP_ROUNDS)


def _chebyshev(smallest: float, largest: float, tol: float) -> Plan:
    """The best plan for a spectrum of which only the two ends are known."""
    centre = (largest + smallest) / 2
    spread = max((largest - smallest) / (largest + smallest), 1e-16)
    gain = math.acosh(1 / spread)
    if gain * MOST_ROUNDS < math.acosh(1 / tol):
        raise too_slow(MOST_ROUNDS)

    def rounds() -> Iterator[tuple[float, float]]:
        yield 1 / centre, 0.0
        weight = 2.0
        while True:
            weight = 1 / (1 - spread**2 * weight / 4)
            yield weight / centre, weight - 1

    return list(islice(rounds(), math.ceil(math.acosh(1 / tol) / gain)))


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
    return np.random.default_rng(0).standard_normal((n_agents, 16))


def worst_size(left: Floats) -> float:
    """A generous estimate, from probes, of the most that is left of any vector of length 1."""
    return 1.5 * float(np.linalg.norm(left)) / math.sqrt(left.shape[1])


def too_slow(rounds: int) -> ValueError:
    """The error for an averaging that would take over so many rounds."""
    return ValueError(
        f"the agents would need over {rounds:,} rounds to agree: add links, or use weights that "
        "mix faster, such as those of Network(graph)"
    )
