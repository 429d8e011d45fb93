"""Networks that are given a batch with one row for each agent in each copy."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actor import CalledForm
from marlpe.wrappers.policies.array_caller import Acting, ArrayCaller, Rows, mapped, rows_of
from marlpe.wrappers.policies.checked import Caller, Team, joined
from marlpe.wrappers.policies.held.memory import Memories
from marlpe.wrappers.policies.libraries.draws import Draws


class RowModel(ABC):
    """A library's network, at work for agents that have the same spaces.

    Attributes:
        asks_for_masks: it gets `flags`, also those that are only offered through a method.
        draws: what draws its actions, if marlpe does.
        rounding: the relative error of its last actions, if their dtype no longer tells it.
    """

    asks_for_masks = False
    draws: Draws | None = None
    rounding = 0.0

    def reset(self, n_seats: int) -> None:  # noqa: B027 - most have nothing to forget
        """Begin an episode in every copy."""

    @abstractmethod
    def actions(self, rows: Rows) -> NDArray[Any]:
        """(R, *action)."""


class RowsForm(CalledForm):
    """A form whose network serves any agents with the same spaces in one call.

    Attributes:
        part: the user's object that is called.
        samples: whether its actions are drawn, and not the most likely ones.
        takes_batches: if not, each agent in each copy has a call and a memory of its own.
    """

    part: Any
    samples: bool

    @property
    def manner(self) -> str:
        return "sampled" if self.samples else "greedy"

    @property
    def name(self) -> str:
        return f"{super().name} ({self.manner})"

    @abstractmethod
    def model(self, agents: list[Hashable], copies: Copies, masks_bind: bool) -> RowModel:
        """A new model for these agents."""

    def caller(self, team: Team, copies: Copies, masks_bind: bool) -> Caller:
        callers: list[Caller] = [
            RowsCaller(self, each, copies, masks_bind) for each in self._groups(team, copies)
        ]
        return joined(callers, team, copies, masks_bind)

    def _groups(self, team: Team, copies: Copies) -> list[Team]:
        """Those that are served by one call each: the agents that have the same spaces."""
        kinds: list[Any] = []
        groups: list[list[Hashable]] = []
        served = set(team.served)
        for agent in [agent for agent in team.members if agent in served]:
            kind = (copies.observation_space(agent), copies.action_spaces[agent])
            if kind not in kinds:  # spaces have no hash
                kinds.append(kind)
                groups.append([])
            groups[kinds.index(kind)].append(agent)
        return [Team(agents, agents) for agents in groups]


class RowsCaller(ArrayCaller):
    """Stacks the observations of the agents that act, and gives those to a form's model."""

    def __init__(self, form: RowsForm, team: Team, copies: Copies, masks_bind: bool) -> None:
        super().__init__(team, copies, masks_bind)
        self._model = form.model(team.members, copies, masks_bind)
        self._is_batched = form.takes_batches
        if self._is_batched:
            self.parts, self.stateless_parts = {}, [form.part]
        else:
            assert copies.n_copies is not None  # the others serve only policies that take batches
            seats = range(copies.n_copies * len(team.members))
            self.parts = {(self, seat): form.part for seat in seats}
        self.n_deviations = self._model.draws.n_deviations if self._model.draws else 0

    def use(self, memories: Memories) -> None:
        self._calls = [memories.seated(seat, self._model.actions) for seat in self.parts]

    def reset(self, episodes: range, seed: int) -> None:
        super().reset(episodes, seed)
        self._model.reset(len(episodes) * len(self.team.members))
        if self._model.draws:
            self._model.draws.reset(len(episodes), seed)

    def act(self, observed: Observed, time: int) -> Actions:
        acting = self._acting(observed, self._model.asks_for_masks)
        self._seats = acting.seats
        rows = self._rows(observed, acting, time)
        try:
            if self._is_batched:
                actions = self._model.actions(rows)[acting.seats]
            else:
                actions = np.concatenate([self._calls[at](rows.alone(at)) for at in acting.seats])
        except Exception as error:
            raise self._team_failure(acting, time, error) from error
        self._rounding = self._model.rounding
        return self._delivered(actions, acting, time)

    def write_deviations(self, out: NDArray[Any]) -> None:
        if self._model.draws:
            self._model.draws.write_deviations(out, self._seats)

    def _rows(self, observed: Observed, acting: Acting, time: int) -> Rows:
        if observed.by_copy is None:
            observations = mapped(
                lambda array: array.reshape(-1, *array.shape[2:]), observed.stack()
            )
        else:
            observations = _stacked_rows(acting.observations)
        flags = self._flags(acting) if acting.masks and self._model.asks_for_masks else None
        seats = np.arange(len(self._episodes) * len(self.team.members))
        if np.array_equal(seats, acting.seats):
            return Rows(seats, np.ones(len(seats), dtype=bool), observations, flags, time)
        sources = np.full(len(seats), -1)
        sources[acting.seats] = np.arange(len(acting.seats))
        flags = None if flags is None else flags[sources]
        return Rows(seats, sources >= 0, rows_of(observations, sources), flags, time)


def _stacked_rows(observations: list[Any]) -> Any:
    first = observations[0]
    if isinstance(first, Mapping):
        return {key: _stacked_rows([each[key] for each in observations]) for key in first}
    if isinstance(first, tuple) and not all(map(np.isscalar, first)):
        return tuple(_stacked_rows(list(parts)) for parts in zip(*observations, strict=True))
    return np.array(observations)
