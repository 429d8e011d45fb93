"""A study from start to end: tuning, trials, tables and figures."""

import importlib
import pickle
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from marlpe._core.arrays import Floats
from marlpe.parallel.pool import Pool
from marlpe.progress import progress_bar
from marlpe.studies.output.lines import arrange
from marlpe.studies.output.results import Results, StudyRun
from marlpe.studies.output.tables import write_rows, write_table
from marlpe.studies.planning import columns_of
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.grid import require_distinct
from marlpe.studies.spec.settings import Plot, StudySettings
from marlpe.studies.trials import tuning
from marlpe.studies.trials.folder import Folder
from marlpe.studies.trials.plan import Combination, StudyPlan, Trial
from marlpe.studies.trials.trial import run_trial
from marlpe.text import json_ready
from marlpe.versions import study_versions

Trials = dict[tuple[int, int], dict[str, Floats]]  # by task and number


@dataclass
class Execution:
    settings: StudySettings
    plan: StudyPlan
    runs: list[StudyRun]
    fingerprint: str
    pool: Pool
    folder: Folder | None

    def run(self, progress: bool | None) -> Results:
        settings, plan, index = self.settings, self.plan, self._index()
        figures = self._figures(Results(index, {}))
        index["files"] += [f"{name}.{ending}" for name in figures for ending in ("png", "pdf")]
        tuned = [cell for cell in plan.cells() if plan.learners[cell.learner].tuned]
        tasks, n_tuning = range(len(plan.tasks)), settings.tuning.trials * bool(tuned)
        steps = iter(np.linspace(0, 1, len(tasks) * (n_tuning + settings.trials) + 1)[1:])
        with ExitStack() as stack:
            moved = stack.enter_context(self.folder.claimed(index)) if self.folder else []
            show = stack.enter_context(progress_bar(progress, settings.title or "trials"))

            def tick() -> None:
                show(next(steps))
                if len(figures) == 1:  # this process will draw it, and has time now to prepare
                    importlib.import_module("marlpe.studies.output.figures")

            jobs = [Trial(task, n, True, tuned) for n in range(n_tuning) for task in tasks]
            tried = self._finish(jobs, tick)
            cells = [self._choose(task, tuned, tried, index["notes"]) for task in tasks]
            self._record_choices(cells, index)
            jobs = [
                Trial(task, n, False, cells[task]) for n in range(settings.trials) for task in tasks
            ]
            results = Results(index, self._finish(jobs, tick))
            if self.folder:
                self._export(results, figures, self.folder)
        results.notes += moved
        return results

    def _index(self) -> dict[str, Any]:
        """All that `Results` needs besides the trials."""
        return {
            "fingerprint": self.fingerprint,
            "settings": json_ready(_plain(self.settings)),
            "versions": study_versions(),
            "metrics": self.plan.metrics,
            "tasks": len(self.plan.tasks),
            "runs": [
                {key: getattr(run, key) for key in ("columns", "agrees", "tuned", "templates")}
                for run in self.runs
            ],
            "seeds": [self.plan.seed_of(n) for n in range(self.settings.trials)],
            "points": self.plan.points,
            "notes": [],
            "files": ["table.csv", "summary.csv"],
        }

    def _figures(self, empty: Results) -> dict[str, Plot]:
        """The plots by file name, checked now so that none fails after the trials."""
        plots = self.settings.plots if self.folder else []
        for k, plot in enumerate(plots):
            with errors_at("plots", k):
                arrange(empty, plot)
        names = [plot.name or f"figure-{k + 1}" for k, plot in enumerate(plots)]
        require_distinct("plots", (name.lower() for name in names))
        return dict(zip(names, plots, strict=True))

    def _finish(self, jobs: list[Trial], tick: Callable[[], None]) -> Trials:
        """These jobs' curves: from the folder if they are there, and saved to it as they come."""
        done: Trials = {}
        for job in jobs:
            with suppress(ValueError):  # a damaged file's trial is run again
                if curves := self.folder and self.folder.read_trial(job.name, self.fingerprint):
                    done[job.task, job.number] = curves
                    tick()
        left = [job for job in jobs if (job.task, job.number) not in done]
        try:
            for job, curves in self.pool.map(run_trial, self.plan, left, ordered=False):
                if self.folder:
                    self.folder.write_trial(job.name, self.fingerprint, curves)
                done[job.task, job.number] = curves
                tick()
        except pickle.PicklingError as error:
            raise ValueError(
                f"workers need copies of the study's objects, but one cannot be pickled ({error}): "
                "pass a function that makes it, or use one worker"
            ) from error
        except BrokenExecutor as error:
            raise OSError(
                "a worker died, perhaps for lack of memory: run the study again with fewer workers"
            ) from error
        return done

    def _choose(
        self, task: int, tuned: list[Combination], tried: Trials, notes: list[str]
    ) -> list[Combination]:
        """A task's cells, with the best candidate of each tuned learner. It adds to `notes`."""
        trials = [curves for (each, _), curves in sorted(tried.items()) if each == task]
        candidates: dict[Combination, list[dict[str, Any]]] = {}
        for k, cell in enumerate(tuned):
            curves = {name: np.array([trial[name][k] for trial in trials]) for name in trials[0]}
            curves["samples"] = np.array(self.plan.points)
            candidates.setdefault(cell._replace(choice=0), []).append(curves)
        metric = self.settings.tuning.metric or self.plan.metrics[0]
        chosen = {}
        for cell, each in candidates.items():
            best = tuning.choose(each, metric, self.settings)
            chosen[cell] = cell._replace(choice=best)
            notes += tuning.doubts(self.plan.learners[cell.learner], best, each[best])
        return [chosen.get(cell, cell) for cell in self.plan.cells() if cell.choice == 0]

    def _record_choices(self, cells: list[list[Combination]], index: dict[str, Any]) -> None:
        places = [(task, cell) for task, chosen in enumerate(cells) for cell in chosen]
        for run, (task, cell) in zip(index["runs"], places, strict=True):
            run["columns"] = columns_of(self.plan, task, cell)
            if run["agrees"] and "msbe" in self.plan.metrics:
                index["notes"].append(
                    f"The msbe of {run['columns']['learner']} uses an agreement at every point, "
                    "and its traffic counts them all. Both depend on the key every."
                )
        index["notes"] = list(dict.fromkeys(index["notes"]))
        if self.folder:
            self.folder.write_index(index)

    def _export(self, results: Results, figures: dict[str, Plot], folder: Folder) -> None:
        with folder.replacing("table.csv") as file:
            write_table(results, file)
        with folder.replacing("summary.csv") as file:
            write_rows(results.summary, file)
        pool = self.pool if len(figures) > 1 else Pool(1)
        drawn = pool.map(_render, results, list(figures.values()))
        for name, files in zip(figures, drawn, strict=True):
            for ending, content in files.items():
                with folder.replacing(f"{name}.{ending}") as file:
                    file.buffer.write(content)


def _render(results: Results, plot: Plot) -> dict[str, bytes]:
    from marlpe.studies.output.figures import render  # matplotlib is slow to load

    return render(results, plot)


def _plain(value: Any) -> Any:
    """Settings as dicts and lists, with the user's objects left whole."""
    if isinstance(value, BaseModel):
        is_whole = isinstance(value, StudySettings)
        return {key: _plain(item) for key, item in value if is_whole or item is not None}
    return list(map(_plain, value)) if isinstance(value, list) else value
