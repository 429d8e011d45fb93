"""Reports and comparisons as text for a terminal."""

import math
from collections.abc import Iterator
from typing import Any

from marlpe.estimators.intervals import Estimate
from marlpe.reports.summary import Summary
from marlpe.text import counted, number, printable, table

_MOST_AGENTS_LISTED = 12


def report_text(summary: Summary, critic_name: str, n_features: int) -> str:
    """Two lines on what was run, a table of the results, and the warnings."""
    settings = summary.settings
    task = (
        f"{settings['env']}: {counted(len(summary.agents), 'agent')}, "
        f"policy {settings['policy']}, {describe_quantity(settings)}"
    )
    run = (
        f"{counted(summary.episodes, 'episode')}, {counted(summary.steps, 'step')}, "
        f"seed {summary.seed}; {critic_name} with {counted(n_features, 'feature')}, "
        f"network {settings['network']}"
    )
    heading = f"{printable(task)}\n{printable(run)}"
    if settings.get("score"):
        heading += f"\nScored by {printable(settings['score'])}"
    warnings = [f"Warning: {printable(warning)}" for warning in summary.warnings]
    return "\n\n".join([heading, table(list(_result_rows(summary))), *warnings])


def comparison_text(
    summaries: dict[str, Summary], differences: dict[tuple[str, str], Estimate]
) -> str:
    """A table of the policies, a table of the differences (a, b), and the warnings."""
    settings = next(iter(summaries.values())).settings
    policy_rows = [
        (name, _interval(summary.monte_carlo), number(summary.value), f"{summary.episodes:,}")
        for name, summary in summaries.items()
    ]
    difference_rows = [(f"{a} - {b}", _interval(each)) for (a, b), each in differences.items()]
    together = ", holding for all pairs at once" if len(differences) > 1 else ""
    parts = [
        printable(f"{settings['env']}: {describe_quantity(settings)}"),
        table([("policy", "Monte Carlo", "critic's value", "episodes"), *policy_rows]),
        table([("paired difference", f"Monte Carlo{together}"), *difference_rows]),
    ]
    for name, summary in summaries.items():
        parts += [printable(f"Warning for {name}: {warning}") for warning in summary.warnings]
    return "\n\n".join(parts)


def describe_quantity(settings: dict[str, Any]) -> str:
    discount = f"gamma {settings['gamma']:g}"
    if settings["horizon"]:
        return f"{discount}, horizon {settings['horizon']}"
    return f"{discount}, continuing" if settings["continuing"] else f"{discount}, whole episodes"


def describe_fit(summary: Summary) -> str:
    return (
        f"{summary.explained_variance:.2f} of held-out variance  "
        f"(the clock alone: {summary.baseline_explained_variance:.2f})"
    )


def _result_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    n_agents = len(summary.values)
    value = number(summary.value)
    if n_agents > 1:
        value += f"  (agents from {number(summary.values.min())} to {number(summary.values.max())})"
    yield "critic's value", value
    yield "Monte Carlo", _interval(summary.monte_carlo)
    if summary.exact is not None:
        yield "exact value", number(summary.exact)
    settings = summary.settings
    label = f"sum of {settings['step_cap']} rewards" if settings["continuing"] else "episode return"
    yield label, _interval(summary.episode_return)
    if 1 < n_agents <= _MOST_AGENTS_LISTED and not math.isnan(summary.episode_return.mean):
        for agent, agent_return in summary.agent_returns.items():
            yield f"  {agent}", _interval(agent_return)
    if summary.explained_variance is not None:
        yield "critic explains", describe_fit(summary)
    counts = [counted(summary.traffic[f"{noun}s"], noun) for noun in ("round", "message", "float")]
    yield "traffic", ", ".join(counts)


def _interval(estimate: Estimate) -> str:
    if math.isnan(estimate.mean):
        return "unknown, since some episodes never end"
    mean, low, high = map(number, estimate)
    if math.isfinite(estimate.low):
        return f"{mean}  (95%: {low} to {high})"
    return f"{mean}  (no interval)"
