"""The claims of the primal-dual paper's experiments, each with its test."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from marlpe.studies.output.results import Results
from marlpe.studies.papers.findings import Finding, falls, listed, settled

_finding = partial(Finding, "Primal-dual TD")
# The last iterate alone is too noisy to rank, so errors are means over the second half.
_floors = partial(settled, metric="mean_squared_error", share=0.5)
_GROWTH = 1.1  # from 8 agents to 32: less is within the spread of 50 trials


def cycles(results: Results) -> Iterator[Finding]:
    runs = results.select(step_size=0.125)
    errors = _floors(runs)
    consensus = _floors(runs, metric="consensus_error")
    yield _finding(
        "figure 1a",
        "On a cycle, the last error grows with the number of agents.",
        f"{listed(errors)} for N = 8, 16, 32 at step 1/8; its consensus part {listed(consensus)}",
        _grows(errors),
    )
    errors = _floors(results.select(env_n_agents=32))
    yield _finding(
        "figure 1a",
        "A smaller step gives a smaller last error.",
        f"{listed(errors)} at steps 1/8, 1/16, 1/32 (N = 32)",
        falls(errors),
    )


def coupling(
    figure: str, advised: float, unstable: list[float], results: Results
) -> Iterator[Finding]:
    etas = [run.columns["eta"] for run in results.runs]
    errors = _floors(results.runs)
    diverged = [run.columns["eta"] for run in results.runs if run.last("diverged").all()]
    yield _finding(
        figure,
        f"The method diverges at eta = {listed(unstable)}.",
        f"every trial diverges at eta = {listed(diverged)}",
        diverged == unstable,
    )
    best = int(np.argmin(errors))
    yield _finding(
        figure,
        f"The error is least near eta = sqrt 2 / lambda_max = {advised}.",
        f"{errors[etas.index(advised)]:.3g} there, and {errors[best]:.3g} at eta = {etas[best]}",
        etas[best] == advised,
    )


def stars(results: Results) -> Iterator[Finding]:
    for n_states, reading in ((3, "3 states by 5, as printed"), (5, "5 states by 3")):
        errors = _floors(results.select(env_n_states=n_states, step_size=0.03125))
        yield _finding(
            "figure 2b",
            f"On a star, the last error grows with the number of agents (features {reading}).",
            f"{listed(errors)} for N = 8, 16, 32 at step 1/32",
            _grows(errors),
        )


def _grows(errors: list[float]) -> bool:
    return errors[-1] > _GROWTH * errors[0]


CLAIMS: dict[str, Callable[[Results], Iterator[Finding]]] = {
    "cycles": cycles,
    "eta-32": partial(coupling, "figure 1b", 0.046, [0.5, 1]),
    "eta-16": partial(coupling, "figure 2a", 0.1, [1]),
    "stars": stars,
}
