"""What surrounds the work of a command: its errors, its output and its workers."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout

import typer

from marlpe.text import printable

_SHOWN = 1000  # characters at each end of a long message


@contextmanager
def plain_errors(traceback: bool) -> Iterator[None]:
    """End on an error with one line and exit status 1, unless a `traceback` is wanted."""
    try:
        yield
    except Exception as error:
        if traceback or isinstance(error, BrokenPipeError):
            raise
        message = str(error)
        if not isinstance(error, ValueError | ArithmeticError | OSError):  # not one of our refusals
            message = f"{type(error).__name__}: {message} (--traceback shows where)"
        one_line = " ".join(message.split())
        if len(one_line) > 2 * _SHOWN:  # it quotes some huge input. The remedy comes last.
            one_line = f"{one_line[:_SHOWN]} ... {one_line[-_SHOWN:]}"
        print(f"error: {printable(one_line)}", file=sys.stderr)
        raise typer.Exit(1) from None


@contextmanager
def running(scheduler: str | None) -> Iterator[None]:
    """Where a command does its work, with local workers or those of a Dask scheduler."""
    from marlpe.parallel.dask import connected
    from marlpe.parallel.local_workers import use_one_thread

    use_one_thread()
    _import_for_good()
    with _stdout_to_stderr(), nullcontext() if scheduler is None else connected(scheduler):
        yield


def _import_for_good() -> None:
    """Spare the garbage collector Numba's objects, which take it half a second at exit.

    The user's libraries come later and are swept as usual. Otherwise ale-py would report leaks.
    """
    importlib.import_module("marlpe.evaluation.evaluate")
    gc.freeze()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep standard output for the result, whatever environments, policies and workers print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
