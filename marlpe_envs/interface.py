"""What our PettingZoo environments have in common."""

from collections.abc import Mapping
from typing import Any

from marlpe._core.arrays import ByAgent

# Observations, rewards, terminations, truncations and infos.
StepDicts = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


def step_without_agents(actions: Mapping[str, Any]) -> StepDicts:
    """What `step` gives outside an episode. PettingZoo allows that only with no actions."""
    if actions:
        raise ValueError("no episode is under way: call reset() before step()")
    return {}, {}, {}, {}, {}


def keeps_dynamics(env: Any, base: type) -> bool:
    """Whether compiled code may stand in for an instance of `base`, or of a user's subclass."""
    methods = ("reset", "step", "state")
    return all(getattr(type(env), name) is getattr(base, name) for name in methods)
