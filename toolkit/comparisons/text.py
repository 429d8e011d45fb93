"""Comparisons as text for a terminal: a line for each policy and team."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import filterfalse

from marlpe.comparisons.standings import Standing, Standings
from marlpe.reports.text import describe_interval, describe_quantity, describe_return
from marlpe.reports.warnings import concerns_only_a_critic
from marlpe.text import counted, number, printable, table

_MOST_WARNINGS = 4
_MOST_NAMES = 3


def comparison_text(standings: Standings, warnings: Mapping[str, list[str]]) -> str:
    """A table for each team, and the warnings, which come by the name of the policy."""
    settings = standings.settings
    parts = [f"{printable(settings['env'])}: {describe_quantity(settings)}\n{_runs(standings)}"]
    for team, of_team in standings.by_team.items():
        title = "" if team is None else f"Team {printable(team)}\n"
        parts.append(title + _table(of_team, describe_return(settings)))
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
    counts = {each.episodes for each in of_team}
    episodes = counted(min(counts), "episode")
    text = f"{episodes} each" if len(counts) == 1 else f"at least {episodes} each"
    for each in of_team:
        if each.by_training_seed is not None:
            n_seeds = len(each.by_training_seed)
            return f"{text}; intervals are over {counted(n_seeds, 'training seed')}"
    return text


def _table(standings: list[Standing], return_name: str) -> str:
    has_winners = any(each.win_rate is not None for each in standings)
    rows = [["policy", return_name, f"minus {standings[0].policy}", "discounted", "wins"]]
    for each in standings:
        difference = "" if each.difference is None else describe_interval(each.difference, "+")
        episode_return = describe_interval(each.episode_return)
        wins = f"{each.win_rate or 0:.1%}"
        rows.append([each.policy, episode_return, difference, number(each.discounted), wins])
    return table(rows if has_winners else [row[:-1] for row in rows])
