"""`marlpe reproduce`: the shipped studies, and what they say of the papers' claims."""

from pathlib import Path

from marlpe._core import checks
from marlpe.studies.output.tables import write_rows
from marlpe.studies.papers import local_td, primal_dual
from marlpe.studies.papers.findings import Finding
from marlpe.studies.study import Study
from marlpe.studies.trials.folder import Folder

_ON_MPE2 = "navigation-mpe2"
_CLAIMS = local_td.CLAIMS | primal_dual.CLAIMS
STUDIES = (*_CLAIMS, "learners")


def reproduce(
    out: Path,
    names: list[str],
    on_mpe2: bool,
    trials: int | None,
    workers: int | None,
    progress: bool | None,
) -> str:
    """Run studies, each in a folder under `out`, and give what they found as text."""
    chosen = [checks.choice("a study", name, STUDIES) for name in names]
    chosen = chosen or [name for name in STUDIES if name != _ON_MPE2]
    if on_mpe2:
        chosen.append(_ON_MPE2)
    if trials is not None:
        checks.integer("--trials", trials)
    findings: list[Finding] = []
    texts = []
    for name in dict.fromkeys(chosen):
        results = _load(name, trials).run(out / name, workers=workers, progress=progress)
        if name in _CLAIMS:
            findings += _CLAIMS[name](results)
            texts += [f"Note: {note}" for note in results.notes]
        else:
            texts.append(str(results))
    if findings:
        with Folder(out).replacing("claims.csv") as file:
            write_rows([finding._asdict() for finding in findings], file)
    return "\n\n".join([*map(str, findings), *texts])


def _load(name: str, trials: int | None) -> Study:
    """A shipped study. With fewer `trials` it also tunes on no more than that."""
    file = Path(__file__).with_name(f"{name}.toml")
    study = Study.load(file)
    if trials is None:
        return study
    tuning = dict(study.tuning, trials=min(trials, study.tuning.trials))
    return Study.load(file, trials=trials, tuning=tuning)
