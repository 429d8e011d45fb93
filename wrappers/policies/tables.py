"""The policies that can tell their probabilities: "random", and a `TabularPolicy`."""

from collections.abc import Hashable
from copy import deepcopy
from random import Random
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe._core.policy import Copies
from marlpe._core.policy_table import PolicyTable, as_table, find_table
from marlpe.wrappers.policies.actions import as_range
from marlpe.wrappers.policies.by_agent import AgentForm, Chooser
from marlpe.wrappers.policies.deviations import (
    choice_sizes,
    continuous_deviations,
    n_deviations,
    samples_uniformly,
    write_choice,
)
from marlpe.wrappers.policies.masks import choices, sample_allowed

_UNIFORM_KURTOSIS = 1.8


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
        if not self.table.is_uniform:
            return TableChooser(self.table, agent, copies, rng)
        space = copies.action_spaces[agent]
        if isinstance(space, spaces.Discrete):
            return RandomChooser(space, rng)
        if isinstance(space, spaces.Box) and samples_uniformly(space):
            return BoxChooser(space, rng)
        return SampleChooser(space, rng)


class RandomChooser(Chooser):
    """Uniform over the actions of a `Discrete` space that the mask allows."""

    is_trusted = True
    asks_for_masks = True

    def __init__(self, space: spaces.Space[Any], rng: Random) -> None:
        self._actions = as_range(space)  # from which we draw far faster than `sample`
        self._rng = rng
        self.n_deviations = n_deviations(space)

    def choose(self, observation: Any, mask: Any, info: Any) -> Any:
        level = self._rng.random()
        if mask is None:
            self._allowed = None
            self._drawn = int(level * len(self._actions))
        else:
            self._allowed = choices(mask)
            self._drawn = self._allowed[int(level * len(self._allowed))]
        return self._actions[self._drawn]

    def write_deviations(self, out: NDArray[Any]) -> None:
        write_choice(out, self._drawn, self._allowed)


class BoxChooser(Chooser):
    """Draws what a bounded `Box` would with the same seed, in a tenth of the time."""

    is_trusted = True

    def __init__(self, space: spaces.Box, rng: Random) -> None:
        self._low = space.low.astype(float)
        self._width = space.high - self._low
        self._dtype = space.dtype
        self._rng = rng
        self.n_deviations = n_deviations(space)

    def reset(self) -> None:
        self._generator = np.random.default_rng(self._rng.getrandbits(31))

    def choose(self, observation: Any, mask: Any, info: Any) -> Any:
        self._levels = self._generator.random(self._low.shape)
        return np.asarray(self._low + self._width * self._levels, self._dtype)

    def write_deviations(self, out: NDArray[Any]) -> None:
        scores = (self._levels.ravel() - 0.5) * 12**0.5
        out[:] = continuous_deviations(scores, _UNIFORM_KURTOSIS)


class SampleChooser(Chooser):
    """Any other space's own `sample`, or a uniform draw among the actions that the mask allows."""

    is_trusted = True
    asks_for_masks = True

    def __init__(self, space: spaces.Space[Any], rng: Random) -> None:
        self._space: Any = deepcopy(space)  # agents may share one space, and it holds a generator
        self._rng = rng
        self._sizes = choice_sizes(space)
        self.n_deviations = n_deviations(space) if samples_uniformly(space) else 0

    def reset(self) -> None:
        self._space.seed(self._rng.getrandbits(31))

    def choose(self, observation: Any, mask: Any, info: Any) -> Any:
        action = sample_allowed(self._space, mask)
        if self.n_deviations:
            self._drawn = np.array(action)  # a copy, since environments may write to it
            self._allowed = mask
        return action

    def write_deviations(self, out: NDArray[Any]) -> None:
        drawn = (self._drawn - getattr(self._space, "start", 0)).ravel().tolist()
        start = 0
        for i, size in enumerate(self._sizes):
            allowed = None if self._allowed is None else choices(self._allowed[i])
            write_choice(out[start : start + size], drawn[i], allowed)
            start += size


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
        self.n_deviations = n_deviations(action_spaces[agent])

    def choose(self, observation: Any, mask: Any, info: Any) -> int:
        state = int(observation) - self._first_state
        self._weights = self._probabilities[state]
        cumulative = self._cumulative[state]
        if mask is not None and mask.any():
            self._weights = np.where(mask, self._weights, 0)
            cumulative = self._weights.cumsum()
            if cumulative[-1] == 0:
                allowed = (choices(mask) + self._first_action).tolist()
                raise ValueError(
                    f"in state {observation} the TabularPolicy gives no probability to the actions "
                    f"that the mask allows, {allowed!r:.200}"
                )
        self._total = cumulative[-1]
        self._drawn = int(cumulative.searchsorted(self._rng.random() * self._total, "right"))
        return self._first_action + self._drawn

    def write_deviations(self, out: NDArray[Any]) -> None:
        out[:] = self._weights / -self._total
        out[self._drawn] += 1
