"""Results as text for a terminal, and as JSON."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marlpe.estimate import Estimate
    from marlpe.report import Report

_MOST_AGENTS_LISTED = 12


def printable(text: object) -> str:
    """Users' text, with anything that a terminal would act on spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def number(value: float) -> str:
    return f"{value + 0.0:.5g}"


def interval(estimate: "Estimate") -> str:
    mean, low, high = map(number, estimate)
    return (
        f"{mean}  (95%: {low} to {high})"
        if math.isfinite(estimate.low)
        else f"{mean}  (no interval)"
    )


def table(rows: Sequence[Sequence[object]]) -> str:
    """Indented columns, aligned on the left."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)) for row in cells)
    return "\n".join(f"  {line}".rstrip() for line in lines)


def describe_quantity(settings: dict[str, Any]) -> str:
    horizon = settings["horizon"]
    span = (
        f"horizon {horizon}"
        if horizon
        else "continuing"
        if settings["continuing"]
        else "no time limit"
    )
    return f"gamma {settings['gamma']:g}, {span}"


def report_text(report: "Report") -> str:
    settings, traffic, n = report.settings, report.traffic, len(report.agents)
    spread = f"agents from {number(report.values.min())} to {number(report.values.max())}"
    rows = [
        ("critic's value", f"{number(report.value)}  ({spread})" if n > 1 else number(report.value))
    ]
    rows.append(("Monte Carlo", interval(report.monte_carlo)))
    if report.exact is not None:
        rows.append(("exact value", number(report.exact)))
    label = f"sum of {settings['step_cap']} rewards" if settings["continuing"] else "episode return"
    rows.append((label, interval(report.episode_return)))
    if 1 < n <= _MOST_AGENTS_LISTED:
        rows += [(f"  {agent}", interval(each)) for agent, each in report.agent_returns.items()]
    if report.explained_variance is not None:
        fit = f"{report.explained_variance:.2f} of held-out variance"
        rows.append(
            (
                "critic explains",
                f"{fit}  (the clock alone: {report.baseline_explained_variance:.2f})",
            )
        )
    rows.append(
        (
            "traffic",
            f"{_count(traffic.rounds, 'round')}, {_count(traffic.messages, 'message')}, {_count(traffic.floats, 'float')}",
        )
    )
    heading = [
        f"{settings['env']}: {_count(n, 'agent')}, policy {settings['policy']}, {describe_quantity(settings)}",
        f"{_count(report.episodes, 'episode')}, {_count(report.steps, 'step')}, seed {report.seed}; "
        f"{type(report.critic).__name__} with {_count(report.critic.n_features, 'feature')}, network {settings['network']}",
    ]
    notes = [f"Warning: {printable(warning)}" for warning in report.warnings]
    return "\n\n".join(["\n".join(map(printable, heading)), table(rows), *notes])


def json_ready(value: Any) -> Any:
    """Plain dicts, lists and numbers. JSON has no infinity or NaN, so those become `None`."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else name_of(value)


def name_of(thing: Any) -> str:
    """A short description that holds no memory address, so that equal runs give equal reports."""
    if isinstance(thing, str):
        return thing
    if hasattr(thing, "func"):  # functools.partial
        return name_of(thing.func)
    if type(thing).__module__ == "marlpe.critics.schedules":
        return repr(thing)
    return str(getattr(thing, "__name__", type(thing).__name__))


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"
