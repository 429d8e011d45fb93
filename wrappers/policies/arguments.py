"""What a user's function asks for besides the observation, by the names of its parameters."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any

import numpy as np
from gymnasium.spaces import Space, Tuple

from marlpe.wrappers.environments.mask_methods import OFFERED_MASK
from marlpe.wrappers.policies.advice import described
from marlpe.wrappers.policies.deviations import choice_sizes
from marlpe.wrappers.policies.held.search import is_torch, package_of

_OFFERED = ("action_mask", "info", "agent", "state")
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Wishes:
    """Those of `action_mask`, `info`, `agent` and `state` that a function is to be given.

    Attributes:
        observation: its parameter for the observation, unless that is the first.
        may_lack_state: its `state` has a default, so the function may have no use for it.
    """

    names: frozenset[str]
    observation: str | None
    may_lack_state: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Wishes":
        """A parameter keeps a value that it has from a partial, or from a default besides `None`.

        The first is for the observation whatever its name, except as in `f(agent, observation)`.
        """
        found = _parameters_of(function)
        bound = function.keywords if isinstance(function, partial) else {}
        named = [each for each in found[1:] if each.kind in _BY_NAME and each.name not in bound]
        required = [each.name for each in named if each.default is Parameter.empty]
        optional = [each.name for each in named if each.default is None]
        names = frozenset(_OFFERED).intersection(required + optional)
        others = [name for name in required if name not in _OFFERED]
        if others and found[0].name == "agent":
            return cls(names | {"agent"}, others[0], "state" in optional)
        return cls(names, None, "state" in optional)

    def call(
        self,
        function: Callable[..., Any],
        observation: Any,
        offered: dict[str, Any],
        space: Space[Any] | None = None,
    ) -> tuple[Any, Any]:
        """The action and the next state. With its `space`, an action may itself be a pair."""
        arguments = {name: offered[name] for name in self.names}
        if self.observation:
            result = function(**arguments, **{self.observation: observation})
        else:
            result = function(observation, **arguments)
        if "state" not in self.names:
            return result, None
        is_pair = isinstance(result, tuple) and len(result) == 2
        if self.may_lack_state and (not is_pair or _is_action(result, space)):
            return result, None
        if not is_pair:
            raise ValueError(
                f"a policy that names state must return (action, state), got {described(result)}"
            )
        return result


def shown_mask(mask: Any, space: Space[Any]) -> Any:
    """The environment's mask. Without one, flags that allow all, if the actions are choices."""
    if mask is None and (sizes := choice_sizes(space)):
        return np.ones(sum(sizes), dtype=bool)
    return mask


def shown_info(info: Any) -> Any:
    """An agent's info as the environment gave it."""
    if type(info) is dict and OFFERED_MASK in info:
        return {key: value for key, value in info.items() if key != OFFERED_MASK}
    return {} if info is None else info


def parameters(function: Callable[..., Any]) -> set[str]:
    """The names of a function's parameters."""
    return {each.name for each in _parameters_of(function)}


def _parameters_of(function: Any) -> list[Parameter]:
    """A decorator's own, unless it passes keywords on to the function that it wraps."""
    if is_torch(function, "Module") and package_of(type(function).__call__) == "torch":
        function = getattr(function, "forward", function)
    try:
        found = inspect.signature(function, follow_wrapped=False).parameters.values()
        if any(each.kind == Parameter.VAR_KEYWORD for each in found):
            found = inspect.signature(function).parameters.values()
    except ValueError:  # compiled code may have no signature
        return []
    return list(found)


def _is_action(pair: tuple[Any, Any], space: Space[Any] | None) -> bool:
    """Whether a pair is one action with two numbers or parts, and so no (action, state)."""
    if isinstance(space, Tuple):
        return space.contains(pair)
    return space is not None and space.shape == (2,) and np.isscalar(pair[0])
