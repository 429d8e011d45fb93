"""What a study found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from marlpe._core import checks, storage
from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import Estimate, estimate
from marlpe.metrics import cost_to_reach
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.grid import fill, spelled
from marlpe.studies.spec.settings import Plot, as_list
from marlpe.studies.trials.curve import TRAFFIC
from marlpe.studies.trials.folder import Folder, trial_name
from marlpe.text import counted, printable, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COSTS = ("samples", "rounds", "floats")


@dataclass
class StudyRun:
    """One learner on one network in one environment.

    Attributes:
        columns: its labels and settings, as in the table.
        agrees: whether each point was measured on a copy, after `agree()`.
        tuned: the settings that tuning chose.
        trials: the numbers of its finished trials.
        curves: `samples`, the traffic, `diverged` and each metric, as (trials, points).
        templates: its labels, with `{column}` for each setting that they tell.
    """

    columns: dict[str, Any]
    agrees: bool
    tuned: list[str]
    trials: list[int] = field(default_factory=list)
    curves: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    templates: dict[str, str] = field(default_factory=dict, repr=False)

    def _spellings(self, name: str) -> list[str]:
        """What selects it in a column. A label may leave open what only tuning can tell."""
        spellings = [spelled(self.columns[name])]
        if name in self.templates:
            fixed = {key: value for key, value in self.columns.items() if key not in self.tuned}
            spellings.append(fill(self.templates[name], fixed))
        return spellings


class Results:
    """A study's curves, with their settings and versions.

    Attributes:
        runs: a `StudyRun` for each point of the grid.
        notes: plain sentences on what the reader should know.
    """

    def __init__(self, index: dict[str, Any], trials: Mapping[tuple[int, int], Any]) -> None:
        self.settings: dict[str, Any] = index["settings"]
        self.versions: dict[str, str] = index["versions"]
        self.metrics: list[str] = index["metrics"]
        self.notes: list[str] = list(index["notes"])
        self.runs = [StudyRun(**run) for run in index["runs"]]
        self._seeds, each = index["seeds"], len(self.runs) // index["tasks"]
        for k, run in enumerate(self.runs):
            task, place = divmod(k, each)
            run.trials = [n for n in range(len(self._seeds)) if (task, n) in trials]
            shape = len(run.trials), len(index["points"])
            run.curves["samples"] = np.broadcast_to(index["points"], shape)
            kinds = dict.fromkeys(TRAFFIC, np.int64) | {"diverged": np.bool_}
            for name in (*kinds, *self.metrics):
                rows = [trials[task, n][name][place] for n in run.trials]
                run.curves[name] = np.array(rows, kinds.get(name, float)).reshape(shape)

    @classmethod
    def load(cls, folder: storage.FilePath) -> Self:
        """The finished trials in a study's folder, also while it runs or after it was killed."""
        index = (stored := Folder(folder)).read_index()
        try:
            wanted = np.ndindex(index["tasks"], len(index["seeds"]))
            read = {
                (t, n): stored.read_trial(trial_name(t, n), index["fingerprint"]) for t, n in wanted
            }
            results = cls(index, {key: curves for key, curves in read.items() if curves})
        except (KeyError, TypeError, IndexError) as error:
            raise ValueError(f"the study in {stored.path} is damaged: {error!r}") from None
        if missing := list(read.values()).count(None):
            results.notes.append(f"{missing} of {counted(len(read), 'trial')} have not finished.")
        return results

    @property
    def table(self) -> dict[str, NDArray[Any]]:
        """Columns, with a row for each run, trial and point. `pandas.DataFrame` takes it."""
        sizes, columns = [run.curves["samples"].size for run in self.runs], {}
        for name in self._names():
            values = [run.columns.get(name) for run in self.runs]
            is_mixed = len({type(value) for value in values}) > 1
            columns[name] = np.array(values, object if is_mixed else None).repeat(sizes)
        parts = [self._rows(run) for run in self.runs]
        return columns | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    @property
    def summary(self) -> list[dict[str, Any]]:
        """A row for each run: its last errors with 95% intervals, and its costs."""
        return [
            {name: run.columns.get(name) for name in self._names()} | dict(self._outcome(run))
            for run in self.runs
            if run.trials
        ]

    def select(self, **only: Any) -> list[StudyRun]:
        """The runs with these values, or lists of values. Runs that lack a column pass its test."""
        runs = self.runs
        for name, wanted in only.items():
            checks.choice("a column", name, self._names())
            found = {s: 0 for r in self.runs if name in r.columns for s in r._spellings(name)}
            kept = {checks.choice(name, spelled(value), found) for value in as_list(wanted)}
            runs = [r for r in runs if name not in r.columns or kept & {*r._spellings(name)}]
        return runs

    def plot(self, **settings: Any) -> "Figure":
        """A figure, from the keys of an entry of `plots`."""
        from marlpe.studies.output.figures import draw

        with errors_at():
            return draw(self, Plot(**settings))

    def __str__(self) -> str:
        rows, metric, level = self.summary, self.metrics[0], self.settings["level"]
        named = [n for n in self._names() if n == "network" or n.startswith("env_")]
        named = [n for n in named if len({row[n] for row in rows}) > 1]
        tuned = list(dict.fromkeys(name for run in self.runs for name in run.tuned))
        named += ["learner", *(name for name in tuned if name in self._names())]
        reached = [f"{cost}_to_level" for cost in COSTS[:2] if level]
        heads = [f"{cost} to {level:g}" for cost in COSTS[:2] if level]
        lines = [[*named, f"{metric} (95%)", "rounds", *heads]]
        for row in rows:
            mean, low, high = (f"{row[metric + end]:.3g}" for end in ("", "_low", "_high"))
            error = f"{mean} ({low} to {high})" if row["trials"] > 1 else mean
            if row["diverged"]:
                error = f"diverged in {row['diverged']} of {row['trials']}"
            costs = [f"{row[name]:,.0f}" for name in ("rounds", *reached)]
            if level and (count := row["trials_to_level"]) < row["trials"]:
                costs[1:] = [f"{count} of {row['trials']}" if count else "never"] * len(reached)
            lines.append(
                [*("" if row[n] is None else spelled(row[n]) for n in named), error, *costs]
            )
        heading = (
            f"{self.settings['title'] or self.settings['env']}: "
            f"{counted(len(self._seeds), 'trial')} of {counted(self.settings['samples'], 'sample')}"
        )
        notes = [f"Note: {printable(note)}" for note in self.notes]
        return "\n\n".join([printable(heading), table(lines), *notes])

    def _names(self) -> list[str]:
        """The columns that describe runs: the environment's, the network's, the learner's."""
        names = dict.fromkeys(name for run in self.runs for name in run.columns)
        return sorted(names, key=lambda n: (not n.startswith("env_"), not n.startswith("network")))

    def _rows(self, run: StudyRun) -> dict[str, NDArray[Any]]:
        trials = np.array(run.trials, int).repeat(run.curves["samples"].shape[1])
        rows = {"trial": trials, "seed": np.array(self._seeds)[trials]}
        return rows | {name: curve.ravel() for name, curve in run.curves.items()}

    def _outcome(self, run: StudyRun) -> Iterator[tuple[str, Any]]:
        yield from (
            ("trials", len(run.trials)),
            ("diverged", int(run.curves["diverged"][:, -1].sum())),
        )
        yield from ((name, float(run.curves[name][:, -1].mean())) for name in COSTS)
        for name in self.metrics:
            last = _estimate(run.curves[name][:, -1])
            yield from zip((name, f"{name}_low", f"{name}_high"), last, strict=True)
        if level := self.settings["level"]:
            errors = run.curves[self.metrics[0]]
            for name in COSTS:
                costs = cost_to_reach(level, errors, run.curves[name])
                yield f"{name}_to_level", float(costs.mean())
            yield "trials_to_level", int(np.isfinite(costs).sum())


def _estimate(errors: Floats) -> Estimate:
    return estimate(errors) if np.isfinite(errors).all() else Estimate(np.inf, np.nan, np.nan)
