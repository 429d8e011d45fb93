"""Measures of a critic's error.

`weights` is (..., N, d), with a row for each agent, and `target` is (d,), usually the fixed point
`solve(env, gamma=gamma).fixed_point(features)`. Leading axes are kept.
"""

from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats, as_flags, as_floats
from marlpe.envs.tabular.solution import FederatedSolution, Solution

__all__ = [
    "consensus_error",
    "cost_to_reach",
    "mean_squared_error",
    "objective_error",
    "projected_bellman_error",
    "relative_error",
    "running_msbe",
    "value_error",
]


def mean_squared_error(weights: Any, target: Any) -> Floats:
    """The mean over agents of |w_i - w*|^2, as in the primal-dual paper."""
    weights = _matrices("weights", weights)
    return _mean_square(weights - _shaped("target", target, weights.shape[-1:]))


def objective_error(weights: Any, target: Any) -> Floats:
    """sqrt(the sum over agents of |w_i - w*|^2) / (N d), as in the local-TD paper."""
    n_agents, n_features = _matrices("weights", weights).shape[-2:]
    return np.sqrt(mean_squared_error(weights, target) / n_agents) / n_features


def relative_error(weights: Any, target: Any) -> Floats:
    """The root mean square over agents of |w_i - w*| / |w*|. Zero weights score 1."""
    error = mean_squared_error(weights, target)
    size = np.sum(np.square(target))
    if size == 0:
        raise ValueError("the target is zero, so it has no relative error: use mean_squared_error")
    return np.sqrt(error / size)


def consensus_error(weights: Any) -> Floats:
    """The mean over agents of |w_i - the agents' mean|^2."""
    weights = _matrices("weights", weights)
    return _mean_square(weights - weights.mean(-2, keepdims=True))


def running_msbe(
    values: Any, rewards: Any, next_values: Any, *, gamma: float, terminated: Any = None
) -> Floats:
    """The mean squared Bellman error of the first 1, 2, ..., T samples, (T,).

    A sample's error is the mean over agents of (v_i - the team's reward - gamma v'_i)^2. In the
    local-TD paper, v and v' come from the weights that the agent held when the sample arrived.

    Args:
        values, rewards, next_values: (T, N).
        terminated: (T,) or (T, N), where there is no next value.
    """
    values = _matrices("values", values)
    team_reward = _shaped("rewards", rewards, values.shape).mean(-1, keepdims=True)
    future = checks.number("gamma", gamma, 0, 1) * _shaped("next_values", next_values, values.shape)
    if terminated is not None:
        ended = as_flags("terminated", terminated)
        if ended.shape not in (values.shape, values.shape[:-1]):
            raise ValueError(f"terminated has shape {ended.shape}: expected {values.shape[:-1]}")
        future[ended] = 0
    errors = np.mean((values - team_reward - future) ** 2, axis=-1)
    return errors.cumsum(-1) / np.arange(1, errors.shape[-1] + 1)


def value_error(values: Any, solution: Solution | FederatedSolution) -> Floats:
    """The root mean square of v_i(s) - V(s), over agents and the stationary distribution.

    `values` is (..., S, N), as `critic.value` gives it for an (S, d) table of features. In a
    federation each agent is held to its own true values, under its own distribution.
    """
    values = _matrices("values", values)
    if isinstance(solution, FederatedSolution):
        n_agents = len(solution.agents)
        by_agent = np.split(_shaped("values", values, (*values.shape[:-1], n_agents)), n_agents, -1)
        return np.sqrt(np.square(list(map(value_error, by_agent, solution.agents))).mean(0))
    shares = _stationary(solution)
    if values.shape[-2] != len(shares):
        raise ValueError(f"values has shape {values.shape}: expected (..., {len(shares)}, N)")
    is_visited = shares > 0  # the other states may have the value NaN
    errors = (values - solution.values[:, None])[..., is_visited, :]
    return np.sqrt(np.mean(errors**2, axis=-1) @ shares[is_visited])


def projected_bellman_error(weights: Any, features: Any, solution: Solution) -> Floats:
    """The root mean square of what the (S, d) features can express of v_i's Bellman error.

    The mean is over agents and the stationary distribution. It is zero at TD(0)'s fixed point.
    """
    weights = _matrices("weights", weights)
    shares = _stationary(solution)
    table = _shaped("features", features, (len(shares), weights.shape[-1]))
    feature_changes = solution.gamma * solution.chain.transitions @ table - table
    bellman_errors = solution.rewards + weights @ feature_changes.T  # (..., N, S)
    # With each state scaled by the root of its share, the weighted projection is a plain one.
    scales = np.sqrt(shares)
    basis = scales[:, None] * table
    projected = (bellman_errors * scales) @ np.linalg.pinv(basis).T @ basis.T
    return np.sqrt(_mean_square(projected))


def cost_to_reach(level: float, errors: Any, costs: Any) -> Floats:
    """The cost at the first of P points where the error is at most `level`; infinite if never.

    `errors` is (..., P). `costs` is the same or (P,): the samples, rounds or bits so far.
    """
    errors = as_floats("errors", errors)
    costs = as_floats("costs", costs)
    if not errors.size or not errors.ndim or costs.shape not in (errors.shape, errors.shape[-1:]):
        raise ValueError(
            f"errors has shape {errors.shape} and costs {costs.shape}: expected (..., P) for both"
        )
    return np.where(errors <= checks.number("level", level, 0), costs, np.inf).min(-1)


def _stationary(solution: Solution) -> Floats:
    if isinstance(solution, FederatedSolution):
        raise ValueError("this error is of one task: pass one of solution.agents")
    if solution.horizon is not None:
        raise ValueError(
            "under a time limit a state has no single value, so this error is undefined: set "
            "continuing to true"
        )
    return solution.stationary


def _mean_square(rows: Floats) -> Floats:
    """The mean squared length of the rows: (..., N, d) -> (...)."""
    return np.square(rows).sum((-2, -1)) / rows.shape[-2]


def _matrices(name: str, value: Any) -> Floats:
    array = as_floats(name, value)
    if array.ndim < 2 or 0 in array.shape[-2:]:
        raise ValueError(f"{name} has shape {array.shape}: expected at least two axes, not empty")
    return array


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    array = as_floats(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}: expected {shape}")
    return array
