"""Raw steps, made to fit the quantity: their flags are settled, and their numbers checked."""

import math
from typing import Any

import numpy as np

from marlpe._core.quantity import Quantity
from marlpe._core.steps import Steps

# A bootstrapped episode must be so long that the discount leaves no more than this of its tail.
MOST_TAIL = 0.05


def settle_flags(steps: Steps, quantity: Quantity) -> Steps:
    """Mark every cut as `truncated`, and also as `terminated` if nothing after it counts."""
    like_flags = (-1, 1) if steps.terminated.ndim == 2 else (-1,)
    terminated = steps.terminated
    if not quantity.continuing:
        at_horizon = steps.own_times() + 1 == quantity.horizon
        terminated = terminated | steps.truncated | at_horizon
    elif steps.truncated.any():
        _refuse_short(int(steps.own_times()[steps.truncated].min()) + 1, quantity.gamma)
    truncated = (steps.truncated | steps.ends.reshape(like_flags)) & ~steps.terminated
    return steps._replace(terminated=terminated, truncated=truncated)


def require_finite(array: Any, what: str, steps: Steps, agents: Any = None) -> None:
    """Refuse a NaN or an infinity in an array with a row for each of the steps.

    `agents` are the labels of its columns, if it has one for each agent.
    """
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0])
        whose = f" of agent {agents[index[1]]!r}" if agents else ""
        step = steps.times[index[: steps.times.ndim]]
        raise ValueError(
            f"a {what}{whose} is {array[index]} at step {step} of an episode: expected finite "
            "numbers"
        )


def steps_to_fade(gamma: float, share: float) -> int:
    """The steps after which the discount, gamma < 1, has fallen to `share`."""
    return max(1, math.ceil(math.log(share) / math.log(gamma))) if gamma > 0 else 1


def _refuse_short(length: int, gamma: float) -> None:
    needed = steps_to_fade(gamma, MOST_TAIL)
    if length < needed:
        raise ValueError(
            f"continuing=True needs episodes of at least {needed} steps at gamma = {gamma:g}, but "
            f"one was truncated after {length}, by a limit that marlpe cannot lift: make the "
            "environment with a longer limit, lower gamma, or leave continuing out"
        )
