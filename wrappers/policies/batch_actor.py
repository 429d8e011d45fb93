"""A `BatchPolicy` at work in many episodes at once."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from marlpe.wrappers.policies.actor import Actor
from marlpe.wrappers.policies.forms import BatchPolicy, batch_actions
from marlpe.wrappers.rollout.stepping import Run


class ManyEpisodes:
    """The `BatchActor` for agents that share one `Discrete` or `Box` action space."""

    def __init__(self, policy: BatchPolicy, env: Any, run: Run) -> None:
        self._function, self._run, self._actor = policy.function, run, Actor(policy, env, False)
        self._agents = list(env.possible_agents)
        self._space = env.action_space(self._agents[0])

    def __call__(self, observations: NDArray[Any], episode: int, time: int) -> NDArray[Any]:
        actor, who = self._actor, f"the agents {self._agents!r:.200}"
        if time == 0:
            actor.reset(episode, self._run.begin(episode)[1])
        result = actor.ask(who, time, self._function, observations)
        actions = actor.ask(who, time, batch_actions, result, observations.shape[:2])
        # All actions have one shape, so the first stands for the rest in that.
        actor.check(self._agents[0], actions[0, 0], None, time)
        actions = actions.reshape(*actions.shape[:2], *self._space.shape)
        for copy, i, *_ in np.argwhere(~self._is_allowed(actions)):
            actor.episode = episode + copy
            actor.check(self._agents[i], actions[copy, i], None, time)
        actor.episode = episode
        return actions

    def _is_allowed(self, actions: NDArray[Any]) -> Any:
        space = self._space
        if isinstance(space, Discrete):
            is_whole = actions.dtype.kind != "f" or actions == actions.round()
            return is_whole & (actions >= space.start) & (actions < space.start + space.n)
        return (actions >= space.low) & (actions <= space.high)
