"""The start of a command: its slow imports, and beside them those of its workers."""

import gc
import importlib
import multiprocessing
import os
import sys
from multiprocessing import forkserver


def use_one_thread() -> None:
    """Ask that of numerical libraries yet to be loaded, unless the user has asked otherwise."""
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")


def load(*modules: str) -> None:
    """Import these and what every run needs, and keep them out of the garbage collector's sight."""
    gc.disable()
    try:
        for module in ("marlpe.evaluation.evaluate", *modules):
            importlib.import_module(module)
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()  # as the first look into Numba's cache would
    finally:
        gc.freeze()
        gc.enable()


def prepare_workers(count: int | None) -> None:
    """Start a process that loads marlpe while this one does, and of which workers will be forks.

    Only a command can do so: Python runs the main script again in each of these workers.
    """
    if sys.platform != "linux" or "numba" in sys.modules:  # it is unsafe, or too late to help
        return
    if (count or len(os.sched_getaffinity(0))) < 2:
        return
    forkserver.set_forkserver_preload(["marlpe.blank_worker"])
    was_safe = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"  # or the user's own secrets.py would stand in for Python's
    try:
        forkserver.ensure_running()
    except OSError:  # its socket cannot lie in every temporary folder. Workers then start afresh
        return
    finally:
        if not was_safe:
            del os.environ["PYTHONSAFEPATH"]
        multiprocessing.set_start_method(None, force=True)  # the user's code may yet choose one
    from joblib.externals.loky.backend.context import set_start_method

    set_start_method("forkserver")
