"""Quicker ways to the same steps and states, in environments that PettingZoo's wrappers make."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import (
    AssertOutOfBoundsWrapper,
    ClipOutOfBoundsWrapper,
    OrderEnforcingWrapper,
    TerminateIllegalWrapper,
)

from marlpe._core.arrays import ByAgent

# After a first reset, they do nothing to a reset, or to a step whose actions are in their spaces.
_CHECKS = (OrderEnforcingWrapper, AssertOutOfBoundsWrapper, ClipOutOfBoundsWrapper)
_ATTRIBUTES = {"agents", "agent_selection", "rewards", "terminations", "truncations", "infos"}


class PastChecks:
    """Resets and steps a parallel environment, for actions that have been checked already.

    It passes by PettingZoo's wrappers that only check. Every attribute is looked up through those,
    which takes a third to two thirds of a step in mpe2.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._inner = _behind_checks(env)
        self._was_reset = False
        self._is_of_mpe2 = is_plain_mpe2(env)

    def reset(self, seed: int) -> Any:
        if self._inner is not None and self._was_reset:
            return self._directly(self._env.reset, seed=seed)
        self._was_reset = True
        return self._env.reset(seed=seed)

    def step(self, actions: ByAgent) -> Any:
        if self._inner is None:
            return self._env.step(actions)
        if not self._is_of_mpe2:
            return self._directly(self._env.step, actions)
        # Before each agent's move, the conversion asks for an observation that it then drops.
        self._inner.last = partial(self._inner.last, observe=False)
        try:
            return self._directly(self._env.step, actions)
        finally:
            del self._inner.last

    def _directly(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        outer = self._env.aec_env
        self._env.aec_env = self._inner
        try:
            return method(*arguments, **keywords)
        finally:
            self._env.aec_env = outer


def source_of_attributes(env: Any) -> Any:
    """The layer of an AEC environment from which its `agents`, `rewards` and so on come.

    Each of PettingZoo's wrappers takes half a microsecond to pass a request for those on.
    """
    while type(env) in (*_CHECKS, TerminateIllegalWrapper) and _ATTRIBUTES.isdisjoint(vars(env)):
        env = env.env
    return env


def is_plain_mpe2(env: Any) -> bool:
    """Whether it is mpe2's own: observing changes nothing, and `state()` joins observations."""
    inner = _behind_checks(env)
    return _is_of_mpe2(inner) and _is_of_mpe2(inner.scenario)


def _is_of_mpe2(thing: Any) -> bool:
    """Whether it has no method of the user's, by a subclass or by a patch."""
    kinds = [kind for kind in type(thing).__mro__ if kind.__module__.startswith("mpe2.")]
    if type(thing) not in kinds or _is_patched(thing):
        return False
    members = [member for kind in kinds for member in vars(kind).values()]
    methods = [member for member in members if isinstance(member, FunctionType)]
    return all(method.__globals__["__name__"].startswith("mpe2.") for method in methods)


def _behind_checks(env: Any) -> Any:
    """The AEC environment in one that `aec_to_parallel` made, without its checks. Else `None`."""
    if type(env) is not aec_to_parallel_wrapper or _is_patched(env):
        return None
    inner: Any = env.aec_env
    while type(inner) in _CHECKS and not _is_patched(inner):
        inner = inner.env
    return inner


def _is_patched(thing: Any) -> bool:
    """Whether an attribute of its own takes the place of a method."""
    return any(callable(getattr(type(thing), name, None)) for name in vars(thing))
