"""The random task of the papers on federated TD."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from marlpe._core import checks
from marlpe._core.arrays import Floats, Integers
from marlpe._core.federated import Federated, agent_seed
from marlpe._core.policy_table import PolicyTable
from marlpe._core.steps import CompiledRollout, RolloutSettings, Steps
from marlpe.envs.interface import keeps_dynamics
from marlpe.envs.tabular.mdp import TabularMDP

_MOST_AGENTS = 10_000
_MOST_ENTRIES = 10**8  # in the transition tables of all agents


class Garnet(Federated):
    """Each agent has a random MDP of its own, with the same states and actions. It never ends.

    In a random MDP each action leads to `branching` states, with random chances, and has a reward
    that is uniform on [0, 1]. `.features` is a random table for all agents, with rows of length 1.

    Args:
        heterogeneity: from 0 to 1. An agent's transitions and rewards are a mixture, with this
            share of a random MDP of its own, and the rest of one that all have in common.
        instance: the seed of the task. An agent's MDP does not depend on the number of agents.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "garnet_v0", "render_modes": []}

    def __init__(
        self,
        n_agents: int = 16,
        n_states: int = 30,
        n_actions: int = 2,
        branching: int = 3,
        n_features: int = 8,
        heterogeneity: float = 0.0,
        instance: int = 0,
    ) -> None:
        n_agents = checks.integer("n_agents", n_agents, 1, _MOST_AGENTS)
        n_states = checks.integer("n_states", n_states)
        n_actions = checks.integer("n_actions", n_actions)
        n_entries = n_agents * n_actions * n_states**2
        checks.integer("n_agents * n_actions * n_states^2", n_entries, 1, _MOST_ENTRIES)
        branching = checks.integer("branching", branching, 1, n_states)
        n_features = checks.integer("n_features", n_features, 1, _MOST_ENTRIES // n_entries)
        own_share = checks.number("heterogeneity", heterogeneity, 0, 1)

        rng = np.random.default_rng(checks.integer("instance", instance, 0))
        common_transitions, common_rewards = _random_mdp(rng, n_states, n_actions, branching)
        features = rng.random((n_states, n_features))
        self.features = features / np.linalg.norm(features, axis=1, keepdims=True)
        mdps = []
        for own_rng in rng.spawn(n_agents):
            own_transitions, own_rewards = _random_mdp(own_rng, n_states, n_actions, branching)
            transitions = (1 - own_share) * common_transitions + own_share * own_transitions
            rewards = (1 - own_share) * common_rewards + own_share * own_rewards
            mdps.append(TabularMDP(transitions, rewards[..., None]))
        super().__init__(mdps, mdps)
        self.state_space = spaces.MultiDiscrete([n_states] * n_agents)

    @property
    def np_random(self) -> np.random.Generator:
        """The first agent's generator. If one is set, all agents draw from it."""
        return self.envs[0].np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        for mdp in self.envs:
            mdp.np_random = generator

    def state(self) -> Integers:
        """The agents' states, (N,)."""
        return np.array([mdp.state() for mdp in self.envs])

    def render(self) -> None:
        """There is nothing to draw."""

    def compiled_rollout(
        self, table: PolicyTable, settings: RolloutSettings
    ) -> CompiledRollout | None:
        """A policy in compiled code, for streams. This environment is left untouched."""
        if settings.view != "own" or not keeps_dynamics(self, Garnet):
            return None
        rollouts = []
        for place, mdp in enumerate(self.envs):
            own_table = table.of_agent(place, len(self.envs))
            rollouts.append(mdp.compiled_rollout(own_table, _settings_of_agent(settings, place)))
        return SeparateRollouts(rollouts)


class SeparateRollouts(CompiledRollout):
    """A rollout for each agent, in the own view. Their episodes must all have the same length."""

    def __init__(self, rollouts: Sequence[CompiledRollout]) -> None:
        self._rollouts = rollouts

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        parts = [rollout.steps_from(episode, time, count, episodes) for rollout in self._rollouts]
        return Steps.of_agents(parts)

    def actions(self, episode: int, time: int, observations: Sequence[Any]) -> Integers:
        pairs = zip(self._rollouts, observations, strict=True)
        return np.concatenate([rollout.actions(episode, time, [seen]) for rollout, seen in pairs])


def _settings_of_agent(settings: RolloutSettings, place: int) -> RolloutSettings:
    """The same settings with that agent's own seeds."""

    def env_seeds(episodes: range) -> list[int]:
        return [agent_seed(seed, place) for seed in settings.env_seeds(episodes)]

    first_seed = settings.first_seed
    return settings._replace(
        env_seeds=env_seeds,
        policy_seed=agent_seed(settings.policy_seed, place),
        first_seed=None if first_seed is None else agent_seed(first_seed, place),
    )


def _random_mdp(
    rng: np.random.Generator, n_states: int, n_actions: int, branching: int
) -> tuple[Floats, Floats]:
    """Transitions, (S, A, S), and rewards, (S, A)."""
    transitions = np.zeros((n_states, n_actions, n_states))
    transitions[..., :branching] = rng.dirichlet(np.ones(branching), (n_states, n_actions))
    return rng.permuted(transitions, axis=-1), rng.random((n_states, n_actions))
