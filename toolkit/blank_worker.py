"""Importing this readies a process to be forked into workers. It runs none of the user's code."""

import os
from contextlib import suppress

# Each worker has one core, and a process with threads cannot safely be forked.
for _library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ.setdefault(f"{_library}_NUM_THREADS", "1")

with suppress(KeyboardInterrupt):  # the command answers it
    from marlpe import startup

    startup.load("marlpe.cli", "marlpe.studies")
