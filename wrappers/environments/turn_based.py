"""PettingZoo's AEC environments as parallel ones."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from marlpe._core.arrays import ByAgent
from marlpe.wrappers.environments.older import older_api, takes_argument
from marlpe.wrappers.environments.shortcuts import source_of_attributes
from marlpe.wrappers.environments.states import as_reward


class Turns(ParallelEnv, ABC):
    """An AEC environment in which a step is one or more moves, and the dead turns after them.

    A finished agent leaves by a dead turn, which is no move but may still pay the others.
    """

    def __init__(self, env: AECEnv) -> None:
        if not takes_argument(env.reset, "options"):
            raise older_api(env, "its reset() takes no options")
        self.env = env
        self.possible_agents = env.possible_agents
        self.agents: list[Hashable] = []
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        self.state_space = getattr(env, "state_space", None)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self.env.observation_space(agent)

    def action_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self.env.action_space(agent)

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        env = self.env
        env.reset(seed=seed, options=options)
        if not hasattr(env, "terminations") and hasattr(env, "dones"):
            raise older_api(env, "it has dones, and no terminations")
        self._inner = source_of_attributes(env)
        self.agents = list(env.agents)
        self._paid: ByAgent = defaultdict(float)  # in this episode so far
        self._collected: ByAgent = defaultdict(float)  # of that, by the agent's last turn
        return {agent: env.observe(agent) for agent in self.agents}, dict(env.infos)

    def step(self, actions: Mapping[Hashable, Any]) -> tuple[ByAgent, ...]:
        self._observations: ByAgent = {}
        self._rewards: ByAgent = defaultdict(float)
        self._terminated: ByAgent = {}
        self._truncated: ByAgent = {}
        self._infos: ByAgent = {}
        self._make_moves(actions)
        self._note_outcome()
        self.agents = [agent for agent in self._inner.agents if not self._has_finished(agent)]
        return self._observations, self._rewards, self._terminated, self._truncated, self._infos

    @abstractmethod
    def _make_moves(self, actions: Mapping[Hashable, Any]) -> None:
        """`_move` for each agent that acts in this step."""

    def _move(self, action: Any) -> None:
        """Take the selected agent's turn, and then any dead turns."""
        self._take_turn(action)
        if self._inner.agents and self._has_finished(self._inner.agent_selection):
            self._note_outcome()
        while self._inner.agents and self._has_finished(self._inner.agent_selection):
            self._terminated.update(self._inner.terminations)
            self._truncated.update(self._inner.truncations)
            self._take_turn(None)

    def _note_outcome(self) -> None:
        """Keep what the agents see and are told, which their dead turns would take away."""
        self._observations.update({agent: self.env.observe(agent) for agent in self._inner.agents})
        self._terminated.update(self._inner.terminations)
        self._truncated.update(self._inner.truncations)
        self._infos.update(self._inner.infos)

    def _has_finished(self, agent: Hashable) -> bool:
        return self._inner.terminations[agent] or self._inner.truncations[agent]

    def _take_turn(self, action: Any) -> None:
        """Step the environment, and add up what that pays. A dead turn has the action `None`."""
        self._check_last()
        if action is None:
            rewards = self._take_dead_turn()
        else:
            self.env.step(action)
            rewards = self._inner.rewards
        for agent, reward in rewards.items():
            amount = as_reward(reward)
            self._rewards[agent] += amount
            self._paid[agent] += amount

    def _take_dead_turn(self) -> ByAgent:
        """What the turn pays. Many leave `rewards` standing, so `last()` must tell of it too."""
        before = _accumulated(self.env)
        self.env.step(None)
        after = _accumulated(self.env)
        paid = [agent for agent in self._inner.agents if after.get(agent) != before.get(agent)]
        return {agent: self._inner.rewards[agent] for agent in paid}

    def _check_last(self) -> None:
        """`rewards` must tell the same story as the `last()` of users' loops."""
        agent = self._inner.agent_selection
        told = as_reward(self.env.last(observe=False)[1])
        total = self._paid[agent]
        due = total - self._collected[agent]
        self._collected[agent] = total
        # Many environments never reset what `last()` tells, so it may be the episode's total.
        error = min(abs(told - due), abs(told - total))
        if error > 1e-4 * (1 + abs(total)) and not self._excuses(told):
            raise ValueError(
                f"last() tells {agent!r} of a reward of {told}, but its entries in `rewards` add "
                f"up to {due}: each step() must clear `rewards`, fill it, and then accumulate it"
            )

    def _excuses(self, told: float) -> bool:
        """Whether `last()` may tell of this reward, whatever `rewards` held."""
        return False


class OneTurnAStep(Turns):
    """Each step is one move, by the one agent in `agents_to_act`."""

    @property
    def agents_to_act(self) -> list[Hashable]:
        return [self._inner.agent_selection] if self.agents else []

    def _make_moves(self, actions: Mapping[Hashable, Any]) -> None:
        self._move(actions[self._inner.agent_selection])


class OneCycleAStep(Turns):
    """In each step all agents move once, on what they saw before the first of them did."""

    def _make_moves(self, actions: Mapping[Hashable, Any]) -> None:
        env = self._inner
        waiting = dict(actions)
        while env.agents and env.agent_selection in waiting:
            self._move(waiting.pop(env.agent_selection))
        passed_over = [a for a in env.agents if a in waiting and not self._has_finished(a)]
        if passed_over:
            raise ValueError(
                f"{env.agent_selection!r} is to move again before {passed_over[0]!r} has moved, so "
                "the agents do not move in cycles: set metadata['is_parallelizable'] to False"
            )

    def _excuses(self, told: float) -> bool:
        # One that is written only for PettingZoo's `aec_to_parallel` need not accumulate rewards.
        return told == 0


def _accumulated(env: AECEnv) -> dict[Hashable, float]:
    """What `last()` would tell each agent."""
    accumulated = env._cumulative_rewards  # noqa: SLF001 - part of the AEC API, despite its name
    return {agent: as_reward(reward) for agent, reward in accumulated.items()}
