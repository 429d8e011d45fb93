"""The report of a finished evaluation, with one for each team."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from marlpe.estimators.base import Columns, return_column
from marlpe.estimators.intervals import Estimate
from marlpe.estimators.outcomes import outcomes
from marlpe.evaluation.findings import Evaluation
from marlpe.reports.report import Report
from marlpe.reports.warnings import critic_warnings, run_warnings
from marlpe.text import json_ready
from marlpe.versions import versions

_FIRST_COLUMNS = ("seed", "length", "return", "discounted_return")
_UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def make_report(evaluation: Evaluation) -> Report:
    """That of all episodes so far."""
    task = evaluation.setup.task
    exact = evaluation.setup.exact
    by_agent = evaluation.estimators.agent_returns
    table, team_tables = _tables(evaluation)
    is_known = not np.isnan(table["return"]).any()
    agent_returns = by_agent.estimates() if is_known else [_UNKNOWN] * len(task.agents)
    report = Report(
        **evaluation.whole.findings(by_agent.largest_reward),
        exact=None if exact is None else evaluation.whole.weight * exact,
        table=table,
        luck=evaluation.luck.get(evaluation.whole, {}),
        agent_returns=dict(zip(task.agents, agent_returns, strict=True)),
        steps=int(table["length"].sum()),
        features=evaluation.featuriser.features if evaluation.whole.critic else None,
        state_shape=evaluation.featuriser.state_shape,
        warnings=[*evaluation.setup.notes, *evaluation.estimators.infos.warnings()],
        settings=json_ready(_settings(evaluation) | evaluation.as_given),
        seed=task.seed,
        versions=dict(versions()),
        teams={},
    )
    teams = {
        name: _team_report(evaluation, report, name, team_tables[name])
        for name, team in evaluation.teams.items()
        if team is not evaluation.whole
    }
    report.warnings.extend(run_warnings(replace(report, teams=teams), by_agent))
    return replace(report, teams=teams or dict.fromkeys(evaluation.teams, report))


def _team_report(evaluation: Evaluation, whole: Report, name: str, table: Columns) -> Report:
    team = evaluation.teams[name]
    largest_reward = evaluation.largest_reward
    report = replace(
        whole,
        **team.findings(largest_reward),
        exact=None,
        table=table,
        luck=evaluation.luck.get(team, {}),
        agent_returns={agent: whole.agent_returns[agent] for agent in team.agents},
        warnings=[],
        settings=whole.settings | {"team": name},
    )
    report.warnings.extend(critic_warnings(report, largest_reward))
    return report


def _settings(evaluation: Evaluation) -> dict[str, Any]:
    setup = evaluation.setup
    quantity = setup.task.quantity
    seen_limit = evaluation.estimators.endings.time_limit
    return {
        "env": setup.env_name,
        "policy": setup.policy_name,
        "gamma": quantity.gamma,
        "horizon": seen_limit or quantity.horizon or evaluation.featuriser.horizon,
        "continuing": quantity.continuing,
        "step_cap": setup.step_cap,
        "view": setup.task.view,
        "score": setup.score,
        "copies": setup.copies,
        "info": list(evaluation.estimators.infos.by_key()),
    }


def _tables(evaluation: Evaluation) -> tuple[Columns, dict[str, Columns]]:
    """That over all agents; and each of several teams', with its own returns and outcomes."""
    whole = evaluation.whole
    table = whole.estimators.by_episode() | evaluation.estimators.by_episode()
    own = {
        name: team.estimators.by_episode()
        for name, team in evaluation.teams.items()
        if team is not whole
    }
    returns = {name: columns["return"] for name, columns in own.items()}
    by_column = {_team_column(evaluation, name): column for name, column in returns.items()}
    table |= by_column
    table = {name: table[name] for name in _FIRST_COLUMNS if name in table} | table

    setup = evaluation.setup
    if evaluation.estimators.endings.n_cut and not setup.task.quantity.continuing:
        # The sum of an episode's first rewards is not its return.
        sums = ["return", *map(return_column, whole.agents), *by_column]
        for name in table.keys() & sums:
            table[name][table["length"] == setup.step_cap] = math.nan

    largest_reward = evaluation.estimators.agent_returns.largest_reward
    results = outcomes(returns, largest_reward) if own else {}
    return table, {name: table | columns | results[name] for name, columns in own.items()}


def _team_column(evaluation: Evaluation, name: str) -> str:
    """The agents `guard` and `guard_1` are the team `guard`, and the first keeps its column."""
    is_an_agents = name in evaluation.whole.agents and evaluation.teams[name].agents != (name,)
    return return_column(f"team_{name}" if is_an_agents else name)
