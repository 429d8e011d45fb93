"""The commands `study` and `reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marlpe.cli.options import Progress, Scheduler, Traceback
from marlpe.cli.running import plain_errors, running
from marlpe.text import printable

Trials = Annotated[int | None, Option(help="Run this many trials instead.")]
Workers = Annotated[
    int | None, Option(help="The processes that run trials. By default one for each core.")
]


def study(
    file: Annotated[Path, Argument(help="The study, as a TOML file.")],
    out: Annotated[
        Path | None, Option(help="The folder for results. By default NAME-results, by NAME.toml.")
    ] = None,
    trials: Trials = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    progress: Progress = None,
    traceback: Traceback = False,
) -> None:
    """Run a study, or go on with one that was stopped."""
    with plain_errors(traceback):
        out = out or file.with_name(f"{file.stem}-results")
        with running(scheduler):
            from marlpe.studies import Study

            changes = {} if trials is None else {"trials": trials}
            results = Study.load(file, **changes).run(out, workers=workers, progress=progress)
        print(results, f"Tables and figures are in {printable(out)}", sep="\n\n", flush=True)


def reproduce(
    studies: Annotated[
        list[str] | None, Argument(help="Some of the studies, by name. By default all.")
    ] = None,
    out: Annotated[Path, Option(help="The folder for results.")] = Path("reproduction"),
    mpe2: Annotated[
        bool, Option("--mpe2", help="Also compare the learners on real mpe2, which takes minutes.")
    ] = False,
    trials: Trials = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    progress: Progress = None,
    traceback: Traceback = False,
) -> None:
    """Redo the experiments of the two papers, and test their claims."""
    with plain_errors(traceback):
        with running(scheduler):
            from marlpe.studies.papers.reproduction import reproduce

            findings = reproduce(out, studies or [], mpe2, trials, workers, progress)
        print(findings, f"Tables and figures are in {printable(out)}", sep="\n\n", flush=True)
