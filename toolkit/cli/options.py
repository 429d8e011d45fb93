"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Command = Callable[..., None]

Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Plot = Annotated[Path | None, Option(help="Write a figure to this file (.png, .pdf or .svg).")]
Csv = Annotated[Path | None, Option(help="Write a row for each episode to this file.")]
Progress = Annotated[
    bool | None, Option("--progress/--no-progress", help="By default only on a terminal.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use the workers of this running Dask scheduler.")
]
Traceback = Annotated[bool, Option("--traceback", help="Show where an error arose.")]


def with_options(group: type) -> Callable[[Command], Command]:
    """Give a command an option for each field of a dataclass. It gets them as one, `options`."""
    fields = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**arguments: Any) -> None:
            options = group(**{name: arguments.pop(name) for name in fields})
            command(options=options, **arguments)

        # Typer makes an option of each parameter in the signature.
        own = inspect.signature(command).parameters
        parameters = list(own.values())
        place = list(own).index("options")
        parameters[place : place + 1] = fields.values()
        gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return gathering

    return decorate
