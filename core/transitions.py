"""The form in which experience passes from streams to critics."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from marlpe._core import storage
from marlpe._core.arrays import Flags, Floats, Integers, as_array
from marlpe._core.infos import checked_columns

_ARRAYS = ("features", "rewards", "next_features", "terminated", "truncated", "times", "ratios")


@dataclass(frozen=True, eq=False)
class Transitions:
    """T steps of N agents, as features and rewards.

    Attributes:
        features: (T, d) in the shared view, (T, N, d) in the own view.
        rewards: (T, N), each agent's own.
        next_features: like `features`, for the state that the step led to. Never a reset state.
        terminated: (T,) or (T, N). Nothing follows this step, so nothing is bootstrapped.
        truncated: (T,) or (T, N). The recording stops after this step, but the task would go on.
        agents: the labels of the N columns. A critic whose network has the same labels in
            another order puts the columns right.
        times: (T,), the steps already taken in each step's episode. (T, N) from a `Federation`.
        continuing: whether they were recorded with no time limit, if that is known.
        ratios: (T,), for off-policy learning: the chance of each joint action under the policy
            to evaluate, over its chance under the policy that took it.
        info: by key, (T,) numbers, flags or text: what the environment's `info` held after each
            step. NaN or empty text marks a step without that key.
    """

    features: Floats
    rewards: Floats
    next_features: Floats
    terminated: Flags
    truncated: Flags
    agents: tuple[Hashable, ...] | None = None
    times: Integers | None = None
    continuing: bool | None = None
    ratios: Floats | None = None
    info: Mapping[str, Any] | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, steps: slice) -> Self:
        """A stretch of the steps, as in `transitions[100:200]`."""
        if not isinstance(steps, slice):
            raise TypeError(f"Transitions take a slice such as [3:4], got {steps!r:.80}")
        arrays = {name: array[steps] for name, array in self._arrays().items()}
        info = self.info and {key: column[steps] for key, column in self.info.items()}
        return replace(self, **arrays, info=info)

    def save(self, path: storage.FilePath) -> None:
        """Write to one `.npz` file, which `Transitions.load` reads."""
        arrays = {name: as_array(name, array) for name, array in self._arrays().items()}
        agents = None if self.agents is None else tuple(map(storage.storable_label, self.agents))
        tree: dict[str, Any] = {**arrays, "agents": agents, "continuing": self.continuing}
        if self.info is not None:
            tree["info"] = checked_columns(self.info, len(self))
        storage.write(path, "transitions", tree)

    @classmethod
    def load(cls, path: storage.FilePath) -> Self:
        with storage.read(path, "transitions") as tree:
            return cls(**tree)

    def _arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return {name: array for name, array in arrays.items() if array is not None}
