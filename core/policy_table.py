"""Policies given as tables, which streams can sample and `solve` can solve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats, as_distributions


class TabularPolicy:
    """Agents act independently, with probabilities that depend on a `Discrete` observation.

    Args:
        probabilities: (S, A) for all agents alike, or (S, N, A). An agent with fewer than A
            actions has zeros for the rest.
    """

    def __init__(self, probabilities: Any) -> None:
        self.probabilities = as_distributions("probabilities", probabilities)
        if self.probabilities.ndim not in (2, 3):
            raise ValueError(
                f"probabilities has shape {self.probabilities.shape}: expected (S, A) or (S, N, A)"
            )


@dataclass(frozen=True, eq=False)
class PolicyTable:
    """The probabilities of a policy that can tell them, before the sizes of a task are known.

    Attributes:
        given: those of a `TabularPolicy`, or `None` for the uniformly random policy.
    """

    given: Floats | None

    @property
    def is_uniform(self) -> bool:
        """Whether this is the random policy, which needs no numbered states."""
        return self.given is None

    def of_agent(self, place: int, n_agents: int) -> "PolicyTable":
        """One agent's part, for a task in which it is alone."""
        if self.given is None or self.given.ndim == 2:
            return self
        if self.given.shape[1] != n_agents:
            raise ValueError(
                f"the policy's probabilities have shape {self.given.shape}, but there are "
                f"{n_agents} agents: expected (S, A) or (S, {n_agents}, A)"
            )
        return PolicyTable(self.given[:, place])

    def probabilities(self, n_states: int, n_actions: Sequence[int]) -> Floats:
        """(S, N, A), for agents with these numbers of actions. A is the largest of them."""
        has_action = np.arange(max(n_actions)) < np.array(n_actions)[:, None]  # (N, A)
        shape = (n_states, *has_action.shape)
        if self.given is None:
            return np.broadcast_to(has_action / has_action.sum(1, keepdims=True), shape).copy()
        shared_shape = (n_states, max(n_actions))
        if self.given.shape not in (shape, shared_shape):
            raise ValueError(
                f"the policy's probabilities have shape {self.given.shape}, but there are "
                f"{n_states} states, {len(n_actions)} agents and {max(n_actions)} actions: "
                f"expected {shared_shape} or {shape}"
            )
        by_agent = self.given if self.given.ndim == 3 else self.given[:, None]
        table = np.broadcast_to(by_agent, shape).copy()
        if table[:, ~has_action].any():
            raise ValueError("the policy gives some probability to an action that its agent lacks")
        return table


def find_table(policy: Any) -> PolicyTable | None:
    """The table of what a user passed as a policy. A function cannot tell its probabilities."""
    if isinstance(policy, PolicyTable):
        return policy
    if isinstance(policy, TabularPolicy):
        return PolicyTable(policy.probabilities)
    if policy is None or (isinstance(policy, str) and policy == "random"):
        return PolicyTable(None)
    return None


def as_table(policy: Any) -> PolicyTable:
    """As `find_table`, for the public functions that serve only policies with a table."""
    table = find_table(policy)
    if table is None:
        raise ValueError(
            f"policy must be 'random' or a TabularPolicy here, got {policy!r:.80}. For one action "
            "in each state, use TabularPolicy(numpy.eye(n_actions)[actions])"
        )
    return table
