"""The problem that both papers analyse, and the means of its TD updates."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from marlpe._core import checks, registry
from marlpe._core.arrays import Floats, as_finite
from marlpe.critics import Network
from marlpe.critics.network import require_fixed
from marlpe.envs import TabularMDP
from marlpe.evaluation.defaults import make_network

_MOST_STATES = 2000
_MOST_NUMBERS = 2**26  # in a (d, d) matrix for each state


class Problem:
    """A policy in a tabular task that never ends, with linear features.

    Agent i's mean TD update is `drift @ w + targets[i]`. What breaks the papers' assumptions is
    refused: features must be independent and no longer than 1, and every state must recur.

    Args:
        env: a `TabularMDP`, or the id of one.
        policy: a `TabularPolicy`; by default the uniformly random policy.
        features: an (S, d) table; by default the environment's own.

    Attributes:
        transitions, stationary, rewards: the policy's chain: (S, S), (S,), and the means, (S, N).
        drift: E[phi (gamma phi' - phi)^T], (d, d).
        targets: E[r_i phi], (N, d).
        fixed_point: the w* at which the agents' mean update is zero, (d,).
        largest_reward: the largest size of any reward.
        least_variance: the smallest eigenvalue of E[phi phi^T].
    """

    def __init__(self, env: Any, policy: Any = None, *, gamma: float, features: Any = None) -> None:
        env = _tabular(env)
        self.agents = tuple(env.possible_agents)
        self.gamma = checks.number("gamma", gamma, 0, 1)
        if self.gamma == 1:
            raise ValueError("the theory needs a gamma below 1")
        self.features = phi = _features(env, features)
        chain = env.chain(policy)
        self.transitions = chain.transitions
        self.stationary = chain.stationary()
        if connected_components(self.transitions > 0, connection="strong")[0] > 1:
            raise ValueError("the theory needs every state to lead to every other under the policy")
        self.rewards = env.mean_rewards(policy)
        self.largest_reward = env.largest_reward
        weighted = phi.T * self.stationary  # Phi^T D
        variances = np.linalg.eigvalsh(weighted @ phi)
        if variances[0] <= 1e-12 * variances[-1]:
            raise ValueError("the theory needs independent features, but some column is redundant")
        self.least_variance = float(variances[0])
        self.drift = weighted @ (self.gamma * self.transitions @ phi - phi)
        self.targets = (weighted @ self.rewards).T
        self.fixed_point = -np.linalg.solve(self.drift, self.targets.mean(0))


def network_of(problem: Problem, network: Any) -> Network:
    """A network, a graph or a name, as a fixed `Network` of the problem's agents."""
    if len(problem.agents) < 2:
        raise ValueError("the theory of a network needs at least 2 agents")
    network = make_network(network, problem.agents, seed=0)
    require_fixed(network, "the network of a bound or certificate")
    return network


def by_agent(problem: Problem, name: str, vectors: Any) -> Floats:
    """(N, d), from one vector for all agents or one for each. `None` is zero."""
    shape = problem.targets.shape
    given = np.zeros(shape) if vectors is None else as_finite(name, vectors)
    if given.shape not in (shape, shape[1:]):
        raise ValueError(f"{name} has shape {given.shape}: expected {shape} or {shape[1:]}")
    return np.broadcast_to(given, shape)


def _tabular(env: Any) -> TabularMDP:
    env = registry.maker(env)() if isinstance(env, str) else env
    if not (isinstance(env, TabularMDP) and env.follows_tables):
        raise ValueError(f"the theory needs a plain TabularMDP, or the id of one; got {env!r:.80}")
    if not env.continuing:
        raise ValueError("the theory needs a task that never ends: no terminal, no max_cycles")
    checks.integer("the number of states", env.state_space.n, 1, _MOST_STATES)
    return env


def _features(env: TabularMDP, features: Any) -> Floats:
    if features is None and env.features is None:
        raise ValueError("the environment has no features of its own: pass an (S, d) table")
    table = as_finite("features", env.features if features is None else features).copy()
    if table.ndim != 2 or len(table) != env.state_space.n or not table.size:
        raise ValueError(f"features has shape {table.shape}: expected ({env.state_space.n}, d)")
    checks.integer("S d^2", table.size * table.shape[1], 1, _MOST_NUMBERS)
    length = np.linalg.norm(table, axis=1).max()
    if length > 1 + 1e-6:
        raise ValueError(f"the theory needs features no longer than 1: divide them by {length:.7g}")
    return table
