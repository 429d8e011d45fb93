"""One function that is given all agents' observations as a dict."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from marlpe._core.arrays import ByAgent
from marlpe._core.errors import PolicyError
from marlpe._core.policy import Actions, Copies, Observed
from marlpe.wrappers.policies.actor import CalledForm
from marlpe.wrappers.policies.advice import described
from marlpe.wrappers.policies.arguments import Wishes, shown_info, shown_mask
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.held.memory import Memories
from marlpe.wrappers.policies.masks import mask_for


@dataclass(frozen=True)
class JointPolicy:
    """A function from the dict of observations to the dict of actions, for the agents that act.

    In a dict of policies it serves one team, and is called only when some of that team act.

    If it names them, it also gets `action_mask` and `info`, as dicts by agent; `agent`, a list of
    those that act; and `state`, which is `None` at first. It then returns `(actions, state)`.
    """

    function: Callable[..., Any]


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
        self._wishes = Wishes.of(function)
        self._every_space = copies.action_spaces

    def use(self, memories: Memories) -> None:
        self._functions = [memories.seated(seat, part) for seat, part in self.parts.items()]

    def reset(self, episodes: range, seed: int) -> None:
        super().reset(episodes, seed)
        self._states = [None] * len(episodes)

    def act(self, observed: Observed, time: int) -> Actions:
        assert observed.by_copy is not None
        return {
            copy: self._actions(observations, infos, copy, time)
            for copy, (observations, infos) in observed.by_copy.items()
        }

    def _actions(self, observations: ByAgent, infos: ByAgent, copy: int, time: int) -> ByAgent:
        asks = "action_mask" in self._wishes.names
        masks = {
            agent: mask_for(seen, infos.get(agent), self._every_space[agent], asks)
            for agent, seen in observations.items()
        }
        try:
            chosen = self._ask(observations, infos, masks, copy)
        except Exception as error:
            who = f"the agents {list(observations)!r:.200}"
            raise self.failure(who, copy, time, error) from error
        actions = {}
        for agent, mask in masks.items():
            if agent not in self._spaces:
                continue
            if not (isinstance(chosen, Mapping) and agent in chosen):
                raise self._no_action(agent, chosen, copy, time)
            allowed = None if mask is None else self._allowed(agent, mask, copy, time)
            actions[agent] = self._checked(agent, chosen[agent], allowed, copy, time)
        return actions

    def _ask(self, observations: ByAgent, infos: ByAgent, masks: ByAgent, copy: int) -> Any:
        function = self._functions[copy]
        observations = dict(observations)  # a copy, as it may write to it
        if not self._wishes.names:
            return function(observations)
        offered = {
            "action_mask": {a: shown_mask(masks[a], self._every_space[a]) for a in masks},
            "info": {agent: shown_info(infos.get(agent)) for agent in observations},
            "agent": list(observations),
            "state": self._states[copy],
        }
        chosen, self._states[copy] = self._wishes.call(function, observations, offered)
        return chosen

    def _no_action(self, agent: Hashable, chosen: Any, copy: int, time: int) -> PolicyError:
        problem = (
            f"the JointPolicy gave agent {agent!r} no action {self._place(copy, time)}: "
            f"expected a dict by agent, got {chosen!r:.200}"
        )
        if isinstance(chosen, tuple):
            problem += ". To return (actions, state), give the function a parameter state"
        elif not isinstance(chosen, Mapping | None):
            problem += f". That is {described(chosen)}: for arrays, use a BatchPolicy"
        return PolicyError(problem)
