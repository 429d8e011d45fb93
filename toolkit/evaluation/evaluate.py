"""`evaluate`: from an environment and a policy to a report."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from marlpe._core import checks
from marlpe._core.steps import Steps
from marlpe.critics import Critic, NeuralTD
from marlpe.critics.base.linear import LinearCritic
from marlpe.estimators.ledger import Ledger
from marlpe.evaluation.budget import Budget, Count
from marlpe.evaluation.defaults import check_critic_choice, make_critic, make_network, with_ridge
from marlpe.evaluation.experience import Subject, open_subject
from marlpe.evaluation.gathering import Gatherer
from marlpe.evaluation.training import Replay
from marlpe.progress import progress_bar
from marlpe.reports.report import Report
from marlpe.reports.warnings import diagnose, diagnose_warm_up
from marlpe.text import json_ready, name_of
from marlpe.versions import versions
from marlpe.wrappers.features import Clock, Flattened
from marlpe.wrappers.rollout.featurising import Experience, Featuriser, as_transitions, warm_up
from marlpe.wrappers.rollout.log import Log
from marlpe.wrappers.rollout.seeds import globals_restored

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
    asked = {
        "env_kwargs": dict(env_kwargs) if isinstance(env_kwargs, Mapping) else {},
        "episodes": episodes,
        "steps": steps,
        "features": None if features is None else name_of(features),
        "network": name_of(network),
        "critic": name_of(critic),
    }
    settings = {"gamma": gamma, "horizon": horizon, "continuing": continuing, "view": view}
    with (
        globals_restored(),
        open_subject(env, policy, env_kwargs, seed=seed, **settings) as subject,
        progress_bar(progress, subject.env_name) as show,
    ):
        task = subject.task
        if isinstance(task, Log):
            budget = Budget.of_log(task, episodes, steps)
            features = Flattened() + Clock() if features is None else features
        network = make_network(network, task.agents, task.seed)
        first_steps = warm_up(task, *budget.allowance(Count()))
        subject.notes.extend(diagnose_warm_up(task, first_steps))
        featuriser = Featuriser.fit(features, task, first_steps)
        learner = make_critic(critic, network, task, featuriser, first_steps)
        finish = partial(with_ridge, featuriser=featuriser) if critic == "lstd" else None
        chunks = Gatherer(subject, featuriser, budget).gather(first_steps, workers)
        learner, ledger, done = _train_and_score(learner, task, chunks, budget, finish, show)
    return _report(subject, featuriser, learner, ledger, done, asked)


def _train_and_score(
    critic: Critic,
    task: Experience,
    chunks: Iterable[Steps],
    budget: Budget,
    finish: Callable[..., Critic] | None,
    show: Callable[[float], None],
) -> tuple[Critic, Ledger, Count]:
    """Train until the training budget is met, agree, and score all that comes after."""
    is_linear = isinstance(critic, LinearCritic)
    ledger, done = Ledger(len(task.agents), task.quantity.gamma, is_linear), Count()
    replay = Replay(critic) if isinstance(critic, NeuralTD) else None
    training, is_trained = budget.training(), False
    for steps in chunks:
        if not is_trained:
            rows = training.rows_until_met(done, steps)
            part = steps.rows(slice(rows))
            steps = steps.rows(slice(len(part.ends), None))
            (replay or critic).update(as_transitions(part, task))
            ledger.record(part)
            done.add(part)
            del part  # or its whole chunk would stay in memory to the end
            if is_trained := rows is not None:
                if task.quantity.gamma == 1 and ledger.n_cut == done.episodes:
                    raise ValueError(
                        f"no episode ended within the cap of {max(ledger.lengths):,} steps, so "
                        "there is no value at gamma = 1: set a horizon, or lower gamma"
                    )
                critic = replay.finish() if replay else critic
                critic = finish(critic, trained_on=done) if finish else critic
                critic.agree()
        if len(steps.ends):
            present = steps.present.reshape(len(steps.ends), -1)
            ledger.record(steps, (critic.value(steps.states) * present).mean(-1))
            done.add(steps)
        show(budget.share(done))
    return critic, ledger, done


def _report(
    subject: Subject,
    featuriser: Featuriser,
    critic: Critic,
    ledger: Ledger,
    done: Count,
    asked: dict[str, Any],
) -> Report:
    task, returns = subject.task, ledger.returns
    explained, baseline = ledger.explained_variances()
    settings = {
        "env": subject.env_name,
        "policy": subject.policy_name,
        "gamma": task.quantity.gamma,
        "horizon": ledger.time_limit or task.quantity.horizon or featuriser.horizon,
        "continuing": task.quantity.continuing,
        "step_cap": subject.step_cap,
        "view": task.view,
    }
    report = Report(
        values=ledger.starts.values(critic),
        exact=subject.exact,
        returns=returns[:, 0].copy(),
        episode_returns=returns[:, 1].copy(),
        agent_returns=dict(zip(task.agents, ledger.agent_returns.estimates(), strict=True)),
        explained_variance=explained,
        baseline_explained_variance=baseline,
        held_out=ledger.held_out,
        steps=done.steps,
        traffic=critic.traffic,
        critic=critic,
        features=featuriser.features,
        state_shape=featuriser.state_shape,
        warnings=list(subject.notes),
        settings=json_ready(settings | asked),
        seed=task.seed,
        versions=dict(versions()),
    )
    report.warnings.extend(diagnose(report, ledger, task.quantity.horizon))
    return report
