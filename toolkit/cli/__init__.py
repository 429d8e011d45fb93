"""The `marlpe` command."""

from marlpe.cli.evaluate import main

__all__ = ["main"]
