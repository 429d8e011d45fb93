"""Environments by id, from PettingZoo's two registries and Gymnasium's."""

import difflib
import importlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

# With no render mode these two never redraw, so agents would observe a still picture.
_MUST_RENDER = ("butterfly/cooperative_pong", "butterfly/pistonball")


def registered(wanted: str = "") -> dict[str, str]:
    """Every id, with the interface that serves it best: "parallel", "aec" or "gymnasium".

    Where the id that is `wanted` is one of ours, those of mpe2 may be missing: it is slow to load.
    """
    import gymnasium
    import pettingzoo

    # These two register their ids when they are imported.
    importlib.import_module("marlpe.envs")
    if not wanted.startswith("marlpe/"):
        importlib.import_module("mpe2")
    return (
        dict.fromkeys(gymnasium.registry, "gymnasium")
        | dict.fromkeys(pettingzoo.aec_registry, "aec")
        | dict.fromkeys(pettingzoo.parallel_registry, "parallel")
    )


def full_id(name: str) -> str:
    """The registered id that `name` means. Without a version it means the newest."""
    known = registered(name)
    wanted = re.sub(r"_v(\d+)$", r"-v\1", name.strip())  # PettingZoo's modules end in _v3
    if wanted in known:
        return wanted
    versions = [id for id in known if re.fullmatch(re.escape(wanted) + r"-v\d+", id)]
    if versions:
        return max(versions, key=lambda id: int(id.rpartition("-v")[2]))
    # Each stem keeps its last id in this order, in which later versions come later.
    by_stem = {_stem(id): id for id in sorted(known, key=lambda id: (len(id), id))}
    nearest = difflib.get_close_matches(_stem(wanted), by_stem, n=1)
    hint = f" Did you mean {by_stem[nearest[0]]!r}?" if nearest else ""
    raise ValueError(f"unknown environment {name!r:.100}.{hint} `marlpe list` shows all ids")


def maker(name: str) -> Callable[..., Any]:
    """A function that makes the environment, also in a process where it is not registered."""
    import gymnasium
    import pettingzoo

    id = full_id(name)
    interface = registered(id)[id]
    if interface == "gymnasium":
        return partial(_make, id, partial(gymnasium.make, gymnasium.spec(id)))
    defaults = {"render_mode": "rgb_array"} if id.startswith(_MUST_RENDER) else {}
    return partial(_make, id, partial(pettingzoo.spec(interface, id).make, **defaults))


def _make(id: str, make: Callable[..., Any], /, **arguments: Any) -> Any:
    """`make(**arguments)`, with errors that say what is missing or does not fit."""
    from gymnasium.error import DependencyNotInstalled

    try:
        return make(**arguments)
    except (ImportError, DependencyNotInstalled) as error:
        raise ValueError(f"{id} needs a package that is not installed: {error}") from error
    except (TypeError, AssertionError, KeyError) as error:
        if not arguments:
            raise
        raise ValueError(f"{id} cannot be made with {arguments!r:.200}: {error}") from error


def _stem(id: str) -> str:
    """An id without its namespace and version."""
    return re.sub(r"^.*/|-v\d+$", "", id).lower()
