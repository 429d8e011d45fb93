"""A study's fingerprint. Stored trials are used again only while it stays the same.

It is known before any trial runs. `staleness` sees to what trials read while they run.
"""

import importlib
import os
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from marlpe.studies.spec.references import map_nested
from marlpe.studies.spec.settings import StudySettings
from marlpe.studies.trials.digest import digest
from marlpe.studies.trials.plan import StudyPlan
from marlpe.versions import study_versions


def fingerprint_of(plan: StudyPlan, settings: StudySettings) -> str:
    """A digest of all that decides a trial. Labels, plots and the number of trials do not."""
    files: list[Path] = []

    def note_file(value: Any) -> Any:
        """A file counts by its content and its place beside the study, so that both may move."""
        if not isinstance(value, str | Path):
            return value
        files.extend([plan.home / value, Path(value)])
        return str(value).removeprefix(f"{plan.home}{os.sep}")

    parts = {each.name: getattr(plan, each.name) for each in fields(plan)}
    del parts["task_columns"], parts["home"], parts["files_read"]
    parts["tasks"] = map_nested(note_file, plan.tasks)
    parts["networks"] = [network.without_labels() for network in plan.networks]
    parts["learners"] = [
        (learner.make, learner.agree, map_nested(note_file, learner.candidates))
        for learner in plan.learners
    ]
    if plan.combinations_to_tune():
        parts["tuning"] = settings.tuning.model_dump(exclude={"candidates"})
        parts["level"] = None if settings.tuning.goal == "error" else settings.level
    return digest([parts, study_versions(), _marlpe_source()], files)


@cache
def _marlpe_source() -> str:
    """A digest of marlpe itself, whose version number stays put between releases."""
    names = ("marlpe", "marlpe._core", "marlpe.critics", "marlpe.envs", "marlpe.wrappers")
    folders = [Path(importlib.import_module(name).__path__[0]) for name in names]
    return digest(sorted({file.read_bytes() for each in folders for file in each.rglob("*.py")}))
