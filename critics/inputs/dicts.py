"""Dicts by agent label, as PettingZoo gives them, turned into arrays."""

from collections.abc import Hashable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats, as_floats

_FLOAT64 = np.dtype(np.float64)
_BOOLS = {bool, np.bool_}
_PLAIN = _BOOLS | {int, float, np.int64, np.float32, np.float64, np.ndarray}


class DictReader:
    """Reads a dict by agent, or a list of such dicts with one for each time step."""

    def __init__(self, agents: tuple[Hashable, ...], holder: str) -> None:
        self._agents = agents
        self._pick = itemgetter(*agents)
        self._all_false = dict.fromkeys(agents, False)
        self._holder = holder

    def stacked(self, name: str, value: Any, absent: float, axis: int = -1) -> Floats:
        """An array as it is, or the agents' entries along an axis, `absent` for those missing."""
        rows = self._all_at_once(value)
        if rows is not None and rows.ndim <= -axis:
            return rows
        if is_list_of_dicts(value):
            return _stack(name, [self.stacked(name, step, absent, axis) for step in value], 0)
        if not isinstance(value, Mapping):
            return as_floats(name, value)
        entries = self._entries(name, value)
        blank = np.full_like(next(iter(entries.values())), absent)
        return _stack(name, [entries.get(agent, blank) for agent in self._agents], axis)

    def common(self, name: str, value: Any) -> Floats:
        """An array as it is, or the features that every agent in the dict must have."""
        rows = self._all_at_once(value)
        if rows is not None and rows.tobytes() == rows[0].tobytes() * len(rows):
            return rows[0, ...]
        if is_list_of_dicts(value):
            return _stack(name, [self.common(name, step) for step in value], 0)
        if not isinstance(value, Mapping):
            return as_floats(name, value)
        first, *others = self._entries(name, value).values()
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            raise ValueError(
                f"{name} differs between agents, but the critic's view is 'shared': pass "
                "features of the global state, or build the critic with view='own'"
            )
        return first

    def are_all_false(self, terminated: Any, truncated: Any) -> bool:
        """Whether both are dicts that say False for every agent, as in most time steps."""
        if not type(terminated) is type(truncated) is dict:
            return False
        # An array equals False too, if it has one entry, and with more it raises.
        first = self._agents[0]
        if type(terminated.get(first)) not in _BOOLS or type(truncated.get(first)) not in _BOOLS:
            return False
        try:
            return terminated == self._all_false == truncated
        except (ValueError, RuntimeError):  # from NumPy or torch
            return False

    def _all_at_once(self, value: Any) -> Floats | None:
        """A row for each agent, if this is a dict with nothing amiss. It is ten times quicker."""
        if type(value) is not dict or len(value) != len(self._agents):
            return None
        try:
            entries = self._pick(value) if len(value) > 1 else [self._pick(value)]
            if not _PLAIN.issuperset(map(type, entries)):
                return None
            rows = np.array(entries)
            return rows if rows.dtype == _FLOAT64 else as_floats("", rows)
        except (KeyError, ValueError):  # taken one by one, the entry at fault gets named
            return None

    def _entries(self, name: str, value: Mapping[Hashable, Any]) -> dict[Hashable, Floats]:
        if not value:
            raise ValueError(f"{name} is an empty dict: expected an entry for each live agent")
        if unknown := value.keys() - self._agents:
            raise ValueError(
                f"{name} has the key {unknown.pop()!r}, but {self._holder}'s agents are "
                f"{list(self._agents)!r:.200}"
            )
        return {agent: as_floats(f"{name}[{agent!r}]", entry) for agent, entry in value.items()}


def is_list_of_dicts(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _stack(name: str, arrays: list[Floats], axis: int) -> Floats:
    shapes = sorted({array.shape for array in arrays})
    if len(shapes) > 1:
        raise ValueError(f"{name} has entries of unlike shapes, {shapes[0]} and {shapes[1]}")
    return np.stack(arrays, max(axis, -len(shapes[0]) - 1))
