"""Quicker ways to the same steps and states, in environments that PettingZoo's wrappers make."""

from collections.abc import Callable
from typing import Any

from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import (
    AssertOutOfBoundsWrapper,
    ClipOutOfBoundsWrapper,
    OrderEnforcingWrapper,
)

from marlpe._core.arrays import ByAgent

# They do nothing to a step that follows a reset, and whose actions are inside their spaces.
_CHECKS = (OrderEnforcingWrapper, AssertOutOfBoundsWrapper, ClipOutOfBoundsWrapper)


def checked_actions_step(env: Any) -> Callable[[ByAgent], Any]:
    """`env.step` for actions that have been checked, which need not pass PettingZoo's checks.

    Every attribute is looked up through those wrappers, which takes a third to two thirds of a
    step in mpe2.
    """
    inner = _behind_checks(env)
    if inner is None:
        return lambda actions: env.step(actions)

    def step(actions: ByAgent) -> Any:
        outer = env.aec_env
        env.aec_env = inner
        try:
            return env.step(actions)
        finally:
            env.aec_env = outer

    return step


def state_joins_observations(env: Any) -> bool:
    """Whether it is one of mpe2 as it comes, whose `state()` works out every observation again."""
    inner = _behind_checks(env)
    scenario = getattr(inner, "scenario", None)
    methods = ((inner, "state"), (inner, "observe"), (scenario, "observation"))
    modules = (getattr(getattr(owner, name, None), "__module__", "") for owner, name in methods)
    is_of_mpe2 = all(str(module).startswith("mpe2.") for module in modules)
    return is_of_mpe2 and vars(env).keys().isdisjoint({"state", "step", "reset"})


def _behind_checks(env: Any) -> Any:
    """The AEC environment in one that `aec_to_parallel` made, without its checks. Else `None`."""
    if type(env) is not aec_to_parallel_wrapper:
        return None
    inner: Any = env.aec_env
    while type(inner) in _CHECKS and "step" not in vars(inner):
        inner = inner.env
    return inner
