"""The versions that a result depends on."""

import platform
from functools import cache
from importlib.metadata import version

__version__ = version("marlpe")

_PACKAGES = ("marlpe", "numpy", "numba", "gymnasium", "pettingzoo", "mpe2")


@cache
def versions() -> dict[str, str]:
    """Those of Python, and of the packages that an evaluation runs on."""
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


@cache
def study_versions() -> dict[str, str]:
    """Those, and the libraries that draw a study's networks and solve its tasks."""
    return versions() | {name: version(name) for name in ("networkx", "scipy")}
