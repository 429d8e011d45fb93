"""Exact answers for tabular tasks."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from marlpe._core import checks, registry
from marlpe._core.arrays import Flags, Floats, as_finite
from marlpe._core.federated import Federated
from marlpe._core.numerics.linear import least_norm_solve
from marlpe._core.policy_table import as_table
from marlpe._core.quantity import Quantity, own_limit
from marlpe.envs.interface import keeps_dynamics
from marlpe.envs.joint_action import JointAction
from marlpe.envs.tabular.chain import Chain, gymnasium_chain
from marlpe.envs.tabular.garnet import Garnet
from marlpe.envs.tabular.mdp import TabularMDP

_ALMOST_ONE = 1 - 1e-12  # a sum of probabilities above this lacks only rounding errors
# The wrappers that change no transition and no reward.
_HARMLESS_WRAPPERS = {
    "JointAction",
    "Monitor",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "TimeLimit",
    "parallel_to_aec_wrapper",
}


class Solution:
    """The exact values of one policy.

    Attributes:
        values: (S,), the team's value of each state with the whole horizon still to go.
            With `average_reward` they are differential values, which are 0 after an episode's
            end, or else have the stationary mean 0.
        start_value: their mean over the start states.
        chain, gamma, horizon: what was solved.
        rewards: (S,), the rewards that `values` sum: the chain's, and with `average_reward` less
            the reward rate.
    """

    def __init__(
        self, chain: Chain, gamma: float, horizon: int | None, average_reward: bool = False
    ) -> None:
        self.chain = chain
        self.gamma = gamma
        self.horizon = horizon
        self.rewards = chain.rewards - self.reward_rate if average_reward else chain.rewards
        if average_reward:
            self.values = self._differential_values()
        elif horizon:
            self.values = self._limited_values(horizon)
        else:
            self.values = self._unlimited_values()
        can_start = chain.start > 0  # other states may have the value NaN
        self.start_value = float(chain.start[can_start] @ self.values[can_start])

    @cached_property
    def stationary(self) -> Floats:
        """(S,), the long-run share of a stream's samples that leave from each state."""
        if self.horizon is None:
            return self.chain.stationary()
        visits = np.sum(list(self.chain.occupancies(self.horizon)), axis=0)
        return visits / visits.sum()

    @property
    def reward_rate(self) -> float:
        """The team's long-run reward per step."""
        return float(self.stationary @ self.chain.rewards)

    def fixed_point(
        self, features: Any, lam: float = 0.0, *, behaviour: "Solution | None" = None
    ) -> Floats:
        """The weights w*, (d,), to which TD(lam) converges with this (S, d) table of features.

        They solve E[z (phi - gamma phi')^T] w = E[z r]. If several do, the shortest is given.
        For learning with ratios from another policy's samples, pass its solution as `behaviour`.
        """
        matrix, vector = self.equations(features, lam, behaviour=behaviour)
        return least_norm_solve(matrix, vector[:, None])[:, 0]

    def equations(
        self, features: Any, lam: float = 0.0, *, behaviour: "Solution | None" = None
    ) -> tuple[Floats, Floats]:
        """A, (d, d), and b, (d,), of the fixed point's equations A w = b, as means over samples."""
        behaviour = self if behaviour is None else behaviour
        has_same_horizon = isinstance(behaviour, Solution) and behaviour.horizon == self.horizon
        if not (has_same_horizon and behaviour.values.shape == self.values.shape):
            raise ValueError(
                f"behaviour must come from solve, for this task and horizon, got {behaviour!r:.80}"
            )
        table = as_finite("features", features)
        n_states = len(self.values)
        if table.ndim != 2 or len(table) != n_states or not table.size:
            raise ValueError(f"features has shape {table.shape}: expected ({n_states}, d)")
        traces, at_limit = self._traces(table, checks.number("lam", lam, 0, 1), behaviour)
        # The step that meets the time limit has no next value.
        matrix = traces @ table - self.gamma * (traces - at_limit) @ self.chain.transitions @ table
        return matrix, traces @ self.rewards

    def _traces(self, table: Floats, lam: float, behaviour: "Solution") -> tuple[Floats, Floats]:
        """The expected trace z in each state, times the chance of being there: (d, S).

        Also the part of that which comes from the last step before the time limit.
        """
        decay = self.gamma * lam * self.chain.transitions
        if self.horizon is None:
            weighted = behaviour.stationary[:, None] * table
            system = np.eye(len(table)) - decay.T
            if self.gamma * lam < 1:
                traces: Any = np.linalg.solve(system, weighted).T
            else:  # it is singular if some episodes never end
                traces = np.linalg.lstsq(system, weighted)[0].T
            return traces, np.zeros_like(traces)
        traces = np.zeros_like(table.T)
        at_step = np.zeros_like(table.T)
        length = 0.0  # of an episode, on average
        for occupancy in behaviour.chain.occupancies(self.horizon):
            at_step = at_step @ decay + table.T * occupancy
            traces += at_step
            length += occupancy.sum()
        return traces / length, at_step / length

    def _limited_values(self, horizon: int) -> Floats:
        """V <- r + gamma P V, once for each step of the horizon."""
        values = np.zeros_like(self.rewards)
        for _ in range(horizon):
            previous = values
            values = self.rewards + self.gamma * (self.chain.transitions @ previous)
            if np.array_equal(previous, values):
                break
        return values

    def _unlimited_values(self) -> Floats:
        """V = r + gamma P V. At gamma = 1 it is NaN wherever an episode may never end."""
        transitions, rewards, start = self.chain
        is_finite = np.ones(len(rewards), dtype=bool)
        if self.gamma == 1:
            can_end = _can_reach(transitions, transitions.sum(1) < _ALMOST_ONE)
            is_finite = ~_can_reach(transitions, ~can_end)
            if start[~is_finite].any():
                raise ValueError(
                    "some episodes of this policy never end, so it has no value at gamma = 1: "
                    "lower gamma, or set a horizon"
                )
        among_finite = transitions[np.ix_(is_finite, is_finite)]
        system = np.eye(len(among_finite)) - self.gamma * among_finite
        values = np.full(len(rewards), np.nan)
        values[is_finite] = np.linalg.solve(system, rewards[is_finite])
        return values

    def _differential_values(self) -> Floats:
        """V = r - the reward rate + P V."""
        transitions = self.chain.transitions
        system = np.eye(len(transitions)) - transitions
        if self.stationary @ transitions.sum(1) > _ALMOST_ONE:
            # No episode ends, so V is open to a constant. This makes its stationary mean 0.
            system += self.stationary
        values: Any = np.linalg.lstsq(system, self.rewards)[0]
        if not np.allclose(system @ values, self.rewards, atol=1e-8 * np.abs(self.rewards).max()):
            raise ValueError(
                "this policy has no single average reward: it depends on the starting state"
            )
        return values


class FederatedSolution:
    """The exact values of agents that each have an environment of their own.

    Attributes:
        agents: each agent's own `Solution`.
        values: (N, S), theirs.
        start_value: the mean of theirs.
    """

    def __init__(self, agents: Sequence[Solution]) -> None:
        self.agents = tuple(agents)
        self.values = np.array([own.values for own in agents])
        self.start_value = float(np.mean([own.start_value for own in agents]))

    def fixed_point(self, features: Any, lam: float = 0.0) -> Floats:
        """The weights, (d,), to which federated TD(lam) converges: mean(A_i) w = mean(b_i).

        For unlike agents that is not the mean of their own fixed points.
        """
        matrices, vectors = zip(*(own.equations(features, lam) for own in self.agents), strict=True)
        return least_norm_solve(np.mean(matrices, 0), np.mean(vectors, 0)[:, None])[:, 0]


def solve(
    env: Any,
    policy: Any = None,
    *,
    gamma: float | None = None,
    horizon: int | None = None,
    continuing: bool = False,
    average_reward: bool = False,
) -> Any:
    """The exact values of a policy in a tabular task, as a `Solution`.

    Args:
        env: a `TabularMDP`, a Gymnasium environment with a table `P`, or the id of either. A
            `Garnet`, or a `Federation` of such environments, gives a `FederatedSolution`.
        policy: a `TabularPolicy`; by default the uniformly random policy.
        gamma: the discount.
        horizon: the most steps in an episode; by default the environment's own limit.
        continuing: the value with no time limit.
        average_reward: in place of those three, the differential values of the endless task.
    """
    env = registry.maker(env) if isinstance(env, str) else env
    env = env() if callable(env) else env
    task = _innermost(env)
    if isinstance(task, Federated):
        _require_solvable(env)
        if horizon is None and not (continuing or average_reward):
            horizon = own_limit(env)  # that of a wrapper around the whole
        solve_one = partial(
            solve,
            gamma=gamma,
            horizon=horizon,
            continuing=continuing,
            average_reward=average_reward,
        )
        tables = [as_table(policy).of_agent(k, len(task.envs)) for k in range(len(task.envs))]
        return FederatedSolution(list(map(solve_one, task.envs, tables)))
    if checks.flag("average_reward", average_reward):
        if gamma not in (None, 1) or horizon is not None:
            raise ValueError("average_reward has no discount and no horizon: leave them out")
        return Solution(_chain(env, policy), 1.0, None, average_reward=True)
    if gamma is None:
        raise ValueError("solve needs gamma, or average_reward=True")
    # The tables themselves tell whether episodes end at gamma = 1 once the limit is gone.
    must_end = gamma == 1 and horizon is None and checks.flag("continuing", continuing)
    quantity = Quantity.of(env, gamma, horizon, continuing and not must_end)
    has_limit = not (quantity.continuing or must_end)
    limit = (quantity.horizon or own_limit(env)) if has_limit else None
    return Solution(_chain(env, policy), quantity.gamma, limit)


def why_unsolvable(env: Any) -> str | None:
    """What keeps the environment's tables from describing it, if anything does."""
    task = _innermost(env)
    if isinstance(task, TabularMDP):
        if not task.follows_tables:
            return "it overrides the dynamics of its tables"
    elif isinstance(task, Federated):
        if not keeps_dynamics(task, Garnet if isinstance(task, Garnet) else Federated):
            return "it overrides the dynamics of its agents' environments"
        for agent, own in zip(task.possible_agents, task.envs, strict=True):
            if obstacle := why_unsolvable(own):
                return f"in that of {agent}, {obstacle}"
    elif not (hasattr(task, "P") and hasattr(task, "initial_state_distrib")):
        return "it is no TabularMDP, and has no Gymnasium table P"
    elif getattr(task, "fickle_passenger", False):
        return "its table P leaves out the fickle passenger"
    while env is not task:
        if type(env).__name__ not in _HARMLESS_WRAPPERS:
            return f"the wrapper {type(env).__name__} may change the task. Pass what it wraps"
        env = env.env
    return None


def _require_solvable(env: Any) -> None:
    if obstacle := why_unsolvable(env):
        raise ValueError(f"solve has no exact answer for {type(env).__name__}: {obstacle}")


def _chain(env: Any, policy: Any) -> Chain:
    _require_solvable(env)
    task = _innermost(env)
    return task.chain(policy) if isinstance(task, TabularMDP) else gymnasium_chain(task, policy)


def _innermost(env: Any) -> Any:
    """The environment under all wrappers, which has the tables if any does."""
    task = getattr(env, "unwrapped", env)
    return task.env if isinstance(task, JointAction) else task


def _can_reach(transitions: Floats, targets: Flags) -> Flags:
    """(S,): the states from which some path leads to one of the `targets`, (S,)."""
    if not targets.any():
        return targets
    backwards = sparse.csr_array(transitions.T > 0)
    return np.isfinite(dijkstra(backwards, indices=np.flatnonzero(targets), min_only=True))
