"""A function from one agent's observation to its action."""

from collections.abc import Callable, Hashable
from random import Random
from typing import Any

from marlpe._core.policy import Copies
from marlpe.wrappers.policies.by_agent import AgentForm, Chooser


class FunctionForm(AgentForm):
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
