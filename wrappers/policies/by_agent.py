"""Policies that are asked for one agent at a time, such as functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from random import Random
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import NDArray

from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actor import CalledForm
from marlpe.wrappers.policies.arguments import Wishes, shown_info, shown_mask
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.deviations import MOST_DEVIATIONS
from marlpe.wrappers.policies.held.memory import Memories
from marlpe.wrappers.policies.masks import mask_for


class Chooser(ABC):
    """Chooses the actions of one agent in one copy.

    Attributes:
        is_trusted: its actions need no check, as they come from the space and the mask itself.
            It is given what the mask allows, as `read_mask` tells it, in place of the mask.
        asks_for_masks: it also follows those that the environment only offers through a method.
        n_deviations: how many numbers `write_deviations` has. Only a trusted chooser has any.
    """

    is_trusted = False
    asks_for_masks = False
    n_deviations = 0

    def reset(self) -> None:  # noqa: B027 - most have nothing to forget
        """Begin an episode."""

    @abstractmethod
    def choose(self, observation: Any, mask: Any, info: Any) -> Any:
        """The action. `mask` is `None` if the environment gives none."""

    def write_deviations(self, out: NDArray[Any]) -> None:  # noqa: B027 - most know no chances
        """Into zeros, write those of the last action, as in `Actor.deviations`."""


class AgentForm(CalledForm):
    """A form that can serve a single agent. Given by itself, it serves every agent."""

    @abstractmethod
    def chooser(self, agent: Hashable, copies: Copies, rng: Random) -> Chooser:
        """A new chooser. Policies with a table draw from `rng`, seeded for each episode."""

    def caller(self, team: Team, copies: Copies, masks_bind: bool) -> Caller:
        return AgentCaller(dict.fromkeys(team.served, self), copies, masks_bind)


class FunctionForm(AgentForm):
    """A function from one agent's observation to its action."""

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self._wishes = Wishes.of(given)

    @staticmethod
    def accepts(given: Any) -> bool:
        return callable(given)

    def chooser(self, agent: Hashable, copies: Copies, rng: Random) -> Chooser:
        if not self._wishes.names:
            return FunctionChooser(self.given)
        return WishesChooser(self.given, self._wishes, agent, copies.action_spaces[agent])


class FunctionChooser(Chooser):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def choose(self, observation: Any, mask: Any, info: Any) -> Any:
        return self._function(observation)


class WishesChooser(Chooser):
    """Gives a function what it names besides the observation, and keeps its state."""

    def __init__(
        self, function: Callable[..., Any], wishes: Wishes, agent: Hashable, space: Space[Any]
    ) -> None:
        self.asks_for_masks = "action_mask" in wishes.names
        self._function = function
        self._wishes = wishes
        self._agent = agent
        self._space = space

    def reset(self) -> None:
        self._state = None

    def choose(self, observation: Any, mask: Any, info: Any) -> Any:
        offered = {
            "action_mask": shown_mask(mask, self._space) if self.asks_for_masks else None,
            "info": shown_info(info),
            "agent": self._agent,
            "state": self._state,
        }
        action, self._state = self._wishes.call(self._function, observation, offered, self._space)
        return action


class AgentCaller(Caller):
    """Asks a chooser of its own for the action of each agent in each copy."""

    def __init__(self, forms: dict[Hashable, AgentForm], copies: Copies, masks_bind: bool) -> None:
        agents = [agent for agent in copies.action_spaces if agent in forms]
        super().__init__(Team(agents, agents), copies, masks_bind)
        self._forms = forms
        self._copies = copies
        self._draws = any(form.table for form in forms.values())
        self._rngs: list[Random] = []
        self._choosers: list[dict[Hashable, Chooser]] = []
        self._add_choosers(copies.n_copies or 1)  # only tables act in any number of copies
        self.parts = {
            (copy, agent): form.given
            for copy in range(len(self._choosers))
            for agent, form in forms.items()
            if not form.table
        }
        self._columns: dict[Hashable, slice] = {}  # of each agent's deviations
        for agent, chooser in self._choosers[0].items():
            end = self.n_deviations + chooser.n_deviations
            if self.n_deviations < end <= MOST_DEVIATIONS:
                self._columns[agent] = slice(self.n_deviations, end)
                self.n_deviations = end
        self._drawn: list[tuple[int, Hashable]] = []  # by copy and agent, in the last step

    def use(self, memories: Memories) -> None:
        self._choose = {
            (copy, agent): memories.seated((copy, agent), chooser.choose)
            for copy, choosers in enumerate(self._choosers)
            for agent, chooser in choosers.items()
        }

    def reset(self, episodes: range, seed: int) -> None:
        self._add_choosers(len(episodes))
        for copy, choosers in enumerate(self._choosers[: len(episodes)]):
            if self._draws:  # seeding takes as long as a short episode
                self._rngs[copy].seed((seed + copy) % 2**31)
            for chooser in choosers.values():
                chooser.reset()
        super().reset(episodes, seed)

    def act(self, observed: Observed, time: int) -> Actions:
        self._drawn = []
        if observed.by_copy is None:
            return self._act_on_array(observed.stack(), time)
        actions: dict[int, dict[Hashable, Any]] = {}
        for copy, (observations, infos) in observed.by_copy.items():
            actions[copy] = {}
            for agent, observation in observations.items():
                info = infos.get(agent)
                actions[copy][agent] = self._action(agent, observation, info, copy, time)
        return actions

    def write_deviations(self, out: NDArray[Any]) -> None:
        for copy, agent in self._drawn:
            if columns := self._columns.get(agent):
                self._choosers[copy][agent].write_deviations(out[copy, columns])

    def _add_choosers(self, n_copies: int) -> None:
        while len(self._choosers) < n_copies:
            rng = Random(0)
            self._rngs.append(rng)
            self._choosers.append(
                {a: self._forms[a].chooser(a, self._copies, rng) for a in self.team.members}
            )

    def _act_on_array(self, observations: NDArray[Any], time: int) -> NDArray[Any]:
        actions = [
            self._action(agent, observations[copy, number], {}, copy, time)
            for copy in range(len(observations))
            for number, agent in enumerate(self.team.members)
        ]
        return np.reshape(actions, (*observations.shape[:2], *np.shape(actions[0])))

    def _action(self, agent: Hashable, observation: Any, info: Any, copy: int, time: int) -> Any:
        chooser = self._choosers[copy][agent]
        mask = mask_for(observation, info, self._spaces[agent], chooser.asks_for_masks)
        allowed = None if mask is None else self._allowed(agent, mask, copy, time)
        try:
            if chooser.is_trusted:
                self._drawn.append((copy, agent))
                return chooser.choose(observation, allowed, info)
            action = self._choose[copy, agent](observation, mask, info)
        except Exception as error:
            part = self._forms[agent].given
            raise self.failure(f"agent {agent!r}", copy, time, error, part) from error
        return self._checked(agent, action, allowed, copy, time)
