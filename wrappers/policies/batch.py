"""One function that is given the observations of all agents and copies as an array."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, as_array
from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actions import rounding_of
from marlpe.wrappers.policies.actor import CalledForm
from marlpe.wrappers.policies.advice import advice_on_action, described
from marlpe.wrappers.policies.arguments import Wishes, shown_info
from marlpe.wrappers.policies.array_caller import Acting, ArrayCaller
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.held.memory import Memories
from marlpe.wrappers.policies.held.records import keeps_memory

_AXIS_OF_COPIES = (
    "Its observations have a first axis for the copies of the environment, which copies=1 leaves "
    "out unless that is a vector environment"
)


@dataclass(frozen=True)
class BatchPolicy:
    """A function from stacked observations, (..., N, *observation), to actions, (..., N, *action).

    The rows of agents that are absent, or whose turn it is not, are zero. Their actions are unused.
    In a dict of policies it serves one team, and is called only when some of that team act.

    If it names them, it also gets `action_mask`, (..., N, flags); `info`, (..., N); `agent`, the N
    labels; and `state`, which is `None` at first. It then returns `(actions, state)`.
    """

    function: Callable[..., Any]


class BatchForm(CalledForm):
    takes_batches = True
    sees_copies = True

    def __init__(self, given: BatchPolicy) -> None:
        super().__init__(given)
        self.remembers = keeps_memory(given.function)

    @staticmethod
    def accepts(given: Any) -> bool:
        return isinstance(given, BatchPolicy) and callable(given.function)

    def caller(self, team: Team, copies: Copies, masks_bind: bool) -> Caller:
        return BatchCaller(self.given.function, team, copies, masks_bind)


class BatchCaller(ArrayCaller):
    """Calls the function once for all copies."""

    def __init__(
        self, function: Callable[..., Any], team: Team, copies: Copies, masks_bind: bool
    ) -> None:
        super().__init__(team, copies, masks_bind)
        self.parts = {self: function}
        self._wishes = Wishes.of(function)

    def use(self, memories: Memories) -> None:
        self._function = memories.seated(self, self.parts[self])

    def reset(self, episodes: range, seed: int) -> None:
        super().reset(episodes, seed)
        # A state, and the seats that were last served by the call which returned it.
        self._states: list[tuple[Any, Flags]] = [
            (None, np.ones(len(episodes) * len(self._numbers), dtype=bool))
        ]

    def act(self, observed: Observed, time: int) -> Actions:
        acting = self._acting(observed, "action_mask" in self._wishes.names)
        offered = self._offered(observed, acting) if self._wishes.names else {}
        observations = observed.stack()
        try:
            if "state" in self._wishes.names:
                rows = self._ask_by_state(observations, offered, observed, acting)
            else:
                result, _ = self._wishes.call(self._function, observations, offered)
                rows = self._as_rows(result, observed.batch_shape)
        except Exception as error:
            if observed.batch_shape and observed.by_copy:
                error.add_note(_AXIS_OF_COPIES)
            raise self._team_failure(acting, time, error) from error
        return self._delivered(rows[acting.seats], acting, time)

    def _ask_by_state(
        self, observations: Any, offered: dict[str, Any], observed: Observed, acting: Acting
    ) -> NDArray[Any]:
        """One call for each state that an agent which acts holds. All hold the same one at first.

        An agent that sits out keeps the state that it had. So its memory waits for its next turn,
        in whatever form the function keeps that.
        """
        acts = np.zeros_like(self._states[0][1])
        acts[acting.seats] = True
        states = []
        rows = None
        for state, holds in self._states:
            is_asked = holds & acts
            waits = holds & ~acts
            if waits.any():
                states.append((state, waits))
            if is_asked.any():
                offered["state"] = deepcopy(state) if waits.any() else state  # it may write to it
                shown = observations if rows is None else observed.stack()
                result, next_state = self._wishes.call(self._function, shown, offered)
                states.append((next_state, is_asked))
                answer = self._as_rows(result, observed.batch_shape)
                rows = answer.copy() if rows is None else rows
                rows[is_asked] = answer[is_asked]
        self._states = states
        assert rows is not None
        return rows

    def _offered(self, observed: Observed, acting: Acting) -> dict[str, Any]:
        """What the function may name, besides its state."""
        shape = (*observed.batch_shape, len(self._numbers))
        n_seats = len(self._episodes) * len(self._numbers)
        offered: dict[str, Any] = {"agent": list(self.team.members), "action_mask": None}
        if "action_mask" in self._wishes.names and (flags := self._flags(acting)) is not None:
            masks = np.ones((n_seats, flags.shape[1]), dtype=bool)
            masks[acting.seats] = flags
            offered["action_mask"] = masks.reshape(*shape, -1)
        if "info" in self._wishes.names:
            infos = np.array([{} for _ in range(n_seats)])
            for seat, (copy, agent) in zip(acting.seats, acting.places, strict=False):
                assert observed.by_copy is not None
                infos[seat] = shown_info(observed.by_copy[copy][1].get(agent))
            offered["info"] = infos.reshape(shape)
        return offered

    def _as_rows(self, result: Any, batch_shape: tuple[int, ...]) -> NDArray[Any]:
        """The function's result, with a row for each seat."""
        shape = (*batch_shape, len(self._numbers))
        self._rounding = rounding_of(result)
        try:
            rows = as_array("the BatchPolicy's result", result)
        except ValueError:
            advice = advice_on_action(result, self._member_spaces[0], self.team.members)
            raise ValueError(f"the BatchPolicy's result must hold real numbers{advice}") from None
        if rows.shape[: len(shape)] != shape:
            raise ValueError(
                f"the BatchPolicy gave shape {rows.shape}: expected it to begin {shape}, with an "
                f"action for each observation. That is {described(result)}. A function of one "
                "agent's observation needs no BatchPolicy, and a torch network a TorchPolicy"
            )
        return rows.reshape(-1, *rows.shape[len(shape) :])
