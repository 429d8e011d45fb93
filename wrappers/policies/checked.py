"""The calls of a user's policy, whose actions are checked, and errors that say where it failed."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import ByAgent
from marlpe._core.errors import PolicyError
from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actions import as_range, checked_action
from marlpe.wrappers.policies.held.memory import Memories, Seat
from marlpe.wrappers.policies.masks import find_mask, read_mask

_INTEGERS = (int, np.integer)


class Team(NamedTuple):
    """The agents that one policy was given to.

    Attributes:
        members: it sees the observations of all these, in this order.
        served: its actions count for these. The other members have policies of their own.
    """

    members: list[Hashable]
    served: list[Hashable]


class Caller(ABC):
    """Asks a policy for a team's actions, and checks them.

    Args:
        masks_bind: as in `Policy.actor`.

    Attributes:
        parts: the user's function or object for each seat.
        n_deviations: how many numbers `write_deviations` has for each copy.
    """

    parts: dict[Seat, Any]
    n_deviations = 0

    def __init__(self, team: Team, copies: Copies, masks_bind: bool) -> None:
        self.team = team
        every_space = copies.action_spaces
        self._spaces = {agent: every_space[agent] for agent in team.served if agent in every_space}
        self._ranges = {agent: as_range(space) for agent, space in self._spaces.items()}
        self._masks_bind = masks_bind
        self._episodes = range(0)
        self._rounding = 0.0

    @abstractmethod
    def use(self, memories: Memories) -> None:
        """Call each of the `parts` with its seat's memory from now on."""

    def reset(self, episodes: range, seed: int) -> None:
        """Begin these episodes, one in each copy."""
        self._episodes = episodes

    @abstractmethod
    def act(self, observed: Observed, time: int) -> Actions:
        """Ask the policy, and check its actions."""

    def write_deviations(self, out: NDArray[Any]) -> None:  # noqa: B027 - most know no chances
        """Into zeros, (B, m), write those of the last `act`, as in `Actor.deviations`."""

    def failure(self, who: str, copy: int, time: int, error: Exception) -> PolicyError:
        """The error to raise when the user's code has raised one."""
        cause = f"{type(error).__name__}: {error}"
        if "does not require grad" in cause:
            cause += ". Policies run without gradients: use torch.enable_grad() where you need them"
        return PolicyError(f"the policy failed for {who} {self._place(copy, time)}: {cause}")

    def _allowed(self, agent: Hashable, mask: Any, copy: int, time: int) -> Any:
        """What the environment's mask allows, as `read_mask` gives it."""
        try:
            return read_mask(mask, self._spaces[agent]) if self._masks_bind else None
        except ValueError as error:
            place = self._place(copy, time)
            raise ValueError(f"the action mask of agent {agent!r} {place} {error}") from None

    def _checked(self, agent: Hashable, action: Any, allowed: Any, copy: int, time: int) -> Any:
        """The action in its space's own form, if the space and the mask allow it."""
        if allowed is None and isinstance(action, _INTEGERS) and int(action) in self._ranges[agent]:
            return int(action)  # the usual case, in a fraction of the time
        try:
            return checked_action(action, self._spaces[agent], allowed, self._rounding)
        except ValueError as error:
            shown = action.tolist() if hasattr(action, "tolist") else action
            raise PolicyError(
                f"the policy gave agent {agent!r} the action {shown!r:.200} "
                f"{self._place(copy, time)}, {error}"
            ) from None

    def _checked_by_agent(
        self, chosen: Mapping[Any, Any], observations: ByAgent, infos: ByAgent, copy: int, time: int
    ) -> ByAgent:
        """The checked actions of the served agents among those whose `observations` these are."""
        actions = {}
        for agent, observation in observations.items():
            if agent not in self._spaces:
                continue
            mask = find_mask(observation, infos.get(agent), self._spaces[agent])
            allowed = None if mask is None else self._allowed(agent, mask, copy, time)
            actions[agent] = self._checked(agent, chosen[agent], allowed, copy, time)
        return actions

    def _place(self, copy: int, time: int) -> str:
        return f"at step {time} of episode {self._episodes[copy]}"


def parameters(function: Callable[..., Any]) -> set[str]:
    """The names of a function's parameters."""
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # compiled code may have no signature
        return set()
