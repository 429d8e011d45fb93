"""Importing this readies a process to be forked into workers. It runs none of the user's code."""

from contextlib import suppress

with suppress(KeyboardInterrupt):  # the command answers it
    from marlpe import startup

    startup.use_one_thread()  # each has one core, and a process with threads is unsafe to fork
    startup.load("marlpe.cli.evaluate", "marlpe.studies")
