"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from marlpe.text import printable

Progress = Callable[[float], None]


@contextmanager
def progress_bar(show: bool | Progress | None, label: str) -> Iterator[Progress]:
    """A function that takes the share done. With `show=None` the bar shows only on a terminal.

    Where the run is a part of a longer one, `show` is such a function for the bar of the whole.
    """
    if callable(show):
        yield show
        return
    if show is None:
        show = sys.stderr is not None and sys.stderr.isatty()
    if not show:
        yield lambda share: None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(
        *columns, console=console, transient=console.is_terminal, redirect_stdout=False
    ) as bar:
        task = bar.add_task(printable(label), total=1.0)
        yield lambda share: bar.update(task, completed=share)
