"""The command `aggregate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from marlpe.cli import values
from marlpe.cli.options import Csv, Json, Plot, Traceback
from marlpe.cli.outputs import Outputs
from marlpe.cli.running import plain_errors


def aggregate(
    comparisons: Annotated[
        list[str],
        Argument(
            metavar="[TASK=]FILE...",
            help="For each task, what `compare --save` wrote. By default the file names it.",
        ),
    ],
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="TASK=LOW,HIGH", help="The returns that score 0 and 1."),
    ] = None,
    team: Annotated[
        list[str] | None,
        Option(metavar="[TASK=]TEAM", help="Whose return counts. By default that of all agents."),
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
    csv: Csv = None,
    latex: Annotated[Path | None, Option(help="Write a LaTeX table to this file.")] = None,
    traceback: Traceback = False,
) -> None:
    """Sum up comparisons of the same policies over several tasks."""
    with plain_errors(traceback):
        from marlpe.comparisons.aggregate import aggregate
        from marlpe.comparisons.comparison import Comparison

        outputs = Outputs(as_json, plot, csv, latex=latex)
        outputs.check()
        by_task = {}
        for text in comparisons:
            label, file = values.labelled(text)
            task = Path(file).stem if file == text else label
            if task in by_task:
                raise ValueError(f"two tasks are called {task!r}: name each, as in TASK=FILE")
            by_task[task] = Comparison.load(file)
        ends = {
            task: _ends(text) for task, text in values.pairs("--range", ranges, "TASK=LOW,HIGH")
        }
        teams = values.one_or_by_name("--team", team, str) if team else None
        outputs.write(aggregate(by_task, ends, team=teams))


def _ends(text: str) -> Any:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise ValueError(f"--range takes two numbers, as in TASK=-30,0; got {text!r}") from None
