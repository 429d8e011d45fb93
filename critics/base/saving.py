"""The checks on a state that is about to be loaded."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marlpe._core.arrays import as_array

_UNSTATED = {"average_reward": False, "forget": 1.0}  # what lacking a setting means, if not None


def checked_arrays(
    state: Any, identity: dict[str, Any], labels: list[Any], arrays: dict[str, Any]
) -> dict[str, Any]:
    """The state's values for `arrays`, if it comes from a critic like this one."""
    if not isinstance(state, Mapping):
        raise ValueError(f"state must come from state_dict(), got {state!r:.80}")
    for name, mine in identity.items():
        if (theirs := state.get(name, _UNSTATED.get(name))) != mine:
            raise ValueError(f"state has {name} {theirs!r}, but this critic has {mine!r}")
    agents = list(state.get("agents", ()))
    if agents != labels and set(agents) == set(labels):
        raise ValueError(
            f"state has its agents in the order {agents!r:.200}, but this critic's network has "
            f"{labels!r:.200}: build the network in that order"
        )
    loaded = {}
    for name, array in arrays.items():
        if name not in state:
            raise ValueError(f"state lacks {name!r}: expected all that state_dict() gives")
        loaded[name] = given = as_array(f"state[{name!r}]", state[name])
        if given.shape != array.shape:
            raise ValueError(f"state[{name!r}] has shape {given.shape}: expected {array.shape}")
        if not np.isfinite(given).all():
            raise ValueError(f"state[{name!r}] holds a NaN or an infinity: expected numbers")
    if "pending" in state.keys() - arrays.keys():
        raise ValueError("state has messages on their way: load it on the same lossy network")
    return loaded
