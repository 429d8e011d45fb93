"""Exact answers for tabular tasks."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from marlpe._core import checks, registry
from marlpe._core.arrays import Flags, Floats, as_finite
from marlpe._core.linear import least_norm_solve
from marlpe._core.quantity import Quantity, own_limit
from marlpe.envs.joint_action import JointAction
from marlpe.envs.tabular.chain import Chain, gymnasium_chain
from marlpe.envs.tabular.mdp import TabularMDP


class Solution:
    """The exact values of one policy.

    Attributes:
        values: (S,), the team's value of each state with the whole horizon still to go.
            With `average_reward` they are differential values, which are 0 after an episode's
            end, or else have the stationary mean 0.
        start_value: their mean over the start states.
    """

    def __init__(
        self, chain: Chain, gamma: float, horizon: int | None, average_reward: bool = False
    ) -> None:
        self._chain, self._gamma, self._horizon = chain, gamma, horizon
        self._rewards = chain.rewards - self.reward_rate if average_reward else chain.rewards
        if average_reward:
            self.values = self._differential_values()
        else:
            self.values = self._limited_values(horizon) if horizon else self._unlimited_values()
        starts = chain.start > 0
        self.start_value = float(chain.start[starts] @ self.values[starts])

    @cached_property
    def stationary(self) -> Floats:
        """(S,), the long-run share of a stream's samples that leave from each state."""
        if self._horizon is None:
            return self._chain.stationary()
        visits = np.sum(list(self._occupancies(self._horizon)), axis=0)
        return visits / visits.sum()

    @property
    def reward_rate(self) -> float:
        """The team's long-run reward per step."""
        return float(self.stationary @ self._chain.rewards)

    def fixed_point(
        self, features: Any, lam: float = 0.0, *, behaviour: "Solution | None" = None
    ) -> Floats:
        """The weights w*, (d,), to which TD(lam) converges with this (S, d) table of features.

        They solve E[z (phi - gamma phi')^T] w = E[z r]. If several do, the shortest is given.
        For learning with ratios from another policy's samples, pass its solution as `behaviour`.
        """
        transitions, rewards = self._chain.transitions, self._rewards
        acting = self if behaviour is None else behaviour
        is_alike = isinstance(acting, Solution) and acting._horizon == self._horizon
        if not (is_alike and acting.values.shape == self.values.shape):
            raise ValueError(
                f"behaviour must come from solve, for this task and horizon, got {acting!r:.80}"
            )
        table = as_finite("features", features)
        if table.ndim != 2 or len(table) != len(rewards) or not table.size:
            raise ValueError(f"features has shape {table.shape}: expected ({len(rewards)}, d)")
        decay = self._gamma * checks.number("lam", lam, 0, 1) * transitions
        # traces[:, s] is the expected trace in state s, times the chance of being there.
        if self._horizon is None:
            weighted = acting.stationary[:, None] * table
            traces = np.linalg.lstsq(np.eye(len(table)) - decay.T, weighted)[0].T
            last = np.zeros_like(traces)
        else:
            traces = last = np.zeros_like(table.T)
            for occupancy in acting._occupancies(self._horizon):
                last = last @ decay + table.T * occupancy
                traces = traces + last
        matrix = traces @ table - self._gamma * (traces - last) @ transitions @ table
        return least_norm_solve(matrix, traces @ rewards[:, None])[:, 0]

    def _occupancies(self, horizon: int) -> Iterator[Floats]:
        occupancy = self._chain.start
        for _ in range(horizon):
            yield occupancy
            occupancy = occupancy @ self._chain.transitions

    def _limited_values(self, horizon: int) -> Floats:
        transitions, rewards, _ = self._chain
        values = np.zeros_like(rewards)
        for _ in range(horizon):
            previous, values = values, rewards + self._gamma * (transitions @ values)
            if np.array_equal(previous, values):
                break
        return values

    def _differential_values(self) -> Floats:
        transitions, stationary = self._chain.transitions, self.stationary
        never_ends = stationary @ transitions.sum(1) > 1 - 1e-12
        system = np.eye(len(stationary)) - transitions + never_ends * stationary
        values = np.linalg.lstsq(system, self._rewards)[0]
        if not np.allclose(system @ values, self._rewards, atol=1e-8 * np.abs(self._rewards).max()):
            raise ValueError(
                "this policy has no single average reward: it depends on the starting state"
            )
        return values

    def _unlimited_values(self) -> Floats:
        transitions, rewards, start = self._chain
        finite = np.ones(len(rewards), dtype=bool)
        if self._gamma == 1:
            can_end = _can_reach(transitions, transitions.sum(1) < 1 - 1e-12)
            finite = ~_can_reach(transitions, ~can_end)
            if start[~finite].any():
                raise ValueError(
                    "some episodes of this policy never end, so it has no value at gamma = 1: "
                    "lower gamma, or set a horizon"
                )
        values = np.full(len(rewards), np.nan)
        kept = transitions[np.ix_(finite, finite)]
        values[finite] = np.linalg.solve(np.eye(len(kept)) - self._gamma * kept, rewards[finite])
        return values


def solve(
    env: Any,
    policy: Any = None,
    *,
    gamma: float | None = None,
    horizon: int | None = None,
    continuing: bool = False,
    average_reward: bool = False,
) -> Solution:
    """The exact values of a policy in a tabular task.

    Args:
        env: a `TabularMDP`, a Gymnasium environment with a table `P`, or the id of either.
        policy: a `TabularPolicy`; by default the uniformly random policy.
        gamma: the discount.
        horizon: the most steps in an episode; by default the environment's own limit.
        continuing: the value with no time limit.
        average_reward: in place of those three, the differential values of the endless task.
    """
    env = registry.maker(env) if isinstance(env, str) else env
    env = env() if callable(env) else env
    if checks.flag("average_reward", average_reward):
        if gamma not in (None, 1) or horizon is not None:
            raise ValueError("average_reward has no discount and no horizon: leave them out")
        return Solution(_chain(env, policy), 1.0, None, average_reward=True)
    if gamma is None:
        raise ValueError("solve needs gamma, or average_reward=True")
    # The tables themselves tell whether episodes end at gamma = 1 once the limit is gone.
    must_end = gamma == 1 and horizon is None and checks.flag("continuing", continuing)
    quantity = Quantity.of(env, gamma, horizon, continuing and not must_end)
    horizon = None if quantity.continuing or must_end else quantity.horizon or own_limit(env)
    return Solution(_chain(env, policy), quantity.gamma, horizon)


def why_unsolvable(env: Any) -> str | None:
    """What keeps the environment's tables from describing it, if anything does."""
    task = _task(env)
    if isinstance(task, TabularMDP):
        if not task.follows_tables:
            return "it overrides the dynamics of its tables"
    elif not (hasattr(task, "P") and hasattr(task, "initial_state_distrib")):
        return "it is no TabularMDP, and has no Gymnasium table P"
    elif getattr(task, "fickle_passenger", False):
        return "its table P leaves out the fickle passenger"
    while env is not task:
        if type(env).__name__ not in _TRANSPARENT:
            return f"the wrapper {type(env).__name__} may change the task. Pass what it wraps"
        env = env.env
    return None


_TRANSPARENT = {
    "JointAction",
    "Monitor",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "TimeLimit",
    "parallel_to_aec_wrapper",
}


def _chain(env: Any, policy: Any) -> Chain:
    if obstacle := why_unsolvable(env):
        raise ValueError(f"solve has no exact answer for {type(env).__name__}: {obstacle}")
    task = _task(env)
    return task.chain(policy) if isinstance(task, TabularMDP) else gymnasium_chain(task, policy)


def _task(env: Any) -> Any:
    task = getattr(env, "unwrapped", env)
    return task.env if isinstance(task, JointAction) else task


def _can_reach(transitions: Floats, targets: Flags) -> Flags:
    if not targets.any():
        return targets
    backwards = sparse.csr_array(transitions.T > 0)
    return np.isfinite(dijkstra(backwards, indices=np.flatnonzero(targets), min_only=True))
