"""Which value is meant. `evaluate`, streams and `solve` all read their settings through this."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from marlpe._core import checks

MOST_HORIZON = 10**8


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
        if getattr(innermost, "continuing", False) is True and own_limit(env) is None:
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
        env = attributes.get("env", attributes.get("aec_env"))
    return found


def limit_holders(env: Any) -> list[tuple[Any, str]]:
    """The layers of an environment that set a time limit, each with its attribute's name."""
    names = ("max_cycles", "_max_episode_steps")
    return [
        (layer, name) for layer in layers(env) for name in names if _is_limit(vars(layer).get(name))
    ]


def own_limit(env: Any) -> int | None:
    """The time limit that an environment states. Wrappers that skip steps can make it wrong."""
    return min((int(getattr(layer, name)) for layer, name in limit_holders(env)), default=None)


def _is_limit(value: Any) -> bool:
    return isinstance(value, Real) and 1 <= float(value) <= MOST_HORIZON
