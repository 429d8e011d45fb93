"""The policies that can tell their probabilities: "random", and a `TabularPolicy`."""

from collections.abc import Hashable
from copy import deepcopy
from random import Random
from typing import Any

import numpy as np
from gymnasium import spaces

from marlpe._core.policy import Copies
from marlpe._core.policy_table import PolicyTable, as_table, find_table
from marlpe.wrappers.policies.actions import as_range
from marlpe.wrappers.policies.by_agent import AgentForm, Chooser
from marlpe.wrappers.policies.masks import choices, sample_allowed


class TableForm(AgentForm):
    table: PolicyTable

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self.table = as_table(given)

    @staticmethod
    def accepts(given: Any) -> bool:
        return find_table(given) is not None

    @property
    def name(self) -> str:
        return "random" if self.table.is_uniform else super().name

    def chooser(self, agent: Hashable, copies: Copies, rng: Random) -> Chooser:
        if self.table.is_uniform:
            return RandomChooser(copies.action_spaces[agent], rng)
        return TableChooser(self.table, agent, copies, rng)


class RandomChooser(Chooser):
    """Uniform over the actions that the mask allows, or the space's own `sample`."""

    is_trusted = True
    asks_for_masks = True

    def __init__(self, space: spaces.Space[Any], rng: Random) -> None:
        self._space = deepcopy(space)  # agents may share one space object, and it holds a generator
        self._rng = rng
        self._actions = as_range(space)  # from which we draw far faster than `sample`

    def reset(self) -> None:
        if not self._actions:
            self._space.seed(self._rng.getrandbits(31))

    def choose(self, observation: Any, mask: Any) -> Any:
        if not self._actions:
            return sample_allowed(self._space, mask)
        level = self._rng.random()
        if mask is not None:
            allowed = choices(mask)
            return self._actions[allowed[int(level * len(allowed))]]
        return self._actions[int(level * len(self._actions))]


class TableChooser(Chooser):
    """Draws from one agent's rows of a `TabularPolicy`, among the actions that the mask allows."""

    is_trusted = True

    def __init__(self, table: PolicyTable, agent: Hashable, copies: Copies, rng: Random) -> None:
        observation_space: Any = copies.observation_space(agent)
        action_spaces: dict[Hashable, Any] = copies.action_spaces
        every_space = (observation_space, *action_spaces.values())
        if not all(isinstance(space, spaces.Discrete) for space in every_space):
            raise ValueError(
                f"a TabularPolicy needs Discrete spaces, but {agent!r} observes "
                f"{observation_space} and acts in {action_spaces[agent]}"
            )
        n_actions = [int(space.n) for space in action_spaces.values()]
        probabilities = table.probabilities(int(observation_space.n), n_actions)
        column = list(action_spaces).index(agent)
        self._probabilities = probabilities[:, column, : n_actions[column]]  # (S, A)
        self._cumulative = self._probabilities.cumsum(1)
        self._first_state = int(observation_space.start)
        self._first_action = int(action_spaces[agent].start)
        self._rng = rng

    def choose(self, observation: Any, mask: Any) -> int:
        state = int(observation) - self._first_state
        cumulative = self._cumulative[state]
        if mask is not None and mask.any():
            cumulative = np.where(mask, self._probabilities[state], 0).cumsum()
            if cumulative[-1] == 0:
                allowed = (choices(mask) + self._first_action).tolist()
                raise ValueError(
                    f"in state {observation} the TabularPolicy gives no probability to the actions "
                    f"that the mask allows, {allowed!r:.200}"
                )
        level = self._rng.random() * cumulative[-1]
        return self._first_action + int(cumulative.searchsorted(level, "right"))
