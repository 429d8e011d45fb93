"""`evaluate`: from an environment and a policy to a report."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from marlpe._core import checks, registry
from marlpe._core.policy_table import has_table
from marlpe._core.quantity import Quantity, own_limit
from marlpe._core.steps import Steps
from marlpe._core.transitions import Transitions
from marlpe.budget import Budget, Count
from marlpe.critics import Critic
from marlpe.diagnosis import diagnose
from marlpe.envs.solution import solve, why_unsolvable
from marlpe.gathering import Gatherer
from marlpe.learners import check_critic_choice, make_critic, make_network, with_ridge
from marlpe.ledger import Ledger
from marlpe.log import Log
from marlpe.progress import progress_bar
from marlpe.report import Report
from marlpe.text import json_ready, name_of
from marlpe.versions import versions
from marlpe.wrappers.environments import env_maker, opened, steppable
from marlpe.wrappers.features import Clock, Flattened
from marlpe.wrappers.featuriser import Experience, Featuriser, as_transitions, warm_up
from marlpe.wrappers.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.seeds import globals_restored
from marlpe.wrappers.task import Task, steps_to_fade

STEP_CAP = 10_000
_MOST_WORKERS = 1024


def evaluate(
    env: Any,
    policy: Any = "random",
    *,
    gamma: float = 0.99,
    horizon: int | None = None,
    continuing: bool = False,
    episodes: int | None = None,
    steps: int | None = None,
    features: Any = None,
    view: str = "shared",
    network: Any = "ring",
    critic: Any = "lstd",
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int = 1,
    progress: bool | None = None,
) -> Report:
    """Estimate the team's discounted return from the start of an episode, under a policy.

    A decentralized critic learns from the first 80% of the run, and is judged on the rest.

    Args:
        env: an id, an environment, a function that makes one, or logged `Transitions`.
        policy: "random"; a function of one observation; an object with `predict`; a dict of those
            by agent; a `JointPolicy`, `BatchPolicy` or `TabularPolicy`.
        gamma: the discount. It may be 1 where episodes end.
        horizon: the most steps in an episode; by default the environment's own limit.
        continuing: estimate the value with no time limit.
        episodes, steps: the whole budget, of which give one. The last episode is always finished.
            By default 20,000 steps, or up to 200,000 if it takes that to see 20 episodes.
        features: a feature map, a function of a batch of states, or an (S, d) table.
        view: "shared" for features of the global state, "own" for those of each observation.
        network: a name, a networkx graph or a `Network`.
        critic: a name, or a function `(network, n_features, *, gamma, view) -> critic`.
        env_kwargs: arguments for an id or a function.
        seed: decides the environment, the policy, the features and the network, independently.
        workers: the processes that run episodes. The report is the same for any number.
        progress: whether to show a bar; by default only on a terminal.
    """
    budget = Budget.of(episodes, steps)
    checks.integer("workers", workers, 1, _MOST_WORKERS)
    checks.choice("view", view, checks.VIEWS)
    check_critic_choice(critic)
    settings = {
        "env": registry.full_id(env) if isinstance(env, str) else _env_name(env),
        "env_kwargs": env_kwargs or {},
        "policy": "logged"
        if isinstance(env, Transitions)
        else "random"
        if policy is None
        else name_of(policy),
        "episodes": episodes,
        "steps": steps,
        "features": None if features is None else name_of(features),
        "network": name_of(network),
        "critic": name_of(critic),
    }
    notes, exact, open_task = [], None, None
    task: Experience
    with ExitStack() as stack:
        stack.enter_context(globals_restored())
        show = stack.enter_context(progress_bar(progress, str(settings["env"])))
        if isinstance(env, Transitions):
            if not (has_table(policy) and isinstance(policy, str)) or env_kwargs:
                raise ValueError(
                    "a log holds its own policy's experience: leave out policy and env_kwargs"
                )
            quantity = Quantity.of(
                None, gamma, horizon, continuing or bool(env.continuing and not horizon)
            )
            cap = _cap(quantity, None)
            task = log = Log(env, quantity, cap, seed)
            budget = _within(log, episodes, steps)
            features = Flattened() + Clock() if features is None else features
            if log.is_recut:
                notes.append(
                    f"The log is one trajectory, so it was cut every {cap:,} steps. The value is "
                    "the mean over the states at those cuts, not over the environment's starts."
                )
        else:
            source = env_maker(env, env_kwargs) or env
            open_task = partial(_open_task, source, policy, gamma, horizon, continuing, view, seed)
            task = running = stack.enter_context(open_task())
            exact, cap = _exact(running, policy), _cap(running.quantity, running.env)
            open_task = None if running.is_compiled else open_task

        network = make_network(network, task.agents, task.seed)
        first_steps = warm_up(task, *budget.allowance(Count()))
        featuriser = Featuriser.fit(features, task, first_steps)
        learner = make_critic(critic, network, task, featuriser, first_steps)
        gatherer = Gatherer(task, featuriser, budget)
        chunks = gatherer.gather(first_steps, workers, open_task)
        del first_steps  # it may be large
        finish = partial(with_ridge, featuriser=featuriser) if critic == "lstd" else None
        learner, ledger, done = _train_and_score(learner, task, chunks, budget, finish, show)

    if gatherer.could_not_spread:
        notes.append(
            "One process ran all episodes, because the seed alone does not decide them. Let the "
            "policy take its randomness from a method reset(seed), and the environment from reset."
        )
    settings |= {
        "gamma": task.quantity.gamma,
        "horizon": task.quantity.horizon or ledger.time_limit or featuriser.horizon,
        "continuing": task.quantity.continuing,
        "step_cap": cap,
        "view": task.view,
    }
    returns, (explained, baseline) = ledger.returns, ledger.explained_variances()
    report = Report(
        values=learner.value(ledger.start_features),
        exact=exact,
        returns=returns[:, 0].copy(),
        episode_returns=returns[:, 1].copy(),
        agent_returns=dict(zip(task.agents, ledger.agent_returns.estimates(), strict=True)),
        explained_variance=explained,
        baseline_explained_variance=baseline,
        held_out=ledger.held_out,
        steps=done.steps,
        traffic=learner.traffic,
        critic=learner,
        features=featuriser.features,
        state_shape=featuriser.state_shape,
        warnings=notes,
        settings=json_ready(settings),
        seed=task.seed,
        versions=dict(versions()),
    )
    notes.extend(diagnose(report, ledger))
    return report


def _train_and_score(
    critic: Critic,
    task: Experience,
    chunks: Iterable[Steps],
    budget: Budget,
    finish: Callable[..., Critic] | None,
    show: Callable[[float], None],
) -> tuple[Critic, Ledger, Count]:
    """Train until the training budget is met, agree, and score all that comes after."""
    ledger, done = Ledger(len(task.agents), task.quantity.gamma), Count()
    training, is_trained = budget.training(), False
    for steps in chunks:
        if not is_trained:
            rows = training.rows_until_met(done, steps)
            part = steps.rows(slice(rows))
            steps = steps.rows(slice(len(part.ends), None))
            critic.update(as_transitions(part, task))
            ledger.record(part)
            done.add(part)
            if is_trained := rows is not None:
                critic = finish(critic, trained_on=done) if finish else critic
                critic.agree()
        if len(steps.ends):
            ledger.record(steps, np.mean(critic.value(steps.states), axis=-1))
            done.add(steps)
        show(budget.share(done))
    return critic, ledger, done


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
        yield Task(env, policy, quantity, view, seed, cap=_cap(quantity, env), seeds_globals=True)


def _cap(quantity: Quantity, env: Any) -> int:
    """Where to cut an episode that goes on. A continuing task restarts there, for Monte Carlo."""
    faded = steps_to_fade(quantity.gamma, 1e-3) if quantity.gamma < 1 else 0
    if quantity.continuing:
        return checks.integer(
            "the steps that a return takes to fade at this gamma", max(faded, 100), 1, 10**7
        )
    return quantity.horizon or max(STEP_CAP, min(faded, 100 * STEP_CAP), own_limit(env) or 0)


def _exact(task: Task, policy: Any) -> float | None:
    env, quantity = task.env, task.quantity
    if isinstance(env, GymnasiumTeam) and env.split is None:
        env = env.env
    if not has_table(policy) or why_unsolvable(env):
        return None
    settings = {"horizon": quantity.horizon, "continuing": quantity.continuing}
    return solve(env, policy, gamma=quantity.gamma, **settings).start_value  # type: ignore[arg-type]


def _within(log: Log, episodes: int | None, steps: int | None) -> Budget:
    if episodes is not None:
        checks.integer("episodes, for this log,", episodes, 1, log.n_episodes)
    if steps is not None:
        return Budget(steps=checks.integer("steps, for this log,", steps, 1, log.n_steps))
    return Budget(episodes=episodes or log.n_episodes)


def _env_name(env: Any) -> str:
    """mpe2's environments share one `metadata`, so its name is not to be trusted."""
    if isinstance(env, GymnasiumTeam):
        return _env_name(env.env)
    if (name := getattr(getattr(env, "spec", None), "id", None)) is not None:
        return str(name)
    inner = getattr(env, "unwrapped", env)
    return type(inner).__module__.split(".")[-1] if name_of(inner) == "raw_env" else name_of(inner)
