"""The actions of all agents and copies as one array, checked as a whole where that can be done."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Integers
from marlpe._core.errors import PolicyError
from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actions import is_inside
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.deviations import choice_sizes
from marlpe.wrappers.policies.masks import flat_mask, mask_for


class Acting(NamedTuple):
    """The R members of a team that act in a step, in all copies.

    Attributes:
        seats: (R,), for each its copy's number times N, plus its own number among the N members.
        places: the copy and the agent of each. Empty if the copies work only on arrays.
        observations: what each sees. Empty likewise.
        masks: the environment's, by the row of each that has one.
    """

    seats: Integers
    places: list[tuple[int, Hashable]]
    observations: list[Any]
    masks: dict[int, Any]


class Rows(NamedTuple):
    """What a network acts on: a row for each of its agents in each copy.

    The rounding of a matrix product may depend on its shape, so idle agents and ended copies keep
    their rows. An episode then does not depend on how long those beside it last.

    Attributes:
        seats: (R,), as in `Acting`. What a network remembers, it keeps by seat.
        acts: (R,). The other rows repeat one that acts, and must leave no trace in a memory.
        observations: (R, *observation), or a dict or a tuple of such arrays.
        flags: (R, choices), those that the masks allow. `None` if there are no masks.
        time: the step's number in the episodes.
    """

    seats: Integers
    acts: Flags
    observations: Any
    flags: Flags | None
    time: int

    def blanked(self) -> Any:
        """The observations with zeros for those that do not act, for a network that sees a team."""

        def blank(array: NDArray[Any]) -> NDArray[Any]:
            blanked = np.zeros_like(array)
            blanked[self.acts] = array[self.acts]
            return blanked

        return self.observations if self.acts.all() else mapped(blank, self.observations)

    def alone(self, row: int) -> "Rows":
        """A batch of this row."""
        index = slice(row, row + 1)
        flags = None if self.flags is None else self.flags[index]
        observations = rows_of(self.observations, index)
        return Rows(self.seats[index], self.acts[index], observations, flags, self.time)


class ArrayCaller(Caller):
    """Checks an array with a row for each agent that acts, as a whole where it can."""

    def __init__(self, team: Team, copies: Copies, masks_bind: bool) -> None:
        super().__init__(team, copies, masks_bind)
        self._numbers = {agent: number for number, agent in enumerate(team.members)}
        self._member_spaces = [copies.action_spaces[agent] for agent in team.members]
        self._is_served = np.array([agent in self._spaces for agent in team.members])
        self._shared_space = _shared_space(list(self._spaces.values()))

    def _acting(self, observed: Observed, asks_for_masks: bool) -> Acting:
        n_members = len(self._numbers)
        if observed.by_copy is None:
            return Acting(np.arange(observed.batch_shape[0] * n_members), [], [], {})
        seats: list[int] = []
        places, seen, masks = [], [], {}
        for copy, (observations, infos) in observed.by_copy.items():
            for agent, observation in observations.items():
                number = self._numbers[agent]
                space = self._member_spaces[number]
                mask = mask_for(observation, infos.get(agent), space, asks_for_masks)
                if mask is not None:
                    masks[len(seats)] = mask
                seats.append(copy * n_members + number)
                places.append((copy, agent))
                seen.append(observation)
        return Acting(np.array(seats), places, seen, masks)

    def _flags(self, acting: Acting) -> Flags | None:
        """(R, the most choices of a member): those that each may take. `None` without choices."""
        widths = np.array([sum(choice_sizes(space)) for space in self._member_spaces])
        if not widths.any():
            return None
        numbers = acting.seats % len(widths)
        flags = np.arange(widths.max()) < widths[numbers, None]
        for row, mask in acting.masks.items():
            if width := widths[numbers[row]]:
                try:
                    flags[row, :width] = flat_mask(mask, self._member_spaces[numbers[row]])
                except ValueError as error:
                    _, agent = acting.places[row]
                    raise ValueError(f"the action mask of agent {agent!r} {error}") from None
        return flags

    def _delivered(self, rows: NDArray[Any], acting: Acting, time: int) -> Actions:
        """The checked actions of the served agents, from a row for each that acts."""
        if not acting.places:
            rows = self._checked_rows(rows, acting.seats, time)
            return rows.reshape(len(self._episodes), -1, *rows.shape[1:])[:, self._is_served]
        # Whole numbers are checked faster one by one, in a loop that is needed anyway.
        are_checked = isinstance(self._shared_space, Box)
        are_whole = not are_checked and rows.dtype.kind == "i" and rows.size == len(rows)
        if are_checked:
            rows = self._checked_rows(rows, acting.seats, time)
        actions: dict[int, dict[Hashable, Any]] = {copy: {} for copy, _ in acting.places}
        for row, action in enumerate(rows.ravel().tolist() if are_whole else rows):
            copy, agent = acting.places[row]
            if agent not in self._spaces:
                continue
            if not are_checked:
                mask = acting.masks.get(row)
                allowed = None if mask is None else self._allowed(agent, mask, copy, time)
                action = self._checked(agent, action, allowed, copy, time)
            actions[copy][agent] = action
        return actions

    def _checked_rows(self, rows: NDArray[Any], seats: Integers, time: int) -> NDArray[Any]:
        """A fresh array, (R, *action), in the form of the space that the served agents share."""

        def checked(row: int) -> Any:
            copy, number = divmod(int(seats[row]), len(self._numbers))
            return self._checked(self.team.members[number], rows[row], None, copy, time)

        space: Any = self._shared_space
        is_served = self._is_served[seats % len(self._numbers)]
        if rows.shape[1:] != space.shape:
            checked(int(is_served.argmax()))  # all have one shape, so it stands for the rest
            rows = rows.reshape(-1, *space.shape)
        inside = is_inside(rows, space)
        if inside.all():
            return rows.astype(space.dtype)
        actions = np.where(inside, rows, 0).astype(space.dtype)
        for row in np.flatnonzero(is_served & ~inside.reshape(len(rows), -1).all(1)).tolist():
            actions[row] = checked(row)  # the full check has the last word, and says what is wrong
        return actions

    def _team_failure(self, acting: Acting, time: int, error: Exception) -> PolicyError:
        """The error to raise when a call for all that act has raised one."""
        first = int(acting.seats[0]) // len(self._numbers)
        agents = [agent for copy, agent in acting.places if copy == first] or self.team.members
        return self.failure(f"the agents {agents!r:.200}", first, time, error)


def rows_of(observations: Any, index: Any) -> Any:
    """Some rows of an array of observations, or of each array in a dict or a tuple."""
    return mapped(lambda array: array[index], observations)


def mapped(function: Callable[[Any], Any], observations: Any) -> Any:
    """The function of an array of observations, or of each array in a dict or a tuple."""
    if isinstance(observations, Mapping):
        return {key: mapped(function, part) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(mapped(function, part) for part in observations)
    return function(observations)


def _shared_space(spaces: list[Any]) -> Discrete | Box | None:
    """The space of all these agents, if they have one whose actions can be checked together."""
    first = next(iter(spaces), None)
    is_plain = isinstance(first, Discrete) or (isinstance(first, Box) and first.shape != ())
    return first if is_plain and all(each is first or each == first for each in spaces) else None
