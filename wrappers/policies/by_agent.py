"""Policies that are asked for one agent at a time, such as functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from random import Random
from typing import Any

from numpy.typing import NDArray

from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.environments.mask_methods import OFFERED_MASK
from marlpe.wrappers.policies.actor import CalledForm
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.deviations import MOST_DEVIATIONS
from marlpe.wrappers.policies.held.memory import Memories
from marlpe.wrappers.policies.masks import find_mask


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
    def choose(self, observation: Any, mask: Any) -> Any:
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

    @staticmethod
    def accepts(given: Any) -> bool:
        return callable(given)

    def chooser(self, agent: Hashable, copies: Copies, rng: Random) -> Chooser:
        return FunctionChooser(self.given)


class FunctionChooser(Chooser):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def choose(self, observation: Any, mask: Any) -> Any:
        return self._function(observation)


class AgentCaller(Caller):
    """Asks a chooser of its own for the action of each agent in each copy."""

    def __init__(self, forms: dict[Hashable, AgentForm], copies: Copies, masks_bind: bool) -> None:
        assert copies.n_copies is not None  # the others serve only policies that take batches
        super().__init__(Team(list(forms), list(forms)), copies, masks_bind)
        self.parts = {
            (copy, agent): form.given
            for copy in range(copies.n_copies)
            for agent, form in forms.items()
            if not form.table
        }
        self._draws = any(form.table for form in forms.values())
        self._rngs = [Random(0) for _ in range(copies.n_copies)]
        agents = [agent for agent in copies.action_spaces if agent in forms]
        self._choosers = [
            {agent: forms[agent].chooser(agent, copies, rng) for agent in agents}
            for rng in self._rngs
        ]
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
        for copy, choosers in enumerate(self._choosers):
            if self._draws:  # seeding takes as long as a short episode
                self._rngs[copy].seed((seed + copy) % 2**31)
            for chooser in choosers.values():
                chooser.reset()
        super().reset(episodes, seed)

    def act(self, observed: Observed, time: int) -> Actions:
        assert observed.by_copy is not None
        actions: dict[int, dict[Hashable, Any]] = {}
        self._drawn = []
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

    def _action(self, agent: Hashable, observation: Any, info: Any, copy: int, time: int) -> Any:
        chooser = self._choosers[copy][agent]
        if chooser.asks_for_masks and type(info) is dict and OFFERED_MASK in info:
            mask = info[OFFERED_MASK]
        else:
            mask = find_mask(observation, info, self._spaces[agent])
        allowed = None if mask is None else self._allowed(agent, mask, copy, time)
        try:
            if chooser.is_trusted:
                self._drawn.append((copy, agent))
                return chooser.choose(observation, allowed)
            action = self._choose[copy, agent](observation, mask)
        except Exception as error:
            raise self.failure(f"agent {agent!r}", copy, time, error) from error
        return self._checked(agent, action, allowed, copy, time)
