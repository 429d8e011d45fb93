"""The claims of the local-TD paper's experiments, each with its test."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from marlpe.metrics import cost_to_reach
from marlpe.studies.output.results import Results
from marlpe.studies.output.runs import StudyRun
from marlpe.studies.papers.findings import Finding, are_alike, falls, last, listed, rises, settled

_finding = partial(Finding, "Local TD")
_PRINTED_STEP = 0.005
_CRITICS = ("consensus", "batch", "local")
_ORDER = "vanilla, batch, local"
_RANDOM_GRAPH = "Erdős–Rényi"  # noqa: RUF001


def synthetic(results: Results) -> Iterator[Finding]:
    joint = partial(results.select, env_rewards="joint")
    (vanilla,) = joint(critic="consensus")
    batches = {run.columns["batch_size"]: run for run in joint(critic="batch")}
    printed: dict[int, StudyRun] = {}  # local TD, by its number of local steps
    changed: dict[int, StudyRun] = {}
    for run in joint(critic="local"):
        by_steps = printed if run.columns["step_size"] == _PRINTED_STEP else changed
        by_steps[run.columns["local_steps"]] = run
    for local, step in ((printed[50], "At the printed step"), (changed[50], "At the changed step")):
        errors = settled([vanilla, batches[50], local], "objective_error")
        yield _finding(
            "figures 1 and 3",
            f"{step}, local TD (K = 50) converges as far as vanilla and batch TD.",
            f"objective error {listed(errors)} ({_ORDER})",
            are_alike(errors),
        )
    rounds = _costs([vanilla, batches[50], changed[50]], "rounds")
    yield _finding(
        "figure 1",
        "Batch and local TD converge within 200 rounds, and vanilla TD not within 400.",
        f"rounds to a tenth of the first error {listed(rounds)} ({_ORDER})",
        max(rounds[1:]) < 200 and rounds[0] > 400,
    )
    samples = _costs([batches[50], changed[50], vanilla], "samples")
    yield _finding(
        "figure 3a",
        "With K = M = 50, batch TD needs the fewest samples, then local, then vanilla.",
        f"samples to that level {listed(samples)}",
        rises(samples),
    )
    samples = _costs([changed[100], batches[100], vanilla], "samples")
    yield _finding(
        "figure 3b",
        "With K = M = 100, local TD needs the fewest, and batch about as many as vanilla.",
        f"samples {listed(samples)}",
        samples[0] < min(samples[1:]) and are_alike(samples[1:], 1.25),
    )
    samples = _costs([batches[50], batches[100]], "samples")
    errors = settled([batches[50], batches[100]], "objective_error")
    yield _finding(
        "figure 4",
        "A larger batch converges more slowly, to a lower error.",
        f"for M = 50, 100: samples {listed(samples)}; error {listed(errors)}",
        rises(samples) and falls(errors),
    )
    samples = _costs(changed.values(), "samples", level=0.2)
    errors = settled(changed.values(), "objective_error")
    yield _finding(
        "figure 5",
        "More local steps converge faster, to a higher error, here with a step that grows with K "
        "(the paper says that it is fixed).",
        f"for K = 40 to 250: samples to a fifth {listed(samples)}; error {listed(errors)}",
        falls(samples) and rises(errors),
    )
    fits = [_straightness(run) for run in (vanilla, batches[50], changed[50])]
    yield _finding(
        "figure 6",
        "The error first falls along a straight line, on a logarithmic scale.",
        f"R squared down to a tenth {listed(fits)} ({_ORDER})",
        min(fits) > 0.95,
    )


def navigation_printed(results: Results) -> Iterator[Finding]:
    errors = last(_on_random_graph(results), "msbe")
    yield _finding(
        "figure 2",
        "With the listed features, all three converge, to an MSBE of about 2.",
        f"MSBE {listed(errors).replace('inf', 'diverged')} ({_ORDER})",
        are_alike([*errors, 2]),
    )


def navigation(results: Results) -> Iterator[Finding]:
    yield from comparison("With scaled features", results)
    by_critic = [last(results.select(critic=critic), "msbe") for critic in _CRITICS]
    spread = max(max(errors) / min(errors) for errors in by_critic) - 1
    yield _finding(
        "figures 9 to 15",
        "The network does not affect the MSBE.",
        f"it differs by at most {spread:.1%} between the five",
        spread < 0.05,
    )
    regular = results.select(critic="local", network=["ring", "4-regular", "6-regular", "complete"])
    consensus = settled(regular, "consensus_error", share=1)
    yield _finding(
        "figure 8",
        "A better connected network has less consensus error.",
        f"{listed(consensus)} for degrees 2, 4, 6, 8",
        falls(consensus),
    )


def comparison(setting: str, results: Results) -> Iterator[Finding]:
    runs = _on_random_graph(results)
    levels = settled(runs, "msbe")
    errors = last(runs, "msbe")
    yield _finding(
        "figures 2 and 9 to 13",
        f"{setting}, all three converge to a similar Bellman error.",
        f"{listed(levels)} over the last 2000 samples; running MSBE {listed(errors)} ({_ORDER})",
        are_alike(levels),
    )
    early = [_msbe_by(run, "rounds", 500) for run in runs]
    yield _finding(
        "figures 2 and 15",
        f"{setting}, local TD is ahead after 500 rounds, and the other two are level.",
        f"MSBE by then {listed(early)} ({_ORDER})",
        early[2] < min(early[:2]) and are_alike(early[:2], 1.25),
    )


def navigation_steps(results: Results) -> Iterator[Finding]:
    batches = last(results.select(step_size=0.1), "msbe")
    local = results.select(step_size=0.05)
    errors = last(local, "msbe")
    yield _finding(
        "figure 14",
        "At the printed steps, local TD converges faster than batch TD in every setting.",
        f"MSBE {listed(errors[:3])} for K = 10, 20, 50; {listed(batches)} for M = 5, 10, 20",
        max(errors) < min(batches),
    )
    batches = last(results.select(critic="batch", batch_size=10), "msbe")
    yield _finding(
        "figures 17 to 19",
        "The step 0.1 is the best for batch TD.",
        f"MSBE {listed(batches)} at steps 0.02, 0.1, 1 (M = 10)",
        batches[1] == min(batches),
    )
    consensus = settled(local, "consensus_error", share=1)
    yield _finding(
        "figure 16",
        "More local steps raise the MSBE and the consensus error.",
        f"for K = 10 to 200: MSBE {listed(errors)}; consensus error {listed(consensus)}",
        rises(errors) and rises(consensus),
    )
    for critic, figures in (("batch", "figures 17 to 19"), ("local", "figures 20 to 22")):
        runs = results.select(critic=critic, batch_size=10, local_steps=20)
        steps = listed(run.columns["step_size"] for run in runs)
        early = [_msbe_by(run, "samples", 1000) for run in runs]
        consensus = settled(runs, "consensus_error", share=1)
        yield _finding(
            figures,
            f"A larger step makes {critic} TD faster, with more consensus error.",
            f"at steps {steps}: MSBE by sample 1000 {listed(early)}; consensus {listed(consensus)}",
            falls(early) and rises(consensus),
        )
        levels = settled(runs, "msbe")
        yield _finding(
            figures,
            f"A larger step leaves {critic} TD at a higher Bellman error (within the run).",
            f"{listed(levels)} over the last 2000 samples",
            rises(levels),
        )


def _on_random_graph(results: Results) -> list[StudyRun]:
    """Vanilla, batch and local TD on the random graph."""
    return [run for c in _CRITICS for run in results.select(network=_RANDOM_GRAPH, critic=c)]


def _costs(runs: Iterable[StudyRun], cost: str, level: float = 0.1) -> list[float]:
    """Each run's mean samples or rounds until its relative error is down to the level."""
    curves = [run.curves for run in runs]
    return [float(cost_to_reach(level, c["relative_error"], c[cost]).mean()) for c in curves]


def _msbe_by(run: StudyRun, cost: str, most: int) -> float:
    """The mean MSBE at the last point within that many samples or rounds."""
    point = np.flatnonzero(run.curves[cost][0] <= most)[-1]
    return float(run.curves["msbe"][:, point].mean())


def _straightness(run: StudyRun) -> float:
    """R squared of a line through the logarithm of the error, until that is a tenth."""
    errors = run.curves["relative_error"].mean(0)
    falling = np.log(errors[: np.argmax(errors < 0.1)])
    return float(np.corrcoef(falling, np.arange(len(falling)))[0, 1] ** 2)


CLAIMS: dict[str, Callable[[Results], Iterator[Finding]]] = {
    "synthetic": synthetic,
    "navigation-printed": navigation_printed,
    "navigation": navigation,
    "navigation-steps": navigation_steps,
    "navigation-drift": lambda results: iter(()),  # it only shows figure 16's claim more closely
    "navigation-mpe2": partial(comparison, "On mpe2"),
}
