"""highway-env's tasks with several controlled vehicles."""

from typing import Any

from marlpe.wrappers.environments.dialects.lists import ListStep
from marlpe.wrappers.environments.dialects.tuples import TupleAdapter, has_parts


def accepts(env: Any) -> bool:
    return has_parts(env) and hasattr(env.unwrapped, "controlled_vehicles")


def adapt(env: Any) -> "HighwayAdapter":
    return HighwayAdapter(env)


class HighwayAdapter(TupleAdapter):
    """Each vehicle is an agent, and the episode ends when the task says so."""

    def _step(self, actions: list[Any]) -> ListStep:
        outcome = super()._step(actions)
        if not isinstance(outcome.terminated, tuple):
            return outcome
        # `MultiAgentWrapper` hides the task's flag behind the agents' own. Driving on until all of
        # those are set would charge a vehicle for its crash again at every step.
        return outcome._replace(terminated=self.unwrapped._is_terminated())  # noqa: SLF001
