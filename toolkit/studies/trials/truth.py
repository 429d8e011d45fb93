"""The exact answer that a trial's critics are measured against, where there is one."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.envs.tabular.solution import FederatedSolution, Solution
from marlpe.experience.exact import find_solver
from marlpe.studies.trials.plan import StudyPlan
from marlpe.wrappers import FeatureStream
from marlpe.wrappers.policies.forms import as_policy


@dataclass(frozen=True)
class Truth:
    """The policy's exact values, with the features that the critics see in each state."""

    solution: Any  # a `Solution` or a `FederatedSolution`
    features: Floats  # (S, d)
    _targets: dict[float, Floats] = field(default_factory=dict)  # by lam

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
    solver = find_solver(env, as_policy(plan.policy))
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
        return Truth(solution, table)
    if (table != table[:, :1]).any():
        return "the features differ from agent to agent: give other features"
    return Truth(solution, table[:, 0].copy())
