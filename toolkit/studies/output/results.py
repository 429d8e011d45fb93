"""What a study found."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe._core.storage import FilePath
from marlpe.critics.messaging.messages import FLOAT_BITS
from marlpe.studies.output.runs import StudyRun, select_runs, stored_run
from marlpe.studies.output.summary import summary_rows, summary_text
from marlpe.studies.output.tables import full_table
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.settings import TRAFFIC, Plot
from marlpe.studies.trials.folder import Folder, trial_name
from marlpe.text import counted, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# By task and trial number: the curves by name, each (the task's runs, points).
FinishedTrials = dict[tuple[int, int], dict[str, Floats]]


class Results:
    """A study's curves, with their settings and versions.

    Attributes:
        runs: a `StudyRun` for each learner on each network in each environment.
        notes: plain sentences on what the reader should know.
    """

    def __init__(self, index: dict[str, Any], finished: FinishedTrials) -> None:
        self.settings: dict[str, Any] = index["settings"]
        self.versions: dict[str, str] = index["versions"]
        self.metrics: list[str] = index["metrics"]
        self.notes: list[str] = list(index["notes"])
        self.runs = [stored_run(run) for run in index["runs"]]
        self._n_trials = len(index["seeds"])
        dtypes: dict[str, Any] = dict.fromkeys(TRAFFIC, np.int64) | {"diverged": np.bool_}
        dtypes |= dict.fromkeys(self.metrics, float)
        for k, run in enumerate(self.runs):
            task, row = divmod(k, len(self.runs) // index["tasks"])
            run.trials = [n for n in range(self._n_trials) if (task, n) in finished]
            run.seeds = [index["seeds"][n] for n in run.trials]
            shape = (len(run.trials), len(index["points"]))
            run.curves["samples"] = np.broadcast_to(index["points"], shape)
            for name, dtype in dtypes.items():
                by_trial = [_curve(finished[task, n], name)[row] for n in run.trials]
                run.curves[name] = np.array(by_trial, dtype).reshape(shape)

    @classmethod
    def load(cls, folder: FilePath) -> Self:
        """The finished trials in a study's folder, also while it runs or after it was killed."""
        stored = Folder(folder)
        index = stored.read_index()
        finished: FinishedTrials = {}
        try:
            checks.integer("its number of tasks", index["tasks"], 1, len(index["runs"]))
            planned = list(np.ndindex(index["tasks"], len(index["seeds"])))
            for task, number in planned:
                if curves := stored.read_trial(trial_name(task, number), index["fingerprint"]):
                    finished[task, number] = curves
            results = cls(index, finished)
        except (KeyError, TypeError, IndexError, ValueError) as error:
            raise ValueError(
                f"the study in {stored.path} is damaged ({error!r:.200}): run it there again, "
                "which mends it and keeps the finished trials"
            ) from None
        if missing := len(planned) - len(finished):
            results.notes.append(
                f"{missing} of {counted(len(planned), 'trial')} have not finished, or are damaged."
            )
        return results

    @property
    def table(self) -> dict[str, NDArray[Any]]:
        """Columns, with a row for each run, trial and point. `pandas.DataFrame` takes it."""
        return full_table(self.runs)

    @property
    def summary(self) -> list[dict[str, Any]]:
        """A row for each run: its last errors with 95% intervals, and its costs."""
        return summary_rows(self.runs, self.metrics, self.settings["level"])

    def select(self, **only: Any) -> list[StudyRun]:
        """The runs with these values, or lists of values. Runs that lack a column pass its test."""
        return select_runs(self.runs, only)

    def plot(self, **settings: Any) -> "Figure":
        """A figure, from the keys of an entry of `plots`."""
        from marlpe.studies.output.figures import draw  # matplotlib is slow to load

        with errors_at():
            plot = Plot(**settings)
            title = self.settings["title"] if plot.title is None else plot.title
            return draw(self.runs, self.metrics, plot, title)

    def __str__(self) -> str:
        heading = (
            f"{self.settings['title'] or self.settings['env']}: "
            f"{counted(self._n_trials, 'trial')} of {counted(self.settings['samples'], 'sample')}"
        )
        axes = {x for plot in self.settings["plots"] for x in plot["x"]}
        summary = summary_text(self.runs, self.metrics[0], self.settings["level"], axes)
        notes = [f"Note: {printable(note)}" for note in self.notes]
        return "\n\n".join([printable(heading), summary, *notes])


def _curve(trial: dict[str, Floats], name: str) -> Floats:
    """A trial that was stored without bits had no compression."""
    if name == "bits" and name not in trial:
        return FLOAT_BITS * trial["floats"]
    return trial[name]
