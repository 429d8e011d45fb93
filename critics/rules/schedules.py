"""Step sizes that shrink with the time step k = 0, 1, 2, ..."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats

Schedule = Callable[[int], float]


@dataclass(frozen=True)
class Harmonic:
    """The step size `scale / (k + offset)`."""

    scale: float
    offset: float

    def __post_init__(self) -> None:
        checks.positive("scale", self.scale)
        checks.positive("offset", self.offset)

    def __call__(self, k: Any) -> Any:
        return self.scale / (k + self.offset)


@dataclass(frozen=True)
class InverseSqrt:
    """The step size `scale / sqrt(k + 1)`."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        checks.positive("scale", self.scale)

    def __call__(self, k: Any) -> Any:
        return self.scale / np.sqrt(k + 1)


@dataclass(frozen=True)
class FallingSquare:
    """The step size `first (1 - k / n_steps)^2`, for an evaluation's passes. No file holds it."""

    first: float
    n_steps: int

    def __call__(self, k: Any) -> Any:
        return self.first * (1 - k / self.n_steps) ** 2


BUILT_IN: dict[str, Any] = {"harmonic": Harmonic, "inverse-sqrt": InverseSqrt}
_BUILT_IN_TYPES = {*BUILT_IN.values(), FallingSquare}


def is_built_in(schedule: Any) -> TypeGuard[Harmonic | InverseSqrt | FallingSquare]:
    """Whether it takes an array of time steps, and depends on nothing else."""
    return type(schedule) in _BUILT_IN_TYPES


def check_step_size(name: str, value: Any) -> None:
    """Refuse what is not a positive number, a schedule or `None`."""
    is_schedule = callable(value) and not isinstance(value, type)
    if value is not None and not is_schedule:
        checks.positive(name, value)


def step_size_at(name: str, schedule: Schedule, k: int) -> float:
    """The size of step k."""
    if is_built_in(schedule):
        return schedule(np.float64(k))  # as in an array, whatever the type of its settings
    return _checked(name, schedule, k)


def step_sizes(name: str, schedule: Schedule, first: int, count: int) -> Floats:
    """The sizes of `count` steps from step `first`. A user's function gets one int at a time."""
    if is_built_in(schedule):
        return np.asarray(schedule(np.arange(first, first + count, dtype=float)), float)
    return np.array([_checked(name, schedule, k) for k in range(first, first + count)], float)


def _checked(name: str, schedule: Schedule, k: int) -> float:
    size = schedule(k)
    is_plainly_right = type(size) is float and 0 <= size < math.inf
    return size if is_plainly_right else checks.number(f"{name}({k})", size, 0)
