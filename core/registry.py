"""Environments by id, from PettingZoo's two registries and Gymnasium's."""

import difflib
import importlib
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

# With no render mode these two never redraw, so agents would observe a still picture.
_MUST_RENDER = ("butterfly/cooperative_pong", "butterfly/pistonball")
_OLDER_MPE = "pettingzoo.mpe"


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
    """The registered id that `name` means.

    Without a version it means the newest. `module:id` imports the module, which registers the id.
    """
    module, _, wanted = name.strip().rpartition(":")
    if module:
        _import_for(name, module)
    known = registered(wanted)
    for spelling in (wanted, _with_dash(wanted)):
        if spelling in known:
            return spelling
        if newest := _newest(spelling, known):
            return newest
    raise ValueError(_why_unknown(wanted, known))


def maker(name: Any) -> Callable[..., Any]:
    """A function that makes the environment, also in a process where it is not registered.

    `name` is an id, or the `EnvSpec` of Gymnasium or PettingZoo.
    """
    import gymnasium
    import pettingzoo

    spec = name
    if isinstance(name, str):
        id = full_id(name)
        interface = registered(id)[id]
        spec = gymnasium.spec(id) if interface == "gymnasium" else pettingzoo.spec(interface, id)
    if isinstance(spec, pettingzoo.EnvSpec):
        defaults = {"render_mode": "rgb_array"} if spec.id.startswith(_MUST_RENDER) else {}
        return partial(_make, spec.id, partial(spec.make, **defaults))
    # Gymnasium's checker knows only single agents, and would warn of a team's list of rewards.
    return partial(_make, spec.id, partial(gymnasium.make, spec, disable_env_checker=True))


def _import_for(name: str, module: str) -> None:
    if module.startswith(_OLDER_MPE):
        return  # it is gone, and the id is then refused with the one that took its place
    try:
        importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise ValueError(f"cannot import the module of {name!r:.100}: {error}") from error


def _with_dash(name: str) -> str:
    """PettingZoo's modules end in _v3, and its ids in -v3."""
    return re.sub(r"_v(\d+)$", r"-v\1", name)


def _version(id: str) -> int | None:
    found = re.search(r"-v(\d+)$", id)
    return int(found[1]) if found else None


def _newest(unversioned: str, known: Iterable[str]) -> str | None:
    versions = [id for id in known if re.fullmatch(re.escape(unversioned) + r"-v\d+", id)]
    return max(versions, key=lambda id: _version(id) or 0, default=None)


def _why_unknown(name: str, known: Iterable[str]) -> str:
    wanted = _with_dash(name.removeprefix(_OLDER_MPE + "."))
    # Each stem keeps its last id in this order, in which later versions come later.
    by_stem = {_stem(id): id for id in sorted(known, key=lambda id: (len(id), id))}
    stem = _stem(wanted)
    version = _version(wanted)
    # The same stem may be in several namespaces, each with versions of its own.
    successor = _newest(re.sub(r"-v\d+$", "", wanted), known) or by_stem.get(stem)
    if successor and version is not None and version < (_version(successor) or 0):
        return f"{name!r} is an older version, which is gone. Did you mean {successor!r}?"
    gym_registry = getattr(sys.modules.get("gym.envs"), "registry", {})
    if name in getattr(gym_registry, "env_specs", gym_registry):
        return (
            f"{name!r} is registered only with gym, which is an older API. Upgrade its package to "
            f"one for Gymnasium, or pass shimmy.GymV26CompatibilityV0({name!r}), or "
            "GymV21CompatibilityV0 if its step() returns four values"
        )
    nearest = difflib.get_close_matches(stem, by_stem, n=1)
    hint = f" Did you mean {by_stem[nearest[0]]!r}?" if nearest else ""
    return (
        f"unknown environment {name!r:.100}.{hint} `marlpe list` shows the ids that need no "
        "import. For one that a package registers, write 'package:id'"
    )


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
