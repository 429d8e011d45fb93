"""Results as text for a terminal, and as JSON."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marlpe.estimators.intervals import Estimate
    from marlpe.reports.report import Report

_MOST_AGENTS_LISTED = 12
_HARMLESS = "\xa0\u2009\u202f\u3000\u200c\u200d"  # spaces and joiners of ordinary writing


def printable(text: object) -> str:
    """Users' text, with anything that a terminal would act on spelled out."""
    return "".join(c if c.isprintable() or c in _HARMLESS else repr(c)[1:-1] for c in str(text))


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
        else "whole episodes"
    )
    return f"gamma {settings['gamma']:g}, {span}"


def describe_fit(report: "Report") -> str:
    critic, clock = report.explained_variance, report.baseline_explained_variance
    return f"{critic:.2f} of held-out variance  (the clock alone: {clock:.2f})"


def report_text(report: "Report") -> str:
    settings, critic = report.settings, report.critic
    heading = (
        f"{settings['env']}: {counted(len(report.agents), 'agent')}, policy {settings['policy']}, "
        f"{describe_quantity(settings)}",
        f"{counted(report.episodes, 'episode')}, {counted(report.steps, 'step')}, "
        f"seed {report.seed}; {type(critic).__name__} with "
        f"{counted(critic.n_features, 'feature')}, network {settings['network']}",
    )
    notes = [f"Warning: {printable(warning)}" for warning in report.warnings]
    return "\n\n".join(["\n".join(map(printable, heading)), table(list(_rows(report))), *notes])


def _rows(report: "Report") -> Iterator[tuple[str, str]]:
    values, settings, traffic = report.values, report.settings, report.traffic
    spread = f"  (agents from {number(values.min())} to {number(values.max())})"
    yield "critic's value", number(report.value) + spread * (len(values) > 1)
    yield "Monte Carlo", interval(report.monte_carlo)
    if report.exact is not None:
        yield "exact value", number(report.exact)
    label = f"sum of {settings['step_cap']} rewards" if settings["continuing"] else "episode return"
    yield label, interval(report.episode_return)
    if 1 < len(values) <= _MOST_AGENTS_LISTED:
        yield from ((f"  {agent}", interval(each)) for agent, each in report.agent_returns.items())
    if report.explained_variance is not None:
        yield "critic explains", describe_fit(report)
    counts = {"round": traffic.rounds, "message": traffic.messages, "float": traffic.floats}
    yield "traffic", ", ".join(counted(count, noun) for noun, count in counts.items())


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
    if type(thing).__module__ == "marlpe.critics.rules.schedules":
        return repr(thing)
    return str(getattr(thing, "__name__", type(thing).__name__))


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"
