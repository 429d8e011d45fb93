"""`evaluate`: from an environment and a policy to a report."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from marlpe._core import checks
from marlpe._core.infos import as_keys
from marlpe.evaluation import defaults
from marlpe.evaluation.reporting import make_report
from marlpe.evaluation.running import Choices, run
from marlpe.evaluation.teams import checked_teams
from marlpe.experience.budget import Budget
from marlpe.experience.setup import open_setup
from marlpe.parallel.pool import MOST_WORKERS
from marlpe.reports.report import Report
from marlpe.text import name_of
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
    teams: Mapping[str, Iterable[Any]] | None = None,
    team_reward: str = "mean",
    info: Iterable[str] = (),
    precision: float | None = None,
    copies: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int = 1,
    progress: bool | None = None,
) -> Report:
    """Estimate the return under a policy, discounted and not: of each team, and of all agents.

    Each team's critic learns from the first 80% of the run, and is judged on the rest.
    `Report.estimate` gives the mean return with the narrowest interval that a critic allows.

    Args:
        env: an id, an environment, a function that makes one, or logged `Transitions`.
        policy: "random"; a function of one observation; a `TorchPolicy`, a TorchRL actor or an
            object with `predict`; a `JointPolicy`, `BatchPolicy` or `TabularPolicy`; or a dict of
            those by agent or team.
        gamma: the discount. It may be 1 where episodes end.
        horizon: the most steps in an episode; by default the environment's own limit.
        continuing: estimate the value with no time limit.
        episodes, steps: the whole budget, of which give one. The last episode is always finished.
            By default 20,000 steps, and up to 200,000 while there are under 20 episodes, or their
            returns tie or are very skewed.
        features: a feature map, a function of a batch of states, or an (S, d) table.
        view: "shared" for features of the global state, "own" for those of each observation.
        network: a name, a networkx graph, a `Network`, or a dict of those by team.
        critic: a name, a function `(network, n_features, *, gamma, view) -> critic`, or `None`
            for the returns alone.
        teams: lists of agents by name. By default they are found: by the roles in the agents'
            names, or as the sides of a turn-based or zero-sum game.
        team_reward: the "mean" or the "sum" of its agents' rewards.
        info: keys of `info` to keep for each episode, at their last value.
        precision: run until both of each team's `estimate`s have at most this half-width. Then
            `episodes` or `steps` is the cap.
        copies: the environments that are stepped side by side, with one call of the policy. By
            default up to 32, if the policy takes batches and a short trial shows that to be safe.
        env_kwargs: arguments for an id or a function.
        seed: decides the environment, the policy, the features and the network, independently.
        workers: the processes that run episodes. The report is the same for any number.
        progress: whether to show a bar; by default only on a terminal.
    """
    defaults.check_critic_choice(critic)
    precision = None if precision is None else checks.positive("precision", precision)
    as_given = {
        "env_kwargs": dict(env_kwargs) if isinstance(env_kwargs, Mapping) else {},
        "episodes": episodes,
        "steps": steps,
        "precision": precision,
        "team_reward": team_reward,
        "features": None if features is None else name_of(features),
        "network": "by team" if isinstance(network, Mapping) else name_of(network),
        "critic": None if critic is None else name_of(critic),
    }
    choices = Choices(
        budget=Budget.of(episodes, steps, is_cap=precision is not None),
        episodes=episodes,
        steps=steps,
        precision=precision,
        teams=None if teams is None else checked_teams(teams),
        sums_rewards=checks.choice("team_reward", team_reward, ("mean", "sum")) == "sum",
        features=features,
        network=network,
        critic=critic,
        workers=checks.integer("workers", workers, 1, MOST_WORKERS),
        progress=progress,
        as_given=as_given,
    )
    checks.choice("view", view, checks.VIEWS)
    quantity: dict[str, Any] = {"gamma": gamma, "horizon": horizon, "continuing": continuing}
    settings: dict[str, Any] = {"teams": choices.teams, "info": as_keys(info), "view": view}
    settings["for_critic"] = critic is not None
    settings["copies"] = copies
    settings["planned"] = choices.budget if choices.workers == 1 else None
    opened = partial(open_setup, env, policy, env_kwargs, seed=seed, **settings, **quantity)
    with globals_restored():
        try:
            with opened() as setup:
                return make_report(run(setup, choices))
        except EndlessEpisodeError:
            if gamma == 1:
                raise
        # The undiscounted return is lost anyway, so no later episode need be waited for.
        with opened(is_endless=True) as setup:
            return make_report(run(setup, choices))
