"""What liars say in place of their messages: a gain times the truth, plus an offset."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from marlpe._core.arrays import Floats, Integers, as_array
from marlpe.critics.graphs.conditions import Conditions
from marlpe.critics.graphs.uniforms import LYING, uniform_rows

GAINS = {"flip": -1.0, "noise": 1.0, "huge": 0.0}
"""The attacks that have names. A user's function has the gain 0, and gives the offset."""

_HUGE = 1e6
_NOISE = 10.0  # its standard deviation


def named_offsets(
    conditions: Conditions, liars: Integers, first: int, count: int, width: int
) -> Floats:
    """Of these liars in `count` rounds from `first`, (count, liars, width), or one row for all."""
    if conditions.attack != "noise":
        return np.full((1, len(liars), width), _HUGE if conditions.attack == "huge" else 0.0)
    n_liars = len(conditions.liars)
    chances = uniform_rows(conditions.attack_seed, LYING, first, count, n_liars * width)
    of_all = chances.reshape(count, n_liars, width)
    return _NOISE * ndtri(of_all.take(np.searchsorted(conditions.liars, liars), axis=1))


def users_offsets(attack: Callable[[Floats], Any], messages: Floats) -> Floats:
    """What the user's function makes of each of these true messages, (1, liars, width)."""
    lies = np.empty(messages.shape)
    for lie, message in zip(lies, messages, strict=True):
        told = as_array("what attack returns", attack(message.copy()))
        if told.shape not in ((), message.shape):
            raise ValueError(
                f"attack returned the shape {told.shape}: expected one number, or an array like "
                f"the true message, of shape {message.shape}"
            )
        lie[:] = told
    return lies[None]
