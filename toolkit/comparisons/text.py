"""Comparisons as text for a terminal: a line for each policy and team."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import filterfalse

from marlpe.comparisons.standings import Standing, Standings
from marlpe.estimators.intervals import Estimate
from marlpe.reports.text import describe_interval, describe_quantity
from marlpe.reports.warnings import concerns_only_a_critic
from marlpe.text import counted, number, printable, table

_MOST_WARNINGS = 4
_MOST_NAMES = 3


def comparison_text(standings: Standings, warnings: Mapping[str, list[str]]) -> str:
    """A table for each team, one for `info`, and the warnings, which come by policy."""
    settings = standings.settings
    parts = [f"{printable(settings['env'])}: {describe_quantity(settings)}\n{_runs(standings)}"]
    for team, of_team in standings.by_team.items():
        title = "" if team is None else f"Team {printable(team)}\n"
        parts.append(title + _table(of_team, standings.quantity))
    if any(standings.info.values()):
        parts.append(_info_table(standings.info))
    return "\n\n".join([*parts, *warnings_text(warnings)])


def warnings_text(warnings: Mapping[str, list[str]]) -> Iterator[str]:
    """The first few warnings on the returns of several named runs, and each only once."""
    names_by_warning: dict[str, dict[str, None]] = defaultdict(dict)
    for name, of_name in warnings.items():
        for warning in filterfalse(concerns_only_a_critic, of_name):
            names_by_warning[warning][name] = None
    for warning, names in list(names_by_warning.items())[:_MOST_WARNINGS]:
        whose = ", ".join(names) if len(names) <= _MOST_NAMES else f"{len(names)} policies"
        yield printable(f"Warning for {whose}: {warning}")
    if len(names_by_warning) > _MOST_WARNINGS:
        yield f"The reports hold {counted(len(names_by_warning) - _MOST_WARNINGS, 'more warning')}."


def _runs(standings: Standings) -> str:
    of_team = next(iter(standings.by_team.values()))
    fewest = min(standings.episodes)
    most = max(standings.episodes)
    text = f"{counted(most, 'episode')} each"
    if fewest < most:
        text = f"{fewest:,} to {text}"
        if not standings.settings.get("precision"):  # a difference is not quite that of the means
            text += ", of which a difference takes those that both have"
    for each in of_team:
        if each.by_training_seed is not None:
            n_seeds = len(each.by_training_seed)
            return f"{text}; intervals are over {counted(n_seeds, 'training seed')}"
    return text


def _table(standings: list[Standing], quantity: str) -> str:
    rows = [("policy", quantity, f"minus {standings[0].policy}", "discounted", "wins")]
    for each in standings:
        difference = "" if each.difference is None else describe_interval(each.difference, "+")
        discounted = "" if each.discounted is None else number(each.discounted)
        wins = "" if each.win_rate is None else f"{each.win_rate:.1%}"
        rows.append((each.policy, describe_interval(each.score), difference, discounted, wins))
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return table(list(zip(*filled, strict=True)))


def _info_table(info: Mapping[str, Mapping[str, Estimate]]) -> str:
    keys = next(iter(info.values()))
    rows = [[name, *map(describe_interval, means.values())] for name, means in info.items()]
    return table([["policy", *keys], *rows])
