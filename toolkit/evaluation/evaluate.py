"""`evaluate`: from an environment and a policy to a report."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe.critics import Critic
from marlpe.estimators.collection import Estimators
from marlpe.estimators.endings import Endings
from marlpe.estimators.intervals import Estimate
from marlpe.evaluation import defaults
from marlpe.evaluation.budget import Budget, Count
from marlpe.evaluation.experience import Setup, open_setup
from marlpe.evaluation.gathering import Gatherer
from marlpe.evaluation.split import TrainingSplit
from marlpe.parallel.pool import MOST_WORKERS
from marlpe.progress import progress_bar
from marlpe.reports.report import Report
from marlpe.reports.warnings import run_warnings, warm_up_warnings
from marlpe.text import json_ready, name_of
from marlpe.versions import versions
from marlpe.wrappers.features import Clock, Flattened
from marlpe.wrappers.rollout.featurising import Featuriser, as_transitions, warm_up
from marlpe.wrappers.rollout.log import Log
from marlpe.wrappers.rollout.seeds import globals_restored
from marlpe.wrappers.rollout.task import EndlessEpisodeError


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
            By default 20,000 steps, and up to 200,000 while there are under 20 episodes, or their
            returns tie or are very skewed.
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
    checks.integer("workers", workers, 1, MOST_WORKERS)
    checks.choice("view", view, checks.VIEWS)
    defaults.check_critic_choice(critic)
    asked = {
        "env_kwargs": dict(env_kwargs) if isinstance(env_kwargs, Mapping) else {},
        "episodes": episodes,
        "steps": steps,
        "features": None if features is None else name_of(features),
        "network": name_of(network),
        "critic": name_of(critic),
    }
    quantity: dict[str, Any] = {"gamma": gamma, "horizon": horizon, "continuing": continuing}
    opened = partial(open_setup, env, policy, env_kwargs, view=view, seed=seed, **quantity)
    run = partial(
        _run,
        budget=budget,
        features=features,
        network=network,
        critic=critic,
        workers=workers,
        progress=progress,
        asked=asked,
    )
    with globals_restored():
        try:
            with opened() as setup:
                return run(setup)
        except EndlessEpisodeError:
            if gamma == 1:
                raise
        # The undiscounted return is lost anyway, so no later episode need be waited for.
        with opened(is_endless=True) as setup:
            return run(setup)


def _run(
    setup: Setup,
    budget: Budget,
    features: Any,
    network: Any,
    critic: Any,
    workers: int,
    progress: bool | None,
    asked: dict[str, Any],
) -> Report:
    with progress_bar(progress, setup.env_name) as show_progress:
        task = setup.task
        gamma = task.quantity.gamma  # as checked
        if isinstance(task, Log):
            budget = Budget.of_log(task, asked["episodes"], asked["steps"])
            features = Flattened() + Clock() if features is None else features
        network = defaults.make_network(network, task.agents, task.seed)

        first_steps = warm_up(task, *budget.allowance(Count()))
        setup.notes.extend(warm_up_warnings(task, first_steps))
        featuriser = Featuriser.fit(features, task, first_steps)
        untrained = defaults.make_critic(critic, network, task, featuriser, first_steps)
        training = defaults.choose_training(critic, untrained, featuriser)
        estimators = Estimators(len(task.agents), gamma, defaults.is_linear(untrained))
        gatherer = Gatherer(setup, featuriser, first_steps, workers)
        run = TrainingSplit(gatherer.gather, budget, estimators.need_more, show_progress)

        for chunk in run.training():
            training.update(as_transitions(chunk, task))
            estimators.add(chunk)

        _require_a_value(setup, estimators.endings)
        trained = training.finish(run.done.episodes)
        trained.agree()

        for chunk in run.held_out():
            estimators.add_held_out(chunk, trained)

    return _report(setup, featuriser, trained, estimators, run.done.steps, asked)


def _require_a_value(setup: Setup, endings: Endings) -> None:
    """Refuse episodes in which some of the rewards that the quantity counts are out of reach."""
    if endings.pays_absent:
        raise ValueError(
            "the environment pays an agent before it joins or after it leaves, and in the own view "
            "no observation of that agent could carry those rewards: use view='shared'"
        )
    quantity = setup.task.quantity
    length = endings.fixed_length
    # Logs and some environments report their limit as a termination.
    is_limit = length == setup.own_limit or isinstance(setup.task, Log)
    limit = endings.repeated_time_limit or (length if is_limit else None)
    if limit and (quantity.continuing or limit < (quantity.horizon or 0)):
        setting = "continuing" if quantity.continuing else "horizon"
        raise ValueError(
            f"episodes end after {limit} steps, by a time limit that marlpe cannot lift: make the "
            f"environment with a longer one, or leave {setting} out"
        )
    if quantity.continuing and length and not (setup.own_limit or setup.task.is_tabular):
        raise ValueError(
            f"every episode was terminated after {length} steps. If the task ends there, leave "
            "continuing out. If that is a time limit, the environment must report it as truncated "
            "only, for continuing=True to reach past it"
        )


def _report(
    setup: Setup,
    featuriser: Featuriser,
    critic: Critic,
    estimators: Estimators,
    n_steps: int,
    asked: dict[str, Any],
) -> Report:
    """`asked` holds the settings that are reported as the user gave them."""
    task = setup.task
    settings = {
        "env": setup.env_name,
        "policy": setup.policy_name,
        "gamma": task.quantity.gamma,
        "horizon": estimators.endings.time_limit or task.quantity.horizon or featuriser.horizon,
        "continuing": task.quantity.continuing,
        "step_cap": setup.step_cap,
        "view": task.view,
        "score": setup.score,
    }
    by_agent = estimators.agent_returns
    explained, baseline = estimators.critic_fit.explained_variances(by_agent.largest_reward)
    report = Report(
        values=estimators.start_values.values(critic),
        exact=setup.exact,
        table=estimators.by_episode(),
        agent_returns=dict(zip(task.agents, by_agent.estimates(), strict=True)),
        explained_variance=explained,
        baseline_explained_variance=baseline,
        held_out=estimators.critic_fit.pairs,
        steps=n_steps,
        traffic=critic.traffic,
        critic=critic,
        features=featuriser.features,
        state_shape=featuriser.state_shape,
        warnings=list(setup.notes),
        settings=json_ready(settings | asked),
        seed=task.seed,
        versions=dict(versions()),
    )
    report.warnings.extend(run_warnings(report, estimators))
    is_cut = estimators.endings.n_cut and not task.quantity.continuing
    return _without_cut_sums(report) if is_cut else report


def _without_cut_sums(report: Report) -> Report:
    """The sum of an episode's first rewards is not its return."""
    is_cut = report.table["length"] == report.settings["step_cap"]
    unknown = Estimate(math.nan, math.nan, math.nan)
    return replace(
        report,
        table=report.table | {"return": np.where(is_cut, math.nan, report.episode_returns)},
        agent_returns=dict.fromkeys(report.agents, unknown),
    )
