"""The calls of a user's policy, whose actions are checked, and errors that say where it failed."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.errors import PolicyError
from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actions import as_range, checked_action
from marlpe.wrappers.policies.advice import advice_on_action, advice_on_error
from marlpe.wrappers.policies.held.memory import Memories, Seat
from marlpe.wrappers.policies.masks import read_mask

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
        stateless_parts: those that serve all seats at once, and remember nothing.
        n_deviations: how many numbers `write_deviations` has for each copy.
    """

    parts: dict[Seat, Any]
    stateless_parts: Sequence[Any] = ()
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

    def failure(
        self, who: str, copy: int, time: int, error: Exception, part: Any = None
    ) -> PolicyError:
        """The error to raise when the user's code has raised one, perhaps in this `part`."""
        cause = ". ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
        cause += advice_on_error(error, part)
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
            advice = advice_on_action(action, self._spaces[agent], self.team.members)
            raise PolicyError(
                f"the policy gave agent {agent!r} the action {shown!r:.200} "
                f"{self._place(copy, time)}, {error}{advice}"
            ) from None

    def _place(self, copy: int, time: int) -> str:
        return f"at step {time} of episode {self._episodes[copy]}"


class TeamsCaller(Caller):
    """Shows each of several callers its own team, in the copies where it has an agent to serve."""

    def __init__(self, callers: list[Caller], team: Team, copies: Copies, masks_bind: bool) -> None:
        super().__init__(team, copies, masks_bind)
        self.parts = {seat: part for caller in callers for seat, part in caller.parts.items()}
        self.stateless_parts = [part for caller in callers for part in caller.stateless_parts]
        self._callers = callers
        self._teams = [(set(caller.team.members), set(caller.team.served)) for caller in callers]
        self.n_deviations = sum(caller.n_deviations for caller in callers)
        self._asked: list[Caller] = []  # in the last step

    def use(self, memories: Memories) -> None:
        for caller in self._callers:
            caller.use(memories)

    def reset(self, episodes: range, seed: int) -> None:
        super().reset(episodes, seed)
        for caller in self._callers:
            caller.reset(episodes, seed)

    def act(self, observed: Observed, time: int) -> Actions:
        if observed.by_copy is None:
            return self._act_on_arrays(observed, time)
        # The environment gets the actions in the order of its agents, whoever chose them.
        actions = {
            copy: {agent: None for agent in seen if agent in self._spaces}
            for copy, (seen, _) in observed.by_copy.items()
        }
        self._asked = []
        for caller, (members, served) in zip(self._callers, self._teams, strict=True):
            by_copy = {
                copy: ({agent: seen[agent] for agent in seen if agent in members}, infos)
                for copy, (seen, infos) in observed.by_copy.items()
                if not served.isdisjoint(seen)
            }
            if by_copy:
                self._asked.append(caller)
                chosen = caller.act(observed.of_team(by_copy, caller.team.members), time)
                assert isinstance(chosen, dict)
                for copy, of_copy in chosen.items():
                    actions[copy].update(of_copy)
        return actions

    def _act_on_arrays(self, observed: Observed, time: int) -> NDArray[Any]:
        """Such copies have agents with the same spaces, who all act in every step."""
        self._asked = self._callers
        observations = observed.stack()
        by_agent: dict[Hashable, Any] = {}
        for caller in self._callers:
            members, served = caller.team
            columns = [self.team.members.index(agent) for agent in members]
            shown = observed._replace(stack=partial(np.take, observations, columns, axis=1))
            chosen: Any = caller.act(shown, time)
            in_order = [agent for agent in members if agent in served]
            by_agent.update(zip(in_order, chosen.swapaxes(0, 1), strict=True))
        return np.stack([by_agent[a] for a in self.team.members if a in self._spaces], axis=1)

    def write_deviations(self, out: NDArray[Any]) -> None:
        start = 0
        for caller in self._callers:
            if caller in self._asked:
                caller.write_deviations(out[:, start : start + caller.n_deviations])
            start += caller.n_deviations


def joined(callers: list[Caller], team: Team, copies: Copies, masks_bind: bool) -> Caller:
    """One caller for a team whose agents are shared out among these."""
    if len(callers) == 1 and callers[0].team.members == team.members:
        return callers[0]
    return TeamsCaller(callers, team, copies, masks_bind)
