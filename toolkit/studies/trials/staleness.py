"""Whether stored trials would come out the same today, in what their fingerprint cannot see."""

from pathlib import Path

from marlpe.parallel.pool import Pool
from marlpe.studies.trials.files_read import file_digest
from marlpe.studies.trials.folder import Folder
from marlpe.studies.trials.plan import StudyPlan, TrialInputs
from marlpe.studies.trials.samples import blocks_cut_at_points, checksum_after, open_stream


def why_stale(folder: Folder, fingerprint: str, plan: StudyPlan, pool: Pool) -> str | None:
    """What has changed since the folder's trials ran, or `None` if nothing has.

    Every data file that any of them read is compared, and all the samples of each task's first.
    """
    by_task: dict[int, list[TrialInputs]] = {}
    for inputs in folder.inputs_of_trials(fingerprint):
        by_task.setdefault(inputs.task, []).append(inputs)
    # Workers do it, since on a cluster it is their files that count.
    reasons = list(pool.map(_first_change, plan, list(by_task.values())))
    return next(filter(None, reasons), None)


def _first_change(plan: StudyPlan, trials: list[TrialInputs]) -> str | None:
    files = {file for inputs in trials for file in inputs.files.items()}
    for name, digest in sorted(files):
        # One that is gone was a temporary file, or lay on another machine.
        if file_digest(str(Path(plan.home, name))) not in (digest, None):
            return f"The file {name} has changed"
    first = trials[0]
    checksum = 0
    with open_stream(plan, first.task, first.seed) as (_, stream):
        for pieces, rest in blocks_cut_at_points(plan, stream):
            checksum = checksum_after(checksum, [*pieces, rest])
    return None if checksum == first.checksum else "What the environment gives has changed"
