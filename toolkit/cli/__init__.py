"""The `marlpe` command. It imports the rest only when a command runs, so that help is quick."""

import io
import sys

import typer

from marlpe.cli import aggregate, evaluate, names, record, studies

app = typer.Typer(
    help="Evaluate multi-agent policies with decentralized critics.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(evaluate.evaluate)
app.command()(evaluate.compare)
app.command()(evaluate.cross_play)
app.command()(aggregate.aggregate)
app.command()(record.record)
app.command()(studies.study)
app.command()(studies.reproduce)
app.command("list")(names.list_names)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label must not cost the user their result
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="marlpe")
