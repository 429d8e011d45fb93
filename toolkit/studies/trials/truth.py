"""The exact answer that a trial's critics are measured against, where there is one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from marlpe._core.arrays import Flags, Floats
from marlpe.envs import TabularMDP
from marlpe.envs.tabular.solution import FederatedSolution, Solution
from marlpe.experience.exact import find_solver
from marlpe.studies.trials.plan import StudyPlan
from marlpe.wrappers import FeatureStream
from marlpe.wrappers.policies.forms import as_policy


@dataclass(frozen=True)
class Truth:
    """The policy's exact values, with the features that the critics see in each state.

    Attributes:
        agent_rewards: gives each agent's mean reward in each state, (S, N), if they can differ.
    """

    solution: Any  # a `Solution` or a `FederatedSolution`
    features: Floats  # (S, d)
    agent_rewards: Callable[[], Floats] | None = None
    _targets: dict[float, Floats] = field(default_factory=dict)  # by lam
    _of_groups: dict[bytes, "Truth"] = field(default_factory=dict)

    def among(self, is_counted: Flags) -> "Truth":
        """The truth if only these agents' rewards count, and only their environments."""
        if is_counted.all():
            return self
        group = is_counted.tobytes()
        if group not in self._of_groups:
            self._of_groups[group] = Truth(self._solution_among(is_counted), self.features)
        return self._of_groups[group]

    def _solution_among(self, is_counted: Flags) -> Any:
        whole = self.solution
        if isinstance(whole, FederatedSolution):
            return FederatedSolution(list(compress(whole.agents, is_counted)))
        if self.agent_rewards is None:
            return whole
        chain = whole.chain._replace(rewards=self.agent_rewards()[:, is_counted].mean(1))
        return Solution(chain, whole.gamma, whole.horizon)

    @cached_property
    def differential(self) -> Solution:
        """The solution for critics that learn with `average_reward`."""
        return Solution(self.solution.chain, 1.0, self.solution.horizon, average_reward=True)

    def values_of(self, critic: Any) -> Floats:
        """Each agent's value of each state, (S, N)."""
        if critic.view == "shared":
            return critic.value(self.features)
        return critic.value(self.features[:, None].repeat(critic.network.n_agents, axis=1))

    def target(self, critic: Any) -> Floats:
        """The weights to which a critic with these traces should converge."""
        lam = float(critic.lam)
        if lam not in self._targets:
            self._targets[lam] = self.solution.fixed_point(self.features, lam)
        return self._targets[lam]


def find_truth(plan: StudyPlan, env: Any, stream: FeatureStream) -> Truth | str:
    """The truth, or why there is none."""
    policy = as_policy(plan.policy)
    solver = find_solver(env, policy)
    if isinstance(solver, str):
        return solver
    if plan.join_episodes:
        return "it is not known with join_episodes"
    solution = solver(**plan.quantity)
    if plan.view == "own" and not isinstance(solution, FederatedSolution):
        return "it is known only in the shared view, unless each agent has its own environment"
    states = np.arange(solution.values.shape[-1])
    if plan.view == "own":
        states = states[:, None].repeat(len(stream.agents), axis=1)
    table = stream.features(states, np.zeros_like(states))
    a_step_later = stream.features(states, np.ones_like(states))
    if not np.array_equal(table, a_step_later):
        remedy = "" if plan.view == "own" else ", or set continuing to true"
        return f"the features include the clock: give other features{remedy}"
    if plan.view == "shared":
        task = getattr(env, "unwrapped", env)
        if isinstance(task, TabularMDP):
            return Truth(solution, table, cache(partial(task.mean_rewards, policy.table)))
        return Truth(solution, table)
    if (table != table[:, :1]).any():
        return "the features differ from agent to agent: give other features"
    return Truth(solution, table[:, 0].copy())
