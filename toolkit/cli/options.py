"""The options and the manners that all commands share."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Annotated

import typer
from typer import Option

from marlpe.text import printable

Progress = Annotated[
    bool | None, Option("--progress/--no-progress", help="By default only on a terminal.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use the workers of this running Dask scheduler.")
]
Traceback = Annotated[bool, Option("--traceback", help="Show where an error arose.")]


@contextlib.contextmanager
def plain_errors(traceback: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if traceback or isinstance(error, BrokenPipeError):
            raise
        is_ours = isinstance(error, ValueError | ArithmeticError | OSError)
        message = error if is_ours else f"{type(error).__name__}: {error} (--traceback shows where)"
        print(f"error: {printable(' '.join(str(message).split()))}", file=sys.stderr)
        raise typer.Exit(1) from None


@contextlib.contextmanager
def running(workers: int | None, scheduler: str | None) -> Iterator[None]:
    """Where a command does its work: with marlpe loaded, and its workers on their way."""
    from marlpe import startup

    with _stdout_to_stderr():
        if scheduler is None:
            startup.prepare_workers(workers)
        startup.load()
        from marlpe.parallel.dask import connected

        with contextlib.nullcontext() if scheduler is None else connected(scheduler):
            yield


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep standard output for the result, whatever environments, policies and workers print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
