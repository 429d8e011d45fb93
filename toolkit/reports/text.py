"""Reports as text for a terminal."""

import math
from collections.abc import Iterator
from typing import Any

from marlpe.critics.messaging.messages import FLOAT_BITS
from marlpe.estimators.intervals import Estimate
from marlpe.reports.summary import Summary
from marlpe.text import counted, number, printable, table

_MOST_AGENTS_LISTED = 12
_Rows = Iterator[tuple[str, str]]


def report_text(summary: Summary, critic: str) -> str:
    """Two lines on what was run, a table of the results, and the warnings."""
    settings = summary.settings
    task = (
        f"{settings['env']}: {counted(len(summary.agents), 'agent')}, "
        f"policy {settings['policy']}, {describe_quantity(settings)}"
    )
    run = (
        f"{counted(summary.episodes, 'episode')}, {counted(summary.steps, 'step')}, "
        f"seed {summary.seed}; {critic}"
    )
    if settings["critic"] is not None:
        run += f", network {settings['network']}"
    heading = [task, run]
    if settings.get("score"):
        heading.append(f"Scored by {settings['score']}")
    rows = _rows_by_team(summary) if len(summary.teams) > 1 else _rows_of_one_team(summary)
    warnings = [f"Warning: {printable(warning)}" for warning in summary.warnings]
    return "\n\n".join(["\n".join(map(printable, heading)), table(list(rows)), *warnings])


def describe_quantity(settings: dict[str, Any]) -> str:
    parts = [f"gamma {settings['gamma']:g}"]
    if settings["horizon"]:
        parts.append(f"horizon {settings['horizon']}")
    else:
        parts.append("continuing" if settings["continuing"] else "whole episodes")
    if settings.get("team_reward") == "sum":
        parts.append("rewards summed over agents")
    return ", ".join(parts)


def describe_return(settings: dict[str, Any]) -> str:
    """What `episode_return` is."""
    return f"sum of {settings['step_cap']} rewards" if settings["continuing"] else "episode return"


def describe_fit(summary: Summary) -> str:
    explained = f"{summary.explained_variance:.2f} of held-out variance"
    baseline = summary.baseline_explained_variance
    return explained if baseline is None else f"{explained}  (the clock alone: {baseline:.2f})"


def describe_interval(estimate: Estimate, sign: str = "") -> str:
    """With `sign` "+", a positive mean has its sign too."""
    if math.isnan(estimate.mean):
        return "unknown, since some episodes never end"
    mean, low, high = map(number, estimate)
    return _with_interval(sign + mean if estimate.mean > 0 else mean, low, high, estimate)


def _describe_rate(rate: Estimate) -> str:
    mean, low, high = (f"{each:.1%}" for each in rate)
    return _with_interval(mean, low, high, rate)


def _with_interval(mean: str, low: str, high: str, estimate: Estimate) -> str:
    is_known = math.isfinite(estimate.low)
    return f"{mean}  (95%: {low} to {high})" if is_known else f"{mean}  (no interval)"


def _rows_of_one_team(summary: Summary) -> _Rows:
    yield from _return_rows(summary)
    yield from _episode_rows(summary)
    yield from _value_rows(summary)


def _rows_by_team(summary: Summary) -> _Rows:
    for name, team in summary.teams.items():
        yield f"team {name}", counted(len(team.agents), "agent")
        for label, text in (*_return_rows(team), *_value_rows(team)):
            yield f"  {label}", text
        yield "", ""
    means = [abs(team.monte_carlo.mean) for team in summary.teams.values()]
    if abs(summary.monte_carlo.mean) > 1e-6 * max(means):  # or else they cancel
        yield "all agents together", ""
        for name in ("episode_return", "monte_carlo"):
            yield from ((f"  {label}", text) for label, text in _mean_rows(summary, name))
    yield from _episode_rows(summary)


def _mean_rows(summary: Summary, name: str) -> _Rows:
    """Those of `episode_return` or `monte_carlo`."""
    label = "Monte Carlo value" if name == "monte_carlo" else describe_return(summary.settings)
    yield label, describe_interval(getattr(summary, name))
    if saved := summary.episodes_saved[name]:
        narrower = describe_interval(summary.estimate[name])
        yield "  with the critic", f"{narrower}, which saves {counted(saved, 'episode')}"


def _return_rows(summary: Summary) -> _Rows:
    yield from _mean_rows(summary, "episode_return")
    is_known = not math.isnan(summary.episode_return.mean)
    if is_known and 1 < len(summary.agents) <= _MOST_AGENTS_LISTED:
        for agent, agent_return in summary.agent_returns.items():
            yield f"  {agent}", describe_interval(agent_return)
    if summary.win_rate is None or summary.draw_rate is None:
        return
    shares_rewards = summary.draw_rate.mean == 1 and summary.monte_carlo.mean != 0
    if not shares_rewards:  # partners always draw, and that is no news
        yield "wins", _describe_rate(summary.win_rate)
        if summary.draw_rate.mean > 0:
            yield "draws", _describe_rate(summary.draw_rate)


def _episode_rows(summary: Summary) -> _Rows:
    is_fixed = summary.steps == summary.episodes * (summary.settings["horizon"] or 0)
    if not (is_fixed or summary.settings["continuing"]):
        yield "episode length", describe_interval(summary.episode_length)
    for key, estimate in summary.info.items():
        yield key, describe_interval(estimate)


def _describe_who_is_left(summary: Summary, n_left: int) -> str:
    if not n_left:
        return "all its agents, though each has crashed or lied"
    who = counted(len(summary.faulty), "other")
    if len(summary.faulty) <= _MOST_AGENTS_LISTED:
        who = ", ".join(map(str, summary.faulty))
    return f"the {counted(n_left, 'agent')} left, without {who} (crashed or lying)"


def _value_rows(summary: Summary) -> _Rows:
    yield from _mean_rows(summary, "monte_carlo")
    if summary.exact is not None:
        yield "exact value", number(summary.exact)
    if summary.value is None:
        return
    value = number(summary.value)
    faulty = set(summary.faulty)
    left = summary.values[[agent not in faulty for agent in summary.agents]]
    if len(left) > 1:
        value += f"  (agents from {number(left.min())} to {number(left.max())})"
    yield "critic's value", value
    if faulty:
        yield "  of the rewards of", _describe_who_is_left(summary, len(left))
    if summary.explained_variance is not None:
        yield "critic explains", describe_fit(summary)
    if len(summary.values) > 1:
        traffic = summary.traffic
        counts = [counted(traffic[f"{noun}s"], noun) for noun in ("round", "message", "float")]
        if traffic["bits"] != FLOAT_BITS * traffic["floats"]:
            counts.append(counted(traffic["bits"], "bit"))
        yield "traffic", ", ".join(counts)
