"""A report's attributes as the tree of a file, and back."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from marlpe._core import storage
from marlpe.critics import Traffic, checkpoint
from marlpe.critics.base import saving
from marlpe.estimators.intervals import Estimate
from marlpe.wrappers.features import files as feature_files

Attributes = dict[str, Any]

_PLAIN = (
    "values",
    "exact",
    "explained_variance",
    "baseline_explained_variance",
    "held_out",
    "warnings",
    "settings",
)
_OF_THE_RUN = ("steps", "state_shape", "seed", "versions")
# The columns that a file holds as entries of their own, and the names of those entries.
_STORED_APART = {"discounted_return": "returns", "return": "episode_returns"}


def to_tree(whole: Attributes, teams: Mapping[str, Attributes]) -> dict[str, Any]:
    """What a team shares with the report over all agents is stored once."""
    tree = _own_to_tree(whole, {}) | {name: whole[name] for name in _OF_THE_RUN}
    tree["features"] = whole["features"] and feature_files.to_tree(whole["features"])
    tree["columns"] = list(whole["table"])
    is_one_team = len(teams) == 1
    tree["teams"] = [
        (name, None if is_one_team else _own_to_tree(team, whole["table"]))
        for name, team in teams.items()
    ]
    return tree


def from_tree(
    tree: dict[str, Any], features: Any, callables: dict[str, Callable[..., Any]]
) -> tuple[Attributes, dict[str, Attributes]]:
    """The attributes of the report over all agents, and those in which each team's differs."""
    whole = _own_from_tree(tree, callables) | {name: tree[name] for name in _OF_THE_RUN}
    whole["features"] = tree["features"] and feature_files.from_tree(tree["features"], features)
    table = whole["table"]
    whole["table"] = {name: table[name] for name in tree.get("columns") or table}
    teams: dict[str, Attributes] = {}
    for name, of_team in tree.get("teams", ()):
        teams[name] = {}
        if of_team is not None:
            teams[name] = _own_from_tree(of_team, callables)
            teams[name]["table"] = whole["table"] | teams[name]["table"]
    return whole, teams


def _own_to_tree(report: Attributes, stored_columns: dict[str, Any]) -> dict[str, Any]:
    tree = {name: report[name] for name in _PLAIN}
    table = report["table"]
    tree["table"] = {
        name: column for name, column in table.items() if column is not stored_columns.get(name)
    }
    for column, entry in _STORED_APART.items():
        tree[entry] = tree["table"].pop(column)
    tree["agent_returns"] = [
        (storage.storable_label(agent), each) for agent, each in report["agent_returns"].items()
    ]
    tree["luck"] = report["luck"]
    tree["traffic"] = asdict(report["traffic"])
    tree["critic"] = None if report["critic"] is None else saving.to_tree(report["critic"])
    return tree


def _own_from_tree(tree: dict[str, Any], callables: dict[str, Callable[..., Any]]) -> Attributes:
    report = {name: tree[name] for name in _PLAIN}
    returns = {column: tree[entry] for column, entry in _STORED_APART.items()}
    report["table"] = returns | tree.get("table", {})
    report["luck"] = tree.get("luck", {})
    report["agent_returns"] = {agent: Estimate(*each) for agent, each in tree["agent_returns"]}
    report["traffic"] = Traffic(**tree["traffic"])
    critic = tree["critic"]
    report["critic"] = None if critic is None else checkpoint.from_tree(critic, callables)
    return report
