"""From a study's settings to a plan, with all that can be checked before the first trial."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from marlpe._core import checks, registry
from marlpe.envs.registration import ENVIRONMENTS
from marlpe.parallel.references import name_or_object, named_features
from marlpe.studies.output.results import StudyRun
from marlpe.studies.spec import grid
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.learner_entries import learner_specs
from marlpe.studies.spec.network_entries import network_specs
from marlpe.studies.spec.references import converted, nested, resolve
from marlpe.studies.spec.settings import StudySettings, check_keys, keywords_of
from marlpe.studies.trials.curve import METRICS, TRAFFIC, CurveRecorder
from marlpe.studies.trials.digest import digest, marlpe_source
from marlpe.studies.trials.plan import Combination, StudyPlan
from marlpe.studies.trials.trial import build_curves, first_samples, open_stream
from marlpe.studies.trials.truth import Truth, find_truth
from marlpe.versions import study_versions

_POINTS = 100
_MOST_ROWS = 20_000_000
_TAKEN = {"network", "learner", "trial", "seed", "samples", "diverged", *TRAFFIC, *METRICS}


def make_plan(settings: StudySettings, folder: Path) -> tuple[StudyPlan, list[StudyRun], str]:
    """The plan, its runs with no trials yet, and a fingerprint of all that decides a trial."""
    plan = _unchecked_plan(settings, folder)
    runs = []
    for task in range(len(plan.tasks)):
        with open_stream(plan, task, plan.seed_of(0)) as (env, stream):
            truth = find_truth(plan, env, stream)
            cells, seed = plan.cells(), plan.seed_of(0)
            if task == 0:
                unmeasured = build_curves(plan, cells, stream, truth, seed)
                plan = replace(plan, metrics=_metrics(settings, unmeasured, truth))
            curves = build_curves(plan, cells, stream, truth, seed)
            for cell, curve in zip(cells, curves, strict=True):
                with errors_at("metrics"):
                    curve.measure()
                if cell.choice == 0:
                    tuned = list(map(_column, plan.learners[cell.learner].tuned))
                    runs.append(StudyRun(columns_of(plan, task, cell), curve.agrees, tuned))
                    runs[-1].templates = _templates(plan, cell)
    return plan, runs, _fingerprint(plan, settings, folder)


def columns_of(plan: StudyPlan, task: int, cell: Combination) -> dict[str, Any]:
    """What the table says of a run. A setting that another run names is shown at its default."""
    network, learner = plan.networks[cell.network], plan.learners[cell.learner]
    columns = plan.task_columns[task] | network.columns
    for key, default in network.defaults.items():
        if key in plan.network_settings:
            columns.setdefault(f"network_{key}", default)
    if not plan.network_settings:
        del columns["network_name"]
    columns |= {_column(key): value for key, value in learner.columns[cell.choice].items()}
    for key, default in learner.defaults.items():
        if key in plan.learner_settings:
            columns.setdefault(_column(key), default)
    return columns


def _column(setting: str) -> str:
    """A learner's setting as a column, out of the way of the table's own."""
    is_taken = setting in _TAKEN or setting.startswith(("env_", "network_"))
    return f"learner_{setting}" if is_taken and setting != "learner" else setting


def _templates(plan: StudyPlan, cell: Combination) -> dict[str, str]:
    """A run's labels, with `{column}` for each column that they tell."""
    network, learner = plan.networks[cell.network], plan.learners[cell.learner]
    places = {key: f"{{{_column(key)}}}" for key in learner.columns[0]}
    templates = {"learner": grid.fill(learner.template, learner.defaults | places)}
    if plan.network_settings:
        places = {key: f"{{network_{key}}}" for key in ("name", *network.settings)}
        templates["network"] = grid.fill(network.template, network.defaults | places)
    return templates


def _metrics(settings: StudySettings, curves: list[CurveRecorder], truth: Truth | str) -> list[str]:
    """The study's own metrics, and after them those that only a plot or the tuning names."""
    is_linear = all(curve.is_linear for curve in curves)
    first = "relative_error" if is_linear and isinstance(truth, Truth) else "msbe"
    own = settings.metrics or ([first, "consensus_error"] if is_linear else [first])
    added = {settings.tuning.metric, *(y for plot in settings.plots for y in plot.y or [])}
    if "msbe" in added - {*own} and any(curve.agrees for curve in curves):
        raise ValueError(
            "msbe would change the traffic of the learners that are measured after agree(), since "
            "it uses an agreement at every point: to accept that, name it in metrics"
        )
    return list(dict.fromkeys([*own, *(name for name in METRICS if name in added)]))


def _unchecked_plan(settings: StudySettings, folder: Path) -> StudyPlan:
    with errors_at("env_kwargs"):
        given = grid.expand(settings.env_kwargs)
        grid.require_distinct("environments", (repr(task) for task in given))
        tasks = [converted(task, folder) for task in given]
    networks, learners = [], []
    for k, network in enumerate(settings.networks):
        with errors_at("networks", k):
            networks += network_specs(network, k, folder)
    for k, learner in enumerate(settings.learners):
        with errors_at("learners", k):
            learners += learner_specs(learner, k, folder)
    grid.require_distinct("networks", (each.columns["network"] for each in networks))
    grid.require_distinct("learners", (each.columns[0]["learner"] for each in learners))
    size = len(tasks) * len(networks) * sum(len(each.candidates) for each in learners)
    grid.check_size(size)
    every = settings.every or -(-settings.samples // _POINTS)
    trials = max(settings.trials, settings.tuning.trials * any(each.tuned for each in learners))
    if (rows := size * trials * (settings.samples // every + 1)) > _MOST_ROWS:
        raise ValueError(
            f"the table would have {rows:,} rows, and the limit is {_MOST_ROWS:,}: raise every, "
            "or split the study"
        )
    if settings.tuning.goal != "error" and settings.level is None:
        raise ValueError(f"tuning: the goal {settings.tuning.goal!r} needs a level to reach")
    objects = {}
    for key, load in (("env", name_or_object), ("features", named_features)):
        with errors_at(key):
            objects[key] = resolve(getattr(settings, key), folder, load)
    _check_env(objects["env"], settings.env_kwargs)
    with errors_at("policy"):
        policy = resolve(settings.policy, folder)
        if isinstance(policy, str):
            checks.choice("it", policy, ("random", "module:name", "file.py:name"))
    return StudyPlan(
        **objects,
        tasks=tasks,
        task_columns=[{f"env_{k}": grid.cell(v) for k, v in task.items()} for task in given],
        policy=policy,
        quantity={key: getattr(settings, key) for key in ("gamma", "horizon", "continuing")},
        view=settings.view,
        sampling=settings.sampling,
        join_episodes=settings.join_episodes,
        seed=settings.seed,
        points=[*range(0, settings.samples, every), settings.samples],
        metrics=[],
        networks=networks,
        learners=learners,
    )


def _check_env(env: Any, arguments: dict[str, Any]) -> None:
    """Refuse an unknown id, and any argument that the environment is known not to take."""
    with errors_at("env"):
        make = ENVIRONMENTS.get(registry.full_id(env)) if isinstance(env, str) else env
    if callable(make) and (known := keywords_of(make)) is not None:
        with errors_at("env_kwargs"):
            check_keys(arguments, known)


def _fingerprint(plan: StudyPlan, settings: StudySettings, folder: Path) -> str:
    """It leaves out labels, plots and the number of trials, which change no trial."""
    files: dict[Path, None] = {}

    def noted(value: Any) -> Any:
        """A file counts by its content and its place beside the study, so that both may move."""
        if not isinstance(value, str | Path):
            return value
        files.update(dict.fromkeys([folder / value, Path(value)]))
        return str(value).removeprefix(f"{folder}{os.sep}")

    tasks = nested(noted, plan.tasks)
    learners = [(each.make, each.agree, nested(noted, each.candidates)) for each in plan.learners]
    networks = [each.essence() for each in plan.networks]
    is_tuned, tuning = any(each.tuned for each in plan.learners), settings.tuning
    goal = (tuning.model_dump(), tuning.goal != "error" and settings.level) if is_tuned else None
    # These notice a data file that the user's code reads only when it runs.
    samples = [first_samples(plan, task) for task in range(len(plan.tasks))]
    rest = {each.name: getattr(plan, each.name) for each in fields(plan)}
    rest |= {"tasks": tasks, "task_columns": None, "learners": learners, "networks": networks}
    return digest([rest, goal, samples, study_versions(), marlpe_source()], files)
