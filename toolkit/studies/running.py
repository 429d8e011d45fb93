"""A study from start to end: tuning, trials, tables and figures."""

import importlib
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from marlpe._core.arrays import Floats
from marlpe.parallel.pool import Pool
from marlpe.progress import progress_bar
from marlpe.studies.output.lines import arrange
from marlpe.studies.output.results import FinishedTrials, Results
from marlpe.studies.output.runs import StudyRun, describe_run
from marlpe.studies.output.tables import write_full_table, write_rows
from marlpe.studies.planning import make_plan
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.grid import require_distinct
from marlpe.studies.spec.settings import Plot, StudySettings
from marlpe.studies.trials import tuning
from marlpe.studies.trials.fingerprint import fingerprint_of
from marlpe.studies.trials.folder import Folder, trial_name
from marlpe.studies.trials.plan import Combination, StudyPlan, Trial
from marlpe.studies.trials.staleness import why_stale
from marlpe.studies.trials.trial import run_trial
from marlpe.text import json_ready
from marlpe.versions import study_versions


def run_study(
    settings: StudySettings, home: Path, pool: Pool, folder: Folder | None, progress: bool | None
) -> Results:
    """Check a study, tune it, run its trials, and write its tables and figures to the folder."""
    plan, runs = make_plan(settings, home)
    fingerprint = fingerprint_of(plan, settings)
    plots = _checked_plots(settings.plots, runs, plan.metrics) if folder else {}
    index = _index(settings, plan, runs, fingerprint, plots)

    tasks = range(len(plan.tasks))
    to_tune = plan.combinations_to_tune()
    tuning_numbers = range(settings.tuning.trials if to_tune else 0)
    numbers = range(settings.trials)
    n_trials = len(tasks) * (len(tuning_numbers) + len(numbers))
    shares_done = iter(np.arange(1, n_trials + 1) / n_trials)

    with ExitStack() as stack:
        check = partial(why_stale, fingerprint=fingerprint, plan=plan, pool=pool)
        notes_on_moves = stack.enter_context(folder.claimed(index, check)) if folder else []
        show = stack.enter_context(progress_bar(progress, settings.title or "trials"))

        def finish(trials: list[Trial]) -> FinishedTrials:
            finished = {}
            for trial, curves in _load_or_run(trials, plan, pool, folder, fingerprint):
                finished[trial.task, trial.number] = curves
                show(next(shares_done))
                if len(plots) == 1:  # this process will draw it, and has time now to prepare
                    importlib.import_module("marlpe.studies.output.figures")
            return finished

        first = tuning.first_point_needed(plan, settings)
        tried = finish(
            [Trial(task, n, True, to_tune, first) for n in tuning_numbers for task in tasks]
        )
        chosen = []
        for task in tasks:
            best, doubts = tuning.choose(plan, settings, [tried[task, n] for n in tuning_numbers])
            chosen.append(best)
            index["notes"] += doubts
        _record_choices(index, plan, chosen)
        if folder:
            folder.write_index(index)

        finished = finish([Trial(task, n, False, chosen[task]) for n in numbers for task in tasks])
        results = Results(index, finished)
        if folder:
            _export(results, plots, pool, folder)
    results.notes += notes_on_moves
    return results


def _checked_plots(plots: list[Plot], runs: list[StudyRun], metrics: list[str]) -> dict[str, Plot]:
    """The plots by file name, checked now so that none fails after the trials."""
    for k, plot in enumerate(plots):
        with errors_at("plots", k):
            arrange(runs, metrics, plot)
    names = [plot.name or f"figure-{k + 1}" for k, plot in enumerate(plots)]
    require_distinct("plots", map(str.lower, names))
    return dict(zip(names, plots, strict=True))


def _index(
    settings: StudySettings,
    plan: StudyPlan,
    runs: list[StudyRun],
    fingerprint: str,
    plots: dict[str, Plot],
) -> dict[str, Any]:
    """All that `Results` needs besides the trials. A folder holds it as study.json."""
    stored = ("columns", "agrees", "tuned", "templates")
    figures = [f"{name}.{ending}" for name in plots for ending in ("png", "pdf")]
    return {
        "fingerprint": fingerprint,
        "settings": json_ready({key: _plain(value) for key, value in settings}),
        "versions": study_versions(),
        "metrics": plan.metrics,
        "tasks": len(plan.tasks),
        "runs": [{key: getattr(run, key) for key in stored} for run in runs],
        "seeds": [plan.seed_of(n) for n in range(settings.trials)],
        "points": plan.points,
        "notes": [],
        "files": ["table.csv", "summary.csv", *figures],
    }


def _plain(value: Any) -> Any:
    """A setting with dicts for its tables, and the user's objects left whole."""
    if isinstance(value, BaseModel):
        return {key: _plain(item) for key, item in value if item is not None}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _load_or_run(
    trials: list[Trial], plan: StudyPlan, pool: Pool, folder: Folder | None, fingerprint: str
) -> Iterator[tuple[Trial, dict[str, Floats]]]:
    """Each trial with its curves: from the folder, or else run, and saved there as they come."""

    def name_of(trial: Trial) -> str:
        return trial_name(trial.task, trial.number, trial.is_tuning)

    to_run = []
    for trial in trials:
        stored = folder.read_trial(name_of(trial), fingerprint) if folder else None
        if stored:
            yield trial, stored
        else:
            to_run.append(trial)
    for trial, curves, inputs in pool.map(run_trial, plan, to_run, ordered=False):
        if folder:
            folder.write_trial(name_of(trial), fingerprint, curves, inputs)
        yield trial, curves


def _record_choices(
    index: dict[str, Any], plan: StudyPlan, chosen: list[list[Combination]]
) -> None:
    """Put each task's tuned settings into the index, and the notes that name the runs by them."""
    by_run = [(task, each) for task, combinations in enumerate(chosen) for each in combinations]
    for run, (task, combination) in zip(index["runs"], by_run, strict=True):
        run["columns"] = describe_run(plan, task, combination, run["agrees"]).columns
        if run["agrees"] and "msbe" in plan.metrics:
            index["notes"].append(
                f"The msbe of {run['columns']['learner']} uses an agreement at every point, "
                "and its traffic counts them all. Both depend on the key every."
            )
    index["notes"] = list(dict.fromkeys(index["notes"]))


def _export(results: Results, plots: dict[str, Plot], pool: Pool, folder: Folder) -> None:
    with folder.replacing("table.csv") as file:
        write_full_table(results.runs, file)
    with folder.replacing("summary.csv") as file:
        write_rows(results.summary, file)
    pool = pool if len(plots) > 1 else Pool(1)
    rendered = pool.map(_render, results, list(plots.values()))
    for name, files in zip(plots, rendered, strict=True):
        for ending, content in files.items():
            with folder.replacing(f"{name}.{ending}") as file:
                file.write(content)
    if note := _note_on_fonts(results, list(plots.values())):
        results.notes.append(note)


def _note_on_fonts(results: Results, plots: list[Plot]) -> str | None:
    """One sentence for all figures, in place of a warning from each."""
    texts = []
    for plot in plots:
        shown = arrange(results.runs, results.metrics, plot)
        title = results.settings["title"] if plot.title is None else plot.title
        texts += [title, *shown.by_heading, *shown.by_line, *plot.x]
    if all(map(str.isascii, texts)):
        return None
    from marlpe.drawing.lettering import why_undrawable  # matplotlib is slow to load

    return why_undrawable(texts)


def _render(results: Results, plot: Plot) -> dict[str, bytes]:
    from marlpe.drawing.lettering import NO_FONT  # matplotlib is slow to load
    from marlpe.studies.output.figures import as_files

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", NO_FONT)
        return as_files(results.plot(**dict(plot)))
