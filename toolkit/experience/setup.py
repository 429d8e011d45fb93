"""What an evaluation looks at: a policy in an environment, or a log."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from marlpe._core import registry
from marlpe._core.policy import Policy
from marlpe._core.quantity import Quantity
from marlpe._core.steps import ALL
from marlpe._core.transitions import Transitions
from marlpe.experience.batching import choose_batching
from marlpe.experience.budget import Budget
from marlpe.experience.environments import Environments
from marlpe.experience.exact import find_solver
from marlpe.experience.workers import OpenTask
from marlpe.text import name_of
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.environments.opening import env_maker
from marlpe.wrappers.policies.forms import as_policy
from marlpe.wrappers.rollout.featurising import Experience
from marlpe.wrappers.rollout.log import Log
from marlpe.wrappers.rollout.settling import steps_to_fade
from marlpe.wrappers.rollout.task import VECTOR_CAP, Batching, Task

_PATIENCE = 200_000  # steps, after which an episode with no time limit is taken never to end
_SHORTEST_RESTART = 100
_LONGEST_RESTART = 10**7
_FADED = 1e-3  # a discount below which rewards may be left out of a return
_VANISHED = 1e-9  # the same where nobody has said that the task never ends, so rewards may be late
_LONGEST_VANISHING = 10_000  # steps


@dataclass(frozen=True)
class Setup:
    """Experience, and what else is known of it.

    Attributes:
        policy: `None` for a log.
        step_cap: where an episode that goes on is cut.
        own_limit: the time limit that the environment states, whether or not it counts.
        score: whose rewards are scored, if wrappers make a difference to that.
        first_seed: that of the first episode, unless they are logged. The others count on from it.
        copies: the episodes in a batch, unless they are logged.
        info: the keys of `info` that were asked for.
        exact: the true value, where tables tell it.
        is_borrowed: the environment is the user's own object, and outlives the evaluation.
        open_task: makes the same task in another process, if that could save time.
        notes: warnings for the report. Later stages add to them.
    """

    task: Experience
    env_name: str
    policy: Policy | None
    step_cap: int
    own_limit: int | None = None
    score: str | None = None
    first_seed: int | None = None
    copies: int | None = None
    info: tuple[str, ...] = ()
    exact: float | None = None
    is_borrowed: bool = False
    open_task: OpenTask | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def policy_name(self) -> str:
        """Only once the policy has acted does it tell whether a module samples by itself."""
        return self.policy.name if self.policy else "as logged"


@contextmanager
def open_setup(
    env: Any,
    policy: Any,
    env_kwargs: Any,
    is_endless: bool = False,
    teams: Any = None,
    info: tuple[str, ...] = (),
    for_critic: bool = True,
    copies: int | None = None,
    planned: Budget | None = None,
    **settings: Any,
) -> Iterator[Setup]:
    """Open what `evaluate` was given, and close on leaving whatever was made for it.

    `settings` are its gamma, horizon, continuing, view and seed. An episode that never ends raises
    an `EndlessEpisodeError`. With `is_endless` it is cut instead, once the discount has vanished.
    `planned` is the budget, if this process is going to play all of it.
    """
    if isinstance(env, Transitions):
        is_default_policy = isinstance(policy, str) and policy == "random"
        if env_kwargs or copies is not None or not is_default_policy:
            raise ValueError(
                "a log holds its own experience: leave out policy, copies and env_kwargs"
            )
        yield _logged(env, info, **settings)
        return
    policy = as_policy(policy, teams)
    env_or_maker = env_maker(env, env_kwargs) or env
    settings |= {"info": info, "for_critic": for_critic}
    open_anew = partial(open_task, env_or_maker, policy, is_endless, **settings)
    with open_anew(copies=copies) as task:
        if planned:
            task.plan(planned.steps, planned.episodes)
        yield Setup(
            task,
            env_name=registry.full_id(env) if isinstance(env, str) else _env_name(task.env),
            policy=policy,
            step_cap=_step_cap(task.quantity, is_endless),
            own_limit=task.own_limit,
            score=task.score,
            first_seed=task.first_seed,
            copies=task.batch_size,
            info=info,
            exact=_exact_value(task, policy),
            is_borrowed=env_or_maker is env,
            open_task=None if task.is_compiled else partial(open_anew, batching=task.batching),
        )


def _logged(
    transitions: Transitions,
    info: tuple[str, ...],
    gamma: float,
    horizon: int | None,
    continuing: bool,
    view: str,
    seed: int,
) -> Setup:
    continuing = continuing or bool(transitions.continuing and horizon is None)
    quantity = Quantity.of(None, gamma, horizon, continuing)
    cap = _step_cap(quantity, is_endless=False)
    log = Log(transitions, quantity, cap, seed, info)
    if view == "own" and log.view == "shared":
        raise ValueError("the log holds shared features, (T, d), so it has no own view")
    if transitions.continuing is False and (quantity.horizon or ALL) > VECTOR_CAP:
        _require_uncut(transitions)
    notes = []
    if log.is_recut:
        notes.append(
            f"The log is one trajectory, so it was cut every {cap:,} steps. The value is the mean "
            "over the states at those cuts, not over the environment's starts."
        )
    return Setup(log, env_name="log", policy=None, step_cap=cap, info=info, notes=notes)


def _require_uncut(log: Transitions) -> None:
    """A stream gives a time limit as `terminated`, so what it truncates it has only cut."""
    is_at_cap = log.times is not None and np.equal(log.times, VECTOR_CAP - 1)
    if np.logical_and(np.transpose(log.truncated), is_at_cap).any():
        raise ValueError(
            f"the log's stream cut episodes of a vector environment after {VECTOR_CAP:,} steps, so "
            f"their returns are unknown: set horizon={VECTOR_CAP}, or record with a longer horizon"
        )


@contextmanager
def open_task(
    env_or_maker: Any,
    policy: Policy,
    is_endless: bool,
    gamma: float,
    horizon: int | None,
    continuing: bool,
    view: str,
    seed: int,
    info: tuple[str, ...] = (),
    for_critic: bool = True,
    copies: int | None = None,
    batching: Batching | None = None,
    make_task: Callable[..., Task] = Task,
) -> Iterator[Task]:
    """The task of an evaluation, in environments that are afterwards as they were found.

    `batching` is what an earlier call has made of `copies`, which spares the trial.
    """
    with ExitStack() as stack:
        environments = Environments(env_or_maker, stack)
        env, seed_others = environments.first
        quantity = Quantity.of(env, gamma, horizon, continuing)
        batching = batching or choose_batching(environments, policy, quantity, copies)
        task = make_task(
            env,
            policy,
            quantity,
            view,
            seed,
            cap=_step_cap(quantity, is_endless),
            must_end=not (is_endless or quantity.continuing or quantity.horizon),
            info=info,
            seed_others=seed_others,
            for_critic=for_critic,
            batching=batching,
            borrow=environments.exactly if batching.is_asked_for else environments.at_most,
        )
        task.score = environments.score
        yield task


def _step_cap(quantity: Quantity, is_endless: bool) -> int:
    """Where to stop an episode that goes on. A continuing task restarts there, for Monte Carlo."""
    if not (quantity.continuing or is_endless):
        return quantity.horizon or _PATIENCE
    faded = steps_to_fade(quantity.gamma, _FADED)
    if faded > _LONGEST_RESTART:
        raise ValueError(
            f"at gamma = {quantity.gamma} one return takes {faded:,} steps, and the limit is "
            f"{_LONGEST_RESTART:,}: lower gamma, or set a horizon"
        )
    if is_endless:
        faded = max(faded, min(steps_to_fade(quantity.gamma, _VANISHED), _LONGEST_VANISHING))
    return max(faded, _SHORTEST_RESTART)


def _exact_value(task: Task, policy: Policy) -> float | None:
    solver = find_solver(task.env, policy)
    return None if isinstance(solver, str) else solver(**asdict(task.quantity)).start_value


def _env_name(env: Any) -> str:
    """Its id, or else the name of its class. That in `metadata` is the same for all of mpe2."""
    if isinstance(env, GymnasiumTeam):
        return _env_name(env.env)
    id = getattr(getattr(env, "spec", None), "id", None)
    if id is not None:
        return str(id)
    inner = getattr(env, "unwrapped", env)
    # PettingZoo and magent2 have one name for all their classes, each in a module of its own.
    if name_of(inner) in ("raw_env", "_parallel_env"):
        return type(inner).__module__.split(".")[-1]
    return name_of(inner)
