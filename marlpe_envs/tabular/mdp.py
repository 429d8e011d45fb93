"""Tasks given as tables."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from pettingzoo import ParallelEnv

from marlpe._core import checks
from marlpe._core.arrays import ByAgent, Flags, Floats, Integers, as_distributions, as_finite
from marlpe._core.policy_table import PolicyTable, as_table
from marlpe._core.steps import CompiledRollout, RolloutSettings
from marlpe.envs.interface import StepDicts, keeps_dynamics, step_without_agents
from marlpe.envs.tabular import dynamics
from marlpe.envs.tabular.chain import Chain, joint_policy
from marlpe.envs.tabular.rollout import TabularRollout


class TabularMDP(ParallelEnv):
    """A PettingZoo parallel environment with S states, in which all N agents observe the state.

    Args:
        transitions: (S, S) if actions do not move the state, or (S, A_1, ..., A_N, S).
        rewards: the mean rewards for a step from each state, with the agent last: (S, N), or
            (S, A, N) by each agent's own action, or (S, A_1, ..., A_N, N) by the joint action.
        start: (S,), the chance of starting in each state. By default all but the terminal ones.
        terminal: the states on entering which an episode ends.
        reward_noise: rewards are uniform within this distance of their means.
        features: an (S, d) table to keep as `.features`.
        max_cycles: a time limit. With no limit and no terminal state the task is `continuing`.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "tabular_v0", "render_modes": []}
    render_mode = None

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        *,
        start: Any = None,
        terminal: Any = (),
        reward_noise: float = 0.0,
        features: Any = None,
        max_cycles: int | None = None,
    ) -> None:
        transitions = as_distributions("transitions", transitions)
        rewards = as_finite("rewards", rewards)
        n_actions = _count_actions(transitions.shape, rewards.shape)
        n_states = len(transitions)
        n_agents = len(n_actions)
        is_terminal = _terminal_flags(terminal, n_states)
        self._start = _start_chances(start, is_terminal)
        self.features = None if features is None else as_finite("features", features).copy()
        if self.features is not None and self.features.shape[:-1] != (n_states,):
            raise ValueError(f"features has shape {self.features.shape}: expected ({n_states}, d)")
        self.max_cycles = None if max_cycles is None else checks.integer("max_cycles", max_cycles)

        self._transitions = transitions.reshape(n_states, -1, n_states)
        self._tables = dynamics.Tables(
            cumulative=dynamics.cumulate(self._transitions),
            rewards=rewards.reshape(n_states, -1, n_agents).copy(),
            reward_kind=dynamics.BY_JOINT_ACTION if rewards.ndim > 3 else dynamics.BY_OWN_ACTION,
            hash_seed=0,
            noise=checks.number("reward_noise", reward_noise, 0),
            n_actions=np.array(n_actions),
            terminal=is_terminal,
        )
        self.possible_agents = [f"agent_{i}" for i in range(n_agents)]
        self.agents: list[str] = []
        self.state_space = spaces.Discrete(n_states)
        self.observation_spaces = {
            agent: spaces.Discrete(n_states) for agent in self.possible_agents
        }
        self.action_spaces = {
            agent: spaces.Discrete(n)
            for agent, n in zip(self.possible_agents, n_actions, strict=True)
        }
        self.np_random = np.random.default_rng()
        self._state = 0
        self._time = 0

    @property
    def continuing(self) -> bool:
        """Whether episodes never end."""
        return self.max_cycles is None and not self._tables.terminal.any()

    @property
    def largest_reward(self) -> float:
        """A bound on the size of any agent's reward."""
        return float(np.abs(self._tables.rewards).max()) + self._tables.noise

    @property
    def follows_tables(self) -> bool:
        """False for a subclass with dynamics of its own, which must be stepped to be known."""
        return keeps_dynamics(self, TabularMDP)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def state(self) -> Integers:
        """The state's number, as an array with no axes."""
        return np.array(self._state)

    def render(self) -> None:
        """There is nothing to draw."""

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self.np_random, _ = seeding.np_random(int(seed))
        self._state = dynamics.draw(dynamics.cumulate(self._start), self.np_random.random())
        self._time = 0
        self.agents = list(self.possible_agents)
        observations = dict.fromkeys(self.agents, np.int64(self._state))
        return observations, {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> StepDicts:
        agents = self.agents
        if not agents:
            return step_without_agents(actions)
        for agent in agents:
            action = actions.get(agent)
            if not self.action_spaces[agent].contains(action):
                raise ValueError(
                    f"the action of {agent} is {action!r:.80}: expected one of "
                    f"{self.action_spaces[agent]}"
                )
        chosen = np.array([actions[agent] for agent in agents], dtype=np.int64)
        uniforms = self.np_random.random(len(agents) + 1)
        rewards = np.empty(len(agents))
        self._state = dynamics.move(self._tables, self._state, chosen, uniforms, rewards)
        self._time += 1
        terminated = bool(self._tables.terminal[self._state])
        truncated = not terminated and self._time >= (self.max_cycles or np.inf)
        if terminated or truncated:
            self.agents = []
        return (
            dict.fromkeys(agents, np.int64(self._state)),
            dict(zip(agents, rewards.tolist(), strict=True)),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, truncated),
            {agent: {} for agent in agents},
        )

    def chain(self, policy: Any) -> Chain:
        """The Markov chain of the random policy or a `TabularPolicy`."""
        tables = self._tables
        transitions = self._transitions[:, 0].copy()
        if self._transitions.shape[1] > 1:  # actions move the state
            for state, chances in enumerate(self._probabilities(policy)):
                joint = joint_policy(chances, tables.n_actions)
                transitions[state] = joint @ self._transitions[state]
        rewards = self.mean_rewards(policy).mean(1)
        transitions[:, tables.terminal] = 0  # those steps end the episode
        transitions[tables.terminal] = 0
        rewards[tables.terminal] = 0
        return Chain(transitions, rewards, self._start)

    def mean_rewards(self, policy: Any) -> Floats:
        """Each agent's expected reward for a step of that policy from each state, (S, N)."""
        tables = self._tables
        probabilities = self._probabilities(policy)
        rewards = np.empty(probabilities.shape[:2])
        for state, chances in enumerate(probabilities):
            means = tables.rewards[state]
            if tables.reward_kind == dynamics.BY_OWN_ACTION:
                rewards[state] = np.sum(chances.T * means, axis=0)
                continue
            joint = joint_policy(chances, tables.n_actions)
            if tables.reward_kind == dynamics.BY_JOINT_ACTION:
                rewards[state] = joint @ means
            else:
                shares = dynamics.mean_hashed(tables.hash_seed, state, joint, len(chances))
                rewards[state] = means[0] * shares
        return rewards

    def compiled_rollout(
        self, table: PolicyTable, settings: RolloutSettings
    ) -> CompiledRollout | None:
        """A policy in compiled code, for streams. This environment is left untouched."""
        if not self.follows_tables:
            return None
        start = self.chain(table).stationary() if settings.iid else self._start
        return TabularRollout(self._tables, start, self._probabilities(table), settings)

    def _probabilities(self, policy: Any) -> Floats:
        """The policy's, (S, N, A)."""
        return as_table(policy).probabilities(len(self._start), self._tables.n_actions.tolist())


def _terminal_flags(terminal: Any, n_states: int) -> Flags:
    """(S,), from several states, one, or `None`."""
    if not np.iterable(terminal):
        terminal = [] if terminal is None else [terminal]
    is_terminal = np.zeros(n_states, dtype=bool)
    for state in terminal:
        is_terminal[checks.integer("a terminal state", state, 0, n_states - 1)] = True
    if is_terminal.all():
        raise ValueError("every state is terminal, so no episode can start")
    return is_terminal


def _start_chances(start: Any, is_terminal: Flags) -> Floats:
    if start is None:
        start = np.where(is_terminal, 0, 1 / np.count_nonzero(~is_terminal))
    chances = as_distributions("start", start)
    if chances.shape != is_terminal.shape:
        raise ValueError(f"start has shape {chances.shape}: expected {is_terminal.shape}")
    if chances[is_terminal].any():
        raise ValueError("start gives some probability to a terminal state")
    return chances


def _count_actions(transitions: tuple[int, ...], rewards: tuple[int, ...]) -> tuple[int, ...]:
    """Each agent's number of actions, from the shapes of the two tables."""
    n_states = transitions[0]
    if len(rewards) < 2 or rewards[0] != n_states or 0 in rewards:
        raise ValueError(
            f"rewards has shape {rewards}, but transitions has {n_states} states: expected "
            f"({n_states}, N), ({n_states}, A, N) or ({n_states}, A_1, ..., A_N, N)"
        )
    n_agents = rewards[-1]
    moving = transitions[1:-1]  # the numbers of actions by the transitions, if actions move them
    paying = rewards[1:-1]  # and by the rewards
    if len(transitions) < 2 or transitions[-1] != n_states or len(moving) not in (0, n_agents):
        raise ValueError(
            f"transitions has shape {transitions}, but rewards has {n_agents} agents: expected "
            f"({n_states}, {n_states}), or an axis of actions for each agent between those two"
        )
    if len(paying) == 1:  # by each agent's own action
        paying *= n_agents
    if len(paying) not in (0, n_agents) or (moving and paying and moving != paying):
        raise ValueError(
            f"rewards has shape {rewards} and transitions {transitions}: their middle axes must "
            f"count the actions of the same {n_agents} agents"
        )
    return moving or paying or (1,) * n_agents
