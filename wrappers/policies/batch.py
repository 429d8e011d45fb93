"""One function that is given the observations of all agents and copies as an array."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from marlpe._core.arrays import as_array
from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actions import rounding_of
from marlpe.wrappers.policies.actor import CalledForm
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.held.memory import Memories


@dataclass(frozen=True)
class BatchPolicy:
    """A function from stacked observations, (..., N, *observation), to actions, (..., N, *action).

    The rows of agents that are absent, or whose turn it is not, are zero. Their actions are unused.
    In a dict of policies it serves one team, and is called only when some of that team act.
    """

    function: Callable[[Any], Any]


class BatchForm(CalledForm):
    takes_batches = True

    @staticmethod
    def accepts(given: Any) -> bool:
        return isinstance(given, BatchPolicy) and callable(given.function)

    def caller(self, team: Team, copies: Copies, masks_bind: bool) -> Caller:
        return BatchCaller(self.given.function, team, copies, masks_bind)


class BatchCaller(Caller):
    """Calls the function once for all copies."""

    def __init__(
        self, function: Callable[[Any], Any], team: Team, copies: Copies, masks_bind: bool
    ) -> None:
        super().__init__(team, copies, masks_bind)
        self.parts = {self: function}
        self._agents = team.members

    def use(self, memories: Memories) -> None:
        self._function = memories.seated(self, self.parts[self])

    def act(self, observed: Observed, time: int) -> Actions:
        rows = self._ask(observed, time)
        if observed.by_copy is None:
            return self._checked_array(rows, time)
        actions = {}
        for copy, (observations, infos) in observed.by_copy.items():
            chosen = dict(zip(self._agents, rows[copy], strict=True))
            actions[copy] = self._checked_by_agent(chosen, observations, infos, copy, time)
        return actions

    def _ask(self, observed: Observed, time: int) -> NDArray[Any]:
        """The function's result, (B, N, ...)."""
        observations = observed.stack()
        shape = (*observed.batch_shape, len(self._agents))
        try:
            result = self._function(observations)
            self._rounding = rounding_of(result)
            rows = as_array("the BatchPolicy's result", result)
            if rows.shape[: len(shape)] != shape:
                raise ValueError(
                    f"the BatchPolicy gave shape {rows.shape}: expected it to begin {shape}"
                )
        except Exception as error:
            acting = self._agents
            if observed.by_copy:  # some may be absent, or wait for their turn
                by_agent, _ = next(iter(observed.by_copy.values()))
                acting = list(by_agent)
            raise self.failure(f"the agents {acting!r:.200}", 0, time, error) from error
        return rows if observed.batch_shape else rows[None]

    def _checked_array(self, rows: NDArray[Any], time: int) -> NDArray[Any]:
        """Checked actions, (B, N, *action), of agents that share a `Discrete` or `Box` space."""
        space: Any = self._spaces[self._agents[0]]
        # All actions have one shape, so the first stands for the rest in that.
        self._checked(self._agents[0], rows[0, 0], None, 0, time)
        actions = rows.reshape(*rows.shape[:2], *space.shape)
        is_inside = _is_inside(actions, space)
        if not is_inside.all():  # the full check has the last word, and says what is wrong
            actions = actions.copy()  # it may be the policy's own array
            for copy, i, *_ in np.argwhere(~is_inside):
                checked = self._checked(self._agents[i], actions[copy, i], None, copy, time)
                actions[copy, i] = checked
        return actions


def _is_inside(actions: NDArray[Any], space: Any) -> Any:
    """For each number in these actions, whether it is within the space's range."""
    if not isinstance(space, Discrete):
        return (actions >= space.low) & (actions <= space.high)
    is_inside = (actions >= space.start) & (actions < space.start + space.n)
    if actions.dtype.kind == "f":
        is_inside &= actions == actions.round()
    return is_inside
