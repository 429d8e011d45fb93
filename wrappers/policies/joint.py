"""One function that is given all agents' observations as a dict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from marlpe._core.arrays import ByAgent
from marlpe._core.errors import PolicyError
from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actor import CalledForm
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.held.memory import Memories


@dataclass(frozen=True)
class JointPolicy:
    """A function from the dict of observations to the dict of actions, for the agents that act.

    In a dict of policies it serves one team, and is called only when some of that team act.
    """

    function: Callable[[dict[Any, Any]], Mapping[Any, Any]]


class JointForm(CalledForm):
    @staticmethod
    def accepts(given: Any) -> bool:
        return isinstance(given, JointPolicy) and callable(given.function)

    def caller(self, team: Team, copies: Copies, masks_bind: bool) -> Caller:
        return JointCaller(self.given.function, team, copies, masks_bind)


class JointCaller(Caller):
    """Calls the function once for each copy."""

    def __init__(
        self, function: Callable[[Any], Any], team: Team, copies: Copies, masks_bind: bool
    ) -> None:
        assert copies.n_copies is not None  # the others serve only policies that take batches
        super().__init__(team, copies, masks_bind)
        self.parts = {(self, copy): function for copy in range(copies.n_copies)}

    def use(self, memories: Memories) -> None:
        self._functions = [memories.seated(seat, part) for seat, part in self.parts.items()]

    def act(self, observed: Observed, time: int) -> Actions:
        assert observed.by_copy is not None
        actions = {}
        for copy, (observations, infos) in observed.by_copy.items():
            chosen = self._ask(observations, copy, time)
            actions[copy] = self._checked_by_agent(chosen, observations, infos, copy, time)
        return actions

    def _ask(self, observations: ByAgent, copy: int, time: int) -> Mapping[Any, Any]:
        try:
            chosen = self._functions[copy](dict(observations))  # a copy, as it may write to it
        except Exception as error:
            who = f"the agents {list(observations)!r:.200}"
            raise self.failure(who, copy, time, error) from error
        for agent in observations:
            if agent in self._spaces and not (isinstance(chosen, Mapping) and agent in chosen):
                raise PolicyError(
                    f"the JointPolicy gave agent {agent!r} no action {self._place(copy, time)}: "
                    f"expected a dict by agent, got {chosen!r:.200}"
                )
        return chosen
