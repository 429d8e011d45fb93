"""The exact answer that evaluations and studies compare with, where there is one."""

from collections.abc import Callable
from functools import partial
from typing import Any

from marlpe._core.policy import Policy
from marlpe.envs.tabular.solution import solve, why_unsolvable
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam


def find_solver(env: Any, policy: Policy) -> Callable[..., Any] | str:
    """`solve` for this policy, still to be given the quantity; or why there is no exact answer."""
    if isinstance(env, GymnasiumTeam) and env.split is None:  # all get the task's own reward
        env = env.env
    if obstacle := why_unsolvable(env):
        return f"the environment cannot be solved: {obstacle}"
    if policy.table is None:
        return "the policy is neither random nor a TabularPolicy"
    return partial(solve, env, policy.table)
