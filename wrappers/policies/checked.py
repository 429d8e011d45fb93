"""What actors share: the user's `reset` methods, and errors that say where a policy failed."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from marlpe._core.arrays import ByAgent
from marlpe._core.errors import PolicyError
from marlpe._core.policy import Copies
from marlpe.wrappers.environments.opening import ENV_TYPES
from marlpe.wrappers.policies.actions import as_range, checked_action, find_mask

_INTEGERS = (int, np.integer)
_SEED_STRIDE = 0x9E3779B1  # keeps the seeds of several objects far apart


class CheckedActor:
    """The base of actors that run the user's code, and so must check what comes of it.

    Args:
        parts: the user's functions and objects. Those with a `reset` get it before each episode.
    """

    def __init__(self, parts: Iterable[Any], copies: Copies, masks_bind: bool) -> None:
        self._resets = [(reset, "seed" in parameters(reset)) for reset in reset_methods(parts)]
        self._spaces = copies.action_spaces
        self._ranges = {agent: as_range(space) for agent, space in self._spaces.items()}
        self._masks_bind = masks_bind
        self._episodes = range(0)

    def acting(self) -> AbstractContextManager[None]:
        return nullcontext()

    def reset(self, episodes: range, seed: int) -> None:
        self._episodes = episodes
        for number, (reset, takes_seed) in enumerate(self._resets):
            arguments = {"seed": (seed + number * _SEED_STRIDE) % 2**31} if takes_seed else {}
            try:
                reset(**arguments)
            except Exception as error:
                raise self._failure("its reset", 0, 0, error) from error

    def _checked(self, agent: Hashable, action: Any, mask: Any, copy: int, time: int) -> Any:
        """The action in its space's own form, if the space and the mask allow it."""
        if mask is None and isinstance(action, _INTEGERS) and int(action) in self._ranges[agent]:
            return int(action)  # the usual case, in a fraction of the time
        try:
            return checked_action(action, self._spaces[agent], mask if self._masks_bind else None)
        except ValueError as error:
            shown = action.tolist() if hasattr(action, "tolist") else action
            raise PolicyError(
                f"the policy gave agent {agent!r} the action {shown!r:.200} "
                f"{self._place(copy, time)}, {error}"
            ) from None

    def _checked_by_agent(
        self, chosen: Mapping[Any, Any], observations: ByAgent, infos: ByAgent, copy: int, time: int
    ) -> ByAgent:
        """The checked actions of the agents whose `observations` these are."""
        actions = {}
        for agent, observation in observations.items():
            mask = find_mask(observation, infos.get(agent))
            actions[agent] = self._checked(agent, chosen[agent], mask, copy, time)
        return actions

    def _failure(self, who: str, copy: int, time: int, error: Exception) -> PolicyError:
        """The error to raise when the user's code has raised one."""
        cause = f"{type(error).__name__}: {error}"
        return PolicyError(f"the policy failed for {who} {self._place(copy, time)}: {cause}")

    def _place(self, copy: int, time: int) -> str:
        return f"at step {time} of episode {self._episodes[copy]}"


def reset_methods(parts: Iterable[Any]) -> list[Callable[..., Any]]:
    """The `reset` of each of the objects behind these parts of a policy, once for each object."""
    owners = {id(owner): owner for owner in map(_owner, parts)}
    return [
        owner.reset
        for owner in owners.values()
        # An expert may be a method of the environment, whose reset is not for the policy.
        if callable(getattr(owner, "reset", None)) and not isinstance(owner, ENV_TYPES)
    ]


def refuse_memory(parts: Iterable[Any], copies: Copies) -> None:
    """Refuse to ask an object that remembers one episode about several copies in turn."""
    if copies.n_copies != 1 and reset_methods(parts):
        raise ValueError(
            "a policy with reset() remembers one episode, but a vector environment runs "
            f"{copies.n_copies} at once: pass a single environment, or a BatchPolicy"
        )


def parameters(function: Callable[..., Any]) -> set[str]:
    """The names of a function's parameters."""
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # compiled code may have no signature
        return set()


def _owner(part: Any) -> Any:
    """The object behind a bound method, such as `model.act`, or a partial of one."""
    while isinstance(part, partial):
        part = part.func
    return getattr(part, "__self__", part)
