"""Which value is meant. `evaluate`, streams and `solve` all read their settings through this."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from marlpe._core import checks

MOST_HORIZON = 10**8

_INNER_NAMES = ("env", "aec_env", "venv", "_env")
_LIMIT_NAMES = (
    "max_cycles",
    "_max_episode_steps",
    "max_episode_steps",
    "max_steps",
    "episode_limit",
)
# What the libraries call the wrappers that repeat an action, and their number of repeats.
_SKIP_WORDS = ("skip", "repeat", "ataripreprocessing")
_SKIP_NAMES = ("num_frames", "frame_skip", "_skip", "skip", "num_repeats", "repeat")


@dataclass(frozen=True)
class Quantity:
    """The discounted sum of the team's rewards, which are the means over its agents.

    Attributes:
        gamma: the discount.
        horizon: the most steps in an episode. `None` leaves that to the environment.
        continuing: no time limit counts, not even the environment's own.
    """

    gamma: float
    horizon: int | None
    continuing: bool

    @classmethod
    def of(cls, env: Any, gamma: float, horizon: int | None, continuing: bool) -> Self:
        """Check the settings. With no horizon, an environment may declare itself `continuing`."""
        gamma = checks.number("gamma", gamma, 0, 1)
        continuing = checks.flag("continuing", continuing)
        if horizon is not None:
            if continuing:
                raise ValueError("continuing=True means no time limit, so leave horizon out")
            return cls(gamma, checks.integer("horizon", horizon, 1, MOST_HORIZON), False)
        innermost = getattr(env, "unwrapped", env)
        if getattr(innermost, "continuing", False) is True and not limit_holders(env):
            continuing = True
        if continuing and gamma == 1:
            raise ValueError(
                "a continuing task, one that never ends, has no finite value at gamma = 1: lower "
                "gamma, or set a horizon"
            )
        return cls(gamma, None, continuing)


def layers(env: Any) -> list[Any]:
    """An environment and all that it wraps, outermost first."""
    found: list[Any] = []
    while hasattr(env, "__dict__") and not any(env is layer for layer in found):
        found.append(env)
        attributes = vars(env)  # a wrapper's getattr would answer for the layers inside it
        env = None
        for name in _INNER_NAMES:
            if name in attributes:
                env = attributes[name]
                break
    return found


def limit_holders(env: Any) -> list[tuple[Any, str]]:
    """The layers of an environment that set a time limit, each with its attribute's name."""
    holders = []
    for layer in layers(env):
        if type(layer).__name__.startswith("MultiEpisode"):  # a limit in it ends only a part
            break
        own = vars(layer)
        holders += [(layer, name) for name in _LIMIT_NAMES if name in own and _is_limit(own[name])]
    return holders


def own_limit(env: Any) -> int | None:
    """The time limit that an environment states, in steps of its outermost layer.

    A limit beneath a frame skip of varying length is at no fixed step, and is left out.
    """
    holders = limit_holders(env)
    limits = []
    frames = 1  # steps of this layer for one of the outermost
    for layer in layers(env):
        stated = [vars(layer)[name] for holder, name in holders if holder is layer]
        limits += [math.ceil(int(limit) / frames) for limit in stated]
        skip = frame_skip(layer)
        if skip is None:
            break
        frames *= skip
    return min(limits, default=None)


def frame_skip(layer: Any) -> int | None:
    """How many steps a layer takes of what it wraps for one of its own. `None` if that varies."""
    kind = type(layer).__name__.lower()
    if not any(word in kind for word in _SKIP_WORDS):
        return 1
    skip: Any = next((vars(layer)[name] for name in _SKIP_NAMES if name in vars(layer)), 0)
    if isinstance(skip, tuple) and len(set(skip)) == 1:  # the fewest frames and the most
        skip = skip[0]
    return int(skip) if _is_limit(skip) else None


def _is_limit(value: Any) -> bool:
    return isinstance(value, Real) and 1 <= float(value) <= MOST_HORIZON
