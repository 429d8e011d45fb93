"""A study's fingerprint. Stored trials are used again only while it stays the same."""

import importlib
import os
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from marlpe.studies.spec.references import map_nested
from marlpe.studies.spec.settings import StudySettings
from marlpe.studies.trials.digest import digest
from marlpe.studies.trials.plan import StudyPlan
from marlpe.studies.trials.samples import open_stream
from marlpe.versions import study_versions

_PROBE_SAMPLES = 200


def fingerprint_of(plan: StudyPlan, settings: StudySettings, home: Path) -> str:
    """A digest of all that decides a trial. Labels, plots and the number of trials do not."""
    files: list[Path] = []

    def note_file(value: Any) -> Any:
        """A file counts by its content and its place beside the study, so that both may move."""
        if not isinstance(value, str | Path):
            return value
        files.extend([home / value, Path(value)])
        return str(value).removeprefix(f"{home}{os.sep}")

    parts = {each.name: getattr(plan, each.name) for each in fields(plan)}
    del parts["task_columns"]
    parts["tasks"] = map_nested(note_file, plan.tasks)
    parts["networks"] = [network.without_labels() for network in plan.networks]
    parts["learners"] = [
        (learner.make, learner.agree, map_nested(note_file, learner.candidates))
        for learner in plan.learners
    ]
    if plan.combinations_to_tune():
        parts["tuning"] = settings.tuning.model_dump()
        parts["level"] = None if settings.tuning.goal == "error" else settings.level
    # These notice a data file that the user's code reads only when it runs.
    parts["samples"] = [_first_samples(plan, task) for task in range(len(plan.tasks))]
    return digest([parts, study_versions(), _marlpe_source()], files)


def _first_samples(plan: StudyPlan, task: int) -> str:
    """A digest of the first trial's first samples, which must be the same each time."""
    digests = set()
    for _ in range(2):
        with open_stream(plan, task, plan.seed_of(0)) as (_, stream):
            batch = stream.take(min(_PROBE_SAMPLES, plan.points[-1]))
        digests.add(digest(np.append(batch.next_features, batch.rewards).astype(np.float32)))
    if len(digests) > 1:
        raise ValueError(
            "the seed alone does not decide the samples, so trials would be neither repeatable nor "
            "independent: let the policy and the environment draw their randomness from a method "
            "reset(seed), or from the global generators of random, NumPy or torch"
        )
    return digests.pop()


@cache
def _marlpe_source() -> str:
    """A digest of marlpe itself, whose version number stays put between releases."""
    names = ("marlpe", "marlpe._core", "marlpe.critics", "marlpe.envs", "marlpe.wrappers")
    folders = [Path(importlib.import_module(name).__path__[0]) for name in names]
    return digest(sorted({file.read_bytes() for each in folders for file in each.rglob("*.py")}))
