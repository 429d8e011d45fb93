"""A policy at work in one environment."""

from collections.abc import Callable, Hashable, Mapping
from random import Random
from typing import Any

from marlpe._core.arrays import ByAgent
from marlpe._core.errors import PolicyError
from marlpe._core.policy_table import has_table
from marlpe.wrappers.policies import forms as policies
from marlpe.wrappers.policies.actions import checked, find_mask
from marlpe.wrappers.policies.forms import BatchPolicy, JointPolicy, RandomChoice


class Actor:
    """Asks a policy of any form for the agents' actions, and checks them."""

    def __init__(self, policy: Any, env: Any, masks_bind: bool) -> None:
        policies.check_policy(policy)
        self._masks_bind = masks_bind  # Taxi's masks, for one, only mark moves that do nothing
        self._policy, self._agents = policy, policies.acting_agents(env)
        self._spaces = {agent: env.action_space(agent) for agent in self._agents}
        self._rng = Random(0)
        self._hooks = policies.reset_hooks(policy)
        self.episode, self._draws = 0, False
        self._choosers: dict[Hashable, policies.Choose] = {}
        if isinstance(policy, JointPolicy | BatchPolicy):
            return
        parts = policy if isinstance(policy, Mapping) else dict.fromkeys(self._agents, policy)
        if not set(self._agents) <= set(parts) <= set(env.possible_agents):
            raise ValueError(
                f"policy has the keys {list(parts)!r:.200}: expected one for each of the agents "
                f"{self._agents!r:.200}"
            )
        for agent in self._agents:
            self._choosers[agent] = policies.chooser(parts[agent], env, agent, self._rng)
        self._draws = any(map(has_table, parts.values()))

    def reset(self, episode: int, seed: int) -> None:
        """Begin an episode."""
        self.episode = episode
        if self._draws:
            self._rng.seed(seed)
        for chooser in self._choosers.values():
            if isinstance(chooser, RandomChoice | policies.Prediction):
                chooser.reset()
        for offset, hook in enumerate(self._hooks):
            self.ask("its reset", 0, hook, (seed + offset * 0x9E3779B1) % 2**31)

    def act(self, observations: ByAgent, infos: ByAgent, step: int) -> dict[Hashable, Any]:
        """The actions of the agents whose `observations` these are."""
        joint = None if self._choosers else self._joint_actions(observations, step)
        actions = {}
        for agent, observation in observations.items():
            mask = find_mask(observation, infos.get(agent))
            if joint is not None:
                actions[agent] = self.check(agent, joint[agent], mask, step)
            elif type(chooser := self._choosers[agent]) is RandomChoice:
                actions[agent] = chooser(observation, mask if self._masks_bind else None)
            else:
                action = self.ask(f"agent {agent!r}", step, chooser, observation, mask)
                actions[agent] = self.check(agent, action, mask, step)
        return actions

    def ask(self, who: str, step: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the user's code, and say where it failed."""
        try:
            return function(*arguments)
        except Exception as error:
            raise PolicyError(
                f"the policy failed for {who} at step {step} of episode {self.episode}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def check(self, agent: Hashable, action: Any, mask: Any, step: int) -> Any:
        try:
            return checked(action, self._spaces[agent], mask if self._masks_bind else None)
        except ValueError as error:
            shown = action.tolist() if hasattr(action, "tolist") else action
            raise PolicyError(
                f"the policy gave agent {agent!r} the action {shown!r:.200} at step {step} of "
                f"episode {self.episode}, {error}"
            ) from None

    def _joint_actions(self, observations: ByAgent, step: int) -> ByAgent:
        who, function = f"the agents {list(observations)!r:.200}", self._policy.function
        if isinstance(self._policy, BatchPolicy):
            result = self.ask(
                who, step, function, policies.stack_observations(observations, self._agents)
            )
            rows = self.ask(who, step, policies.batch_actions, result, (len(self._agents),))
            return dict(zip(self._agents, rows, strict=True))
        actions = self.ask(who, step, function, dict(observations))
        for agent in observations:
            if not isinstance(actions, Mapping) or agent not in actions:
                raise PolicyError(
                    f"the JointPolicy gave agent {agent!r} no action at step {step} of episode "
                    f"{self.episode}: expected a dict by agent, got {actions!r:.200}"
                )
        return dict(actions)
