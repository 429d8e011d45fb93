"""From a study's settings to a plan, with all that can be checked before the first trial."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from marlpe._core import checks, registry
from marlpe.envs.registration import ENVIRONMENTS
from marlpe.parallel.references import named_features
from marlpe.studies.output.runs import StudyRun, column_names, describe_run
from marlpe.studies.spec import grid
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.labels import as_cell
from marlpe.studies.spec.learner_entries import LearnerSpec, learner_specs, with_schedules_expanded
from marlpe.studies.spec.metric_entries import own_metrics
from marlpe.studies.spec.network_entries import network_specs
from marlpe.studies.spec.references import resolve, resolve_settings
from marlpe.studies.spec.settings import (
    METRICS,
    StudySettings,
    check_keys,
    metric_name,
    parameter_names,
)
from marlpe.studies.trials.curve import CurveRecorder
from marlpe.studies.trials.files_read import noting_files
from marlpe.studies.trials.plan import StudyPlan
from marlpe.studies.trials.samples import checksum_after, open_stream
from marlpe.studies.trials.trial import build_recorders
from marlpe.studies.trials.truth import Truth, find_truth
from marlpe.wrappers import FeatureStream

_USUAL_POINTS = 100
_PROBE_SAMPLES = 200
_MOST_ROWS = 20_000_000


def make_plan(settings: StudySettings, home: Path) -> tuple[StudyPlan, list[StudyRun]]:
    """The plan, and its runs with no trials yet. Every critic has been built and measured once."""
    with errors_at():  # so that even an error of no one key gets the line of any that it names
        plan = _plan_without_metrics(settings, home)
        with noting_files() as files_read:
            plan, runs = _try_out(plan, settings)
    return replace(plan, files_read=files_read), runs


def _try_out(plan: StudyPlan, settings: StudySettings) -> tuple[StudyPlan, list[StudyRun]]:
    """Open each task, and build and measure its critics. That gives the metrics and the runs."""
    combinations = plan.combinations()
    seed = plan.seed_of(0)
    runs = []
    for task in range(len(plan.tasks)):
        with open_stream(plan, task, seed) as (env, stream):
            truth = find_truth(plan, env, stream)
            if not plan.metrics:  # they depend on what the critics turn out to be
                recorders = build_recorders(plan, combinations, env, stream, truth, seed)
                plan = replace(plan, metrics=_metrics(settings, recorders, truth))
            recorders = build_recorders(plan, combinations, env, stream, truth, seed)
            for combination, recorder in zip(combinations, recorders, strict=True):
                with errors_at("metrics"):
                    recorder.measure()
                if combination.candidate == 0:
                    runs.append(describe_run(plan, task, combination, recorder.agrees))
            _try_drawn_networks(plan, settings, env, stream, truth)
        _require_repeatable(plan, task)
    _require_free_names(plan, runs)
    return plan, runs


def _try_drawn_networks(
    plan: StudyPlan, settings: StudySettings, env: Any, stream: FeatureStream, truth: Truth | str
) -> None:
    """Build the learners on every trial's random graphs and liars, since only some may not suit."""
    drawn = [each for each in plan.combinations() if plan.networks[each.network].is_drawn]
    firsts = [each for each in drawn if each.candidate == 0]
    tuned = [each for each in firsts if plan.learners[each.learner].tuned]
    for kind, count, combinations in (
        ("trial", settings.trials, firsts),
        ("tuning trial", settings.tuning.trials, tuned),
    ):
        for number in range(count if combinations else 0):
            seed = plan.seed_of(number, is_tuning=kind != "trial")
            with errors_at(f"in {kind} {number}"):
                build_recorders(plan, combinations, env, stream, truth, seed)


def _require_free_names(plan: StudyPlan, runs: list[StudyRun]) -> None:
    if taken := plan.own_metrics.keys() & column_names(runs):
        with errors_at("metrics"):
            raise ValueError(f"the name {taken.pop()!r} is in use: give the function another")


def _require_repeatable(plan: StudyPlan, task: int) -> None:
    checksums = set()
    for _ in range(2):
        with open_stream(plan, task, plan.seed_of(0)) as (_, stream):
            batch = stream.take(min(_PROBE_SAMPLES, plan.points[-1]))
        checksums.add(checksum_after(0, [batch]))
    if len(checksums) > 1:
        raise ValueError(
            "the seed alone does not decide the samples, so trials would be neither repeatable nor "
            "independent: let the policy and the environment draw their randomness from a method "
            "reset(seed), or from the global generators of random, NumPy or torch"
        )


def _plan_without_metrics(settings: StudySettings, home: Path) -> StudyPlan:
    with errors_at("env_kwargs"):
        given = grid.expand(settings.env_kwargs)
        grid.require_distinct("environments", map(repr, given))
        tasks = [resolve_settings(task, home) for task in given]
    networks = []
    for k, network in enumerate(settings.networks):
        with errors_at("networks", k):
            networks += network_specs(network, k, home)
        grid.check_size(len(networks))
    learners = _learners(settings, home)
    grid.require_distinct("networks", (each.columns["network"] for each in networks))
    grid.require_distinct("learners", (each.columns[0]["learner"] for each in learners))
    every = settings.every or math.ceil(settings.samples / _USUAL_POINTS)
    _check_size(settings, len(tasks) * len(networks), learners, every)
    if settings.tuning.goal != "error" and settings.level is None:
        with errors_at("tuning"):
            raise ValueError(f"the goal {settings.tuning.goal!r} needs a level to reach")
    env = _environment(settings, home)
    with errors_at("features"):
        features = resolve(settings.features, home, named_features)
    return StudyPlan(
        env=env,
        tasks=tasks,
        task_columns=[{f"env_{k}": as_cell(v) for k, v in task.items()} for task in given],
        policy=_policy(settings, home),
        features=features,
        quantity=settings.model_dump(include={"gamma", "horizon", "continuing"}),
        view=settings.view,
        sampling=settings.sampling,
        join_episodes=settings.join_episodes,
        seed=settings.seed,
        points=[*range(0, settings.samples, every), settings.samples],
        metrics=[],
        own_metrics=own_metrics(settings, home),
        networks=networks,
        learners=learners,
        home=home,
        files_read={},
    )


def _learners(settings: StudySettings, home: Path) -> list[LearnerSpec]:
    with errors_at("tuning", "candidates"):
        common = with_schedules_expanded(settings.tuning.candidates)
    learners = []
    n_candidates = 0
    for k, learner in enumerate(settings.learners):
        with errors_at("learners", k):
            specs = learner_specs(learner, k, common, home)
        learners += specs
        n_candidates += sum(len(spec.candidates) for spec in specs)
        grid.check_size(n_candidates)
    if unused := common.keys() - {key for learner in learners for key in learner.tuned}:
        with errors_at("tuning", "candidates"):
            raise ValueError(f"no learner has a setting {min(unused)!r} that is left to tune")
    return learners


def _check_size(
    settings: StudySettings, runs_each: int, learners: list[LearnerSpec], every: int
) -> None:
    n_runs = runs_each * sum(len(learner.candidates) for learner in learners)
    grid.check_size(n_runs)
    n_trials = settings.trials
    if any(learner.tuned for learner in learners):
        n_trials = max(n_trials, settings.tuning.trials)
    n_rows = n_runs * n_trials * (settings.samples // every + 1)
    if n_rows > _MOST_ROWS:
        raise ValueError(
            f"the table would have {n_rows:,} rows, and the limit is {_MOST_ROWS:,}: raise every, "
            "or split the study"
        )


def _environment(settings: StudySettings, home: Path) -> Any:
    """An unknown id is refused, and so is any argument that it is known not to take."""
    with errors_at("env"):
        env = resolve(settings.env, home)
        make = ENVIRONMENTS.get(registry.full_id(env)) if isinstance(env, str) else env
    known = parameter_names(make) if callable(make) else None
    if known is not None:
        with errors_at("env_kwargs"):
            check_keys(settings.env_kwargs, known)
    return env


def _policy(settings: StudySettings, home: Path) -> Any:
    with errors_at("policy"):
        policy = resolve(settings.policy, home)
        if isinstance(policy, str):
            checks.choice("it", policy, ("random", "module:name", "file.py:name"))
    return policy


def _metrics(
    settings: StudySettings, recorders: list[CurveRecorder], truth: Truth | str
) -> list[str]:
    """The study's own metrics, and after them those that only a plot or the tuning names."""
    if settings.metrics:
        own = list(map(metric_name, settings.metrics))
    elif all(recorder.is_linear for recorder in recorders):
        own = ["relative_error" if isinstance(truth, Truth) else "msbe", "consensus_error"]
    else:
        own = ["msbe"]
    named = {settings.tuning.metric, *(y for plot in settings.plots for y in plot.y or [])}
    added = [name for name in METRICS if name in named and name not in own]
    if "msbe" in added and any(recorder.agrees for recorder in recorders):
        raise ValueError(
            "msbe would change the traffic of the learners that are measured after agree(), since "
            "it uses an agreement at every point: to accept that, name it in metrics"
        )
    return list(dict.fromkeys(own + added))
