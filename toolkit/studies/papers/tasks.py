"""The environments and features that the study files name."""

from typing import Any

import numpy as np
from pettingzoo.utils import BaseParallelWrapper

from marlpe._core import checks, registry
from marlpe._core.arrays import Floats
from marlpe.envs import TabularMDP, ThreeStateChain
from marlpe.wrappers.features import Bias, FeatureMap, Function, Scaled, UnitNorm

_N = 9  # agents in the navigation experiments
_TOUCHING = 0.3
_MOST_AXES = 64  # NumPy's limit
_STAR_FEATURES = np.array([[1, 0, 0], [0, 1, 0], [1, 0, 0], [1, 0, 1], [0, 1, 1]])


def scaled_motion() -> FeatureMap:
    """All agents' velocities and positions, scaled to length 1, and a constant; over sqrt 2."""
    return ((Function(_motion) >> UnitNorm()) + Bias()) >> Scaled(0.5**0.5)


def listed_features(observations: Any) -> Floats:
    """What the local-TD paper lists: an agent's observation, less its empty message slots."""
    return observations[..., : 4 * _N + 2]


def _motion(states: Any) -> Floats:
    return states.reshape(len(states), _N, -1)[..., :4].reshape(len(states), -1)


class PrivateSpread(BaseParallelWrapper):
    """Real mpe2, paying each agent minus the distance to its own landmark and its collisions."""

    def __init__(self) -> None:
        super().__init__(registry.maker("mpe/simple_spread")(N=_N))

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observations, rewards, *rest = self.env.step(actions)
        for i, agent in enumerate(self.possible_agents):
            offsets = listed_features(observations[agent])[4:].reshape(-1, 2)  # landmarks, agents
            distances = np.linalg.norm(offsets, axis=1)
            rewards[agent] = -float(distances[i] + np.sum(distances[_N:] < _TOUCHING))
        return observations, rewards, *rest


def random_chain(n_agents: int, instance: int) -> TabularMDP:
    """`ThreeStateChain` with a reward on (0, 1) for each transition, as in the paper's model."""
    rewards = np.random.default_rng(instance).random((3, 3, n_agents))
    return _paid_by_transition(rewards, ThreeStateChain().features)


def star_chain(n_agents: int, n_states: int) -> TabularMDP:
    """The task of the primal-dual paper's figure 2b, whose table of features can be read two ways.

    Agent k gets 2 cos(pi k / N) + 2 sin(pi (i - j) / N) for a step from state i to state j.
    """
    angle = np.pi / n_agents
    states = np.arange(n_states)
    moves = np.subtract.outer(states, states)[..., None]
    rewards = 2 * np.cos(angle * np.arange(n_agents)) + 2 * np.sin(angle * moves)
    return _paid_by_transition(rewards, {3: _STAR_FEATURES.T, 5: _STAR_FEATURES}[n_states])


def _paid_by_transition(rewards: Floats, features: Any) -> TabularMDP:
    """A uniform chain with rewards (S, S, N). The first agent's action is the next state."""
    n_states, _, n_agents = rewards.shape
    checks.integer("n_agents", n_agents, 1, _MOST_AXES - 2)
    other_actions = [1] * (n_agents - 1)
    shape = (n_states, n_states, *other_actions, -1)
    transitions = np.tile(np.eye(n_states), (n_states, 1, 1))
    return TabularMDP(transitions.reshape(shape), rewards.reshape(shape), features=features)
