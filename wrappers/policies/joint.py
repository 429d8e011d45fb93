"""One function that is given all agents' observations as a dict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from marlpe._core.arrays import ByAgent
from marlpe._core.errors import PolicyError
from marlpe._core.policy import Actions, Actor, Copies, Observed, Policy
from marlpe.wrappers.policies.checked import CheckedActor


@dataclass(frozen=True)
class JointPolicy:
    """A function from the dict of observations to the dict of actions, for the agents that act."""

    function: Callable[[dict[Any, Any]], Mapping[Any, Any]]


class JointForm(Policy):
    @staticmethod
    def accepts(given: Any) -> bool:
        return isinstance(given, JointPolicy) and callable(given.function)

    def actor(self, copies: Copies, masks_bind: bool, restores: bool) -> Actor:
        return JointActor(self.given.function, copies, masks_bind, restores)


class JointActor(CheckedActor):
    """Calls the function once for each copy."""

    def __init__(
        self, function: Callable[[Any], Any], copies: Copies, masks_bind: bool, restores: bool
    ) -> None:
        assert copies.n_copies is not None  # the others serve only policies that take batches
        seats = range(copies.n_copies)
        super().__init__(dict.fromkeys(seats, function), copies, masks_bind, restores)
        self._functions = [self._memories.seated(copy, function) for copy in seats]

    def _act(self, observed: Observed, time: int) -> Actions:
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
            raise self._failure(who, copy, time, error) from error
        for agent in observations:
            if not isinstance(chosen, Mapping) or agent not in chosen:
                raise PolicyError(
                    f"the JointPolicy gave agent {agent!r} no action {self._place(copy, time)}: "
                    f"expected a dict by agent, got {chosen!r:.200}"
                )
        return chosen
