"""How far a drawn action is from the average one, in numbers whose mean is 0 before the draw.

An estimate subtracts multiples of these, so one whose mean is not 0 would bias it. A space or a
policy whose chances are in any doubt has none.
"""

from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

MOST_DEVIATIONS = 256  # of all agents together. More would cost more to fit than they explain
_MOST_OF_AGENT = 64
_LEAST_WIDTH = 1e-3  # of a Box, relative to its bounds. Within less, rounding shapes the draws


def choice_sizes(space: spaces.Space[Any]) -> list[int]:
    """How many values each number of an action may take. Empty unless all are choices."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return list(map(int, space.nvec.flat))
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    return []


def n_deviations(space: spaces.Space[Any]) -> int:
    """One for each value of each choice, or two for each continuous number; 0 if that is many."""
    is_continuous = isinstance(space, spaces.Box) and space.low.dtype.kind == "f"
    count = 2 * int(np.prod(space.shape or ())) if is_continuous else sum(choice_sizes(space))
    return count if count <= _MOST_OF_AGENT else 0


def samples_uniformly(space: spaces.Space[Any]) -> bool:
    """Whether the space's own `sample` is known to give an array of independent uniform numbers."""
    if "sample" in vars(space):
        return False
    if type(space) is not spaces.Box:
        return type(space) in (spaces.MultiDiscrete, spaces.MultiBinary)
    if space.dtype not in (np.float32, np.float64) or not space.is_bounded():
        return False
    low, high = space.low.astype(float), space.high.astype(float)
    return bool(np.all(high - low > _LEAST_WIDTH * np.maximum(abs(low), abs(high))))


@cache
def uniform_deviations(n_values: int) -> NDArray[Any]:
    """(n, n): row i is the one-hot of value i, less the equal chances."""
    return (np.eye(n_values) - 1 / n_values).astype(np.float32)


def write_choice(out: NDArray[Any], drawn: int, allowed: NDArray[Any] | None) -> None:
    """Into zeros, write those of a uniform draw among the `allowed` positions, or among all."""
    if allowed is None:
        out[:] = uniform_deviations(len(out))[drawn]
    else:
        out[allowed] = -1 / len(allowed)
        out[drawn] += 1


def continuous_deviations(scores: NDArray[Any], kurtosis: float) -> NDArray[Any]:
    """(..., 2 d), of variance 1, from draws (..., d) of mean 0, variance 1 and this kurtosis."""
    return np.concatenate([scores, (scores * scores - 1) / (kurtosis - 1) ** 0.5], axis=-1)
