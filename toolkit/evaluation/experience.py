"""What an evaluation looks at: a policy in an environment, or a log."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from marlpe._core import registry
from marlpe._core.policy_table import has_table
from marlpe._core.quantity import Quantity, own_limit
from marlpe._core.transitions import Transitions
from marlpe.envs.tabular.solution import solve, why_unsolvable
from marlpe.evaluation.workers import OpenTask
from marlpe.text import name_of
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.environments.opening import env_maker, opened, steppable
from marlpe.wrappers.policies.forms import is_made_greedy, is_shared_memory
from marlpe.wrappers.rollout.featurising import Experience
from marlpe.wrappers.rollout.log import Log
from marlpe.wrappers.rollout.task import Task, steps_to_fade

_STEP_CAP = 10_000
_SHORTEST_RESTART = 100
_LONGEST_RESTART = 10**7
_FADED = 1e-3
_SHARED_MEMORY = (
    "One policy object with a reset() served several agents in turn. If it remembers an agent's "
    "past, pass a dict with an object for each agent; if not, a dict of this one ends this warning."
)


@dataclass(frozen=True)
class Subject:
    """Experience, and what else is known of it.

    Attributes:
        step_cap: where an episode that goes on is cut.
        open_task: makes the same task in another process, if that could save time.
    """

    task: Experience
    env_name: str
    policy_name: str
    step_cap: int
    exact: float | None = None
    open_task: OpenTask | None = None
    notes: list[str] = field(default_factory=list)


@contextmanager
def open_subject(env: Any, policy: Any, env_kwargs: Any, **settings: Any) -> Iterator[Subject]:
    """`settings` are `evaluate`'s gamma, horizon, continuing, view and seed."""
    if isinstance(env, Transitions):
        if not (isinstance(policy, str) and policy == "random") or env_kwargs:
            raise ValueError("a log holds its own experience: leave out policy and env_kwargs")
        yield _logged(env, **settings)
        return
    open_task = partial(_open_task, env_maker(env, env_kwargs) or env, policy, **settings)
    with open_task() as task:
        yield Subject(
            task,
            env_name=registry.full_id(env) if isinstance(env, str) else _env_name(task.env),
            policy_name=_policy_name(policy),
            step_cap=_step_cap(task.quantity, task.env),
            exact=_exact(task, policy),
            open_task=None if task.is_compiled else open_task,
            notes=[_SHARED_MEMORY]
            if len(task.agents) > 1 and is_shared_memory(policy, task.env)
            else [],
        )


def _logged(
    transitions: Transitions,
    gamma: float,
    horizon: int | None,
    continuing: bool,
    view: str,
    seed: int,
) -> Subject:
    continuing = continuing or bool(transitions.continuing and horizon is None)
    quantity = Quantity.of(None, gamma, horizon, continuing)
    cap = _step_cap(quantity, None)
    log = Log(transitions, quantity, cap, seed)
    if view == "own" and log.view == "shared":
        raise ValueError("the log holds shared features, (T, d), so it has no own view")
    note = (
        f"The log is one trajectory, so it was cut every {cap:,} steps. The value is the mean over "
        "the states at those cuts, not over the environment's starts."
    )
    return Subject(log, "log", "as logged", cap, notes=[note] * log.is_recut)


@contextmanager
def _open_task(
    source: Any,
    policy: Any,
    gamma: float,
    horizon: int | None,
    continuing: bool,
    view: str,
    seed: int,
) -> Iterator[Task]:
    with opened(source) as made:
        env = steppable(made)
        quantity = Quantity.of(env, gamma, horizon, continuing)
        cap = _step_cap(quantity, env)
        yield Task(env, policy, quantity, view, seed, cap=cap, seeds_globals=True)


def _step_cap(quantity: Quantity, env: Any) -> int:
    """Where to cut an episode that goes on. A continuing task restarts there, for Monte Carlo."""
    faded = steps_to_fade(quantity.gamma, _FADED) if quantity.gamma < 1 else 0
    if not quantity.continuing:
        return quantity.horizon or max(_STEP_CAP, min(faded, 100 * _STEP_CAP), own_limit(env) or 0)
    if faded > _LONGEST_RESTART:
        raise ValueError(
            f"at gamma = {quantity.gamma} one return takes {faded:,} steps, and the limit is "
            f"{_LONGEST_RESTART:,}: lower gamma, or set a horizon"
        )
    return max(faded, _SHORTEST_RESTART)


def _exact(task: Task, policy: Any) -> float | None:
    env, quantity = task.env, task.quantity
    if isinstance(env, GymnasiumTeam) and env.split is None:
        env = env.env
    if not has_table(policy) or why_unsolvable(env):
        return None
    return solve(
        env, policy, gamma=quantity.gamma, horizon=quantity.horizon, continuing=quantity.continuing
    ).start_value


def _policy_name(policy: Any) -> str:
    return (
        "random"
        if policy is None
        else name_of(policy) + " (deterministic)" * is_made_greedy(policy)
    )


def _env_name(env: Any) -> str:
    """mpe2's environments share one `metadata`, so the name in there is not to be trusted."""
    if isinstance(env, GymnasiumTeam):
        return _env_name(env.env)
    if (name := getattr(getattr(env, "spec", None), "id", None)) is not None:
        return str(name)
    inner = getattr(env, "unwrapped", env)
    return type(inner).__module__.split(".")[-1] if name_of(inner) == "raw_env" else name_of(inner)
