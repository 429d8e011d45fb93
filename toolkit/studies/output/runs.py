"""A study's runs, and the columns that describe them."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from marlpe._core import checks
from marlpe.studies.spec.labels import as_text, fill
from marlpe.studies.spec.settings import METRICS, TRAFFIC, as_list
from marlpe.studies.trials.plan import Combination, StudyPlan

_RESERVED = {"network", "trial", "seed", "samples", "diverged", *TRAFFIC, *METRICS}


@dataclass
class StudyRun:
    """One learner on one network in one environment.

    Attributes:
        columns: its labels and settings, as in the table.
        agrees: whether each point was measured on a copy, after `agree()`.
        tuned: the columns whose values tuning chose.
        templates: its labels, with `{column}` for each setting that they hold.
        trials: the numbers of its finished trials.
        seeds: their seeds.
        curves: `samples`, the traffic, `diverged` and each metric, as (trials, points).
    """

    columns: dict[str, Any]
    agrees: bool
    tuned: list[str]
    templates: dict[str, str] = field(default_factory=dict, repr=False)
    trials: list[int] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list, repr=False)
    curves: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)

    def last(self, name: str) -> NDArray[Any]:
        """A curve's last point in each trial."""
        return self.curves[name][:, -1]

    def has_number(self, column: str) -> bool:
        return type(self.columns.get(column)) in (int, float)


def describe_run(plan: StudyPlan, task: int, combination: Combination, agrees: bool) -> StudyRun:
    """A run with no trials yet. A setting that only other runs name is shown at its default."""
    network = plan.networks[combination.network]
    learner = plan.learners[combination.learner]
    learner_cells = learner.columns[combination.candidate]

    columns = plan.task_columns[task] | network.columns
    for key, default in network.defaults.items():
        if key in plan.network_settings:
            columns.setdefault(f"network_{key}", default)
    columns |= {_learner_column(key): cell for key, cell in learner_cells.items()}
    for key, default in learner.defaults.items():
        if key in plan.learner_settings:
            columns.setdefault(_learner_column(key), default)

    placeholders = {key: f"{{{_learner_column(key)}}}" for key in learner_cells}
    templates = {"learner": fill(learner.template, learner.defaults | placeholders)}
    if plan.network_settings:
        placeholders = {key: f"{{network_{key}}}" for key in ("name", *network.settings)}
        templates["network"] = fill(network.template, network.defaults | placeholders)
    else:
        del columns["network_name"]  # the label says it already
    return StudyRun(columns, agrees, list(map(_learner_column, learner.tuned)), templates)


def stored_run(stored: dict[str, Any]) -> StudyRun:
    """A run from a study's index. The table may since have taken the name of a setting."""
    run = StudyRun(**stored)
    for name in run.columns.keys() & TRAFFIC:
        column = _learner_column(name)
        run.columns = {column if key == name else key: cell for key, cell in run.columns.items()}
        run.tuned = [column if key == name else key for key in run.tuned]
        placeholder = {name: f"{{{column}}}"}
        run.templates = {key: fill(text, placeholder) for key, text in run.templates.items()}
    return run


def column_names(runs: list[StudyRun]) -> list[str]:
    """The columns of any of the runs: the environment's, the network's, then the learner's."""
    names = dict.fromkeys(name for run in runs for name in run.columns)
    return sorted(names, key=lambda n: (not n.startswith("env_"), not n.startswith("network")))


def select_runs(runs: list[StudyRun], only: dict[str, Any]) -> list[StudyRun]:
    """The runs with one of the given values in each given column that they have."""
    kept = runs
    for name, values in only.items():
        checks.choice("a column", name, column_names(runs))
        known = dict.fromkeys(text for run in runs for text in _spellings(run, name))
        wanted = {checks.choice(name, as_text(value), known) for value in as_list(values)}
        kept = [
            run for run in kept if name not in run.columns or wanted & set(_spellings(run, name))
        ]
    return kept


def label_before_tuning(run: StudyRun, column: str) -> str:
    """A run's label in a column, with placeholders for what only tuning can tell."""
    untuned = {key: cell for key, cell in run.columns.items() if key not in run.tuned}
    return fill(run.templates.get(column, run.columns[column]), untuned)


def _spellings(run: StudyRun, column: str) -> list[str]:
    """What selects a run in a column. A label may leave open what only tuning can tell."""
    spellings = [as_text(run.columns[column])] if column in run.columns else []
    if column in run.templates:
        spellings.append(label_before_tuning(run, column))
    return spellings


def _learner_column(setting: str) -> str:
    """The column of a learner's setting, which keeps out of the way of the table's own."""
    is_taken = setting in _RESERVED or setting.startswith(("env_", "network_"))
    return f"learner_{setting}" if is_taken else setting
