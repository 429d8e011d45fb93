"""`compare` and `cross_play`: several policies on the same seeds."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from marlpe._core.errors import PolicyError
from marlpe._core.transitions import Transitions
from marlpe.comparisons.comparison import Comparison
from marlpe.comparisons.contrasts import Runs, contrast
from marlpe.comparisons.cross_play import CrossPlay
from marlpe.evaluation.evaluate import evaluate
from marlpe.progress import progress_bar
from marlpe.reports.report import Report, rename_policy
from marlpe.text import name_of, number
from marlpe.wrappers.environments.opening import env_maker
from marlpe.wrappers.policies.forms import as_policy

_MOST_RUNS = 10_000
_REPLAYED_SHARE = 0.05  # of the first policy's episodes
_FALSE_ALARM = 1e-3  # the chance of refusing an environment that does not change


def compare(env: Any, policies: Mapping[str, Any], **settings: Any) -> Comparison:
    """Evaluate each of the named policies, on the same seeds. It takes `evaluate`'s settings.

    A name may have a list of policies, one for each training seed. Intervals are then over those.
    """
    if not _are_named(policies) or len(policies) < 2:
        raise ValueError(
            f"policies must be a dict of at least two policies by name, got {policies!r:.80}"
        )
    lengths = {name: len(each) for name, each in policies.items() if isinstance(each, list | tuple)}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        raise ValueError(
            "each list needs one policy for each training seed, and all as many, but their "
            f"lengths are {lengths!r:.300}"
        )
    runs = []
    for name, given in policies.items():
        if name in lengths:
            runs += [(f"{name}[{place}]", policy) for place, policy in enumerate(given)]
        else:
            runs.append((name, given))
    reports = iter(_evaluate_each(env, runs, settings))
    return Comparison(
        {
            name: [next(reports) for _ in given] if name in lengths else next(reports)
            for name, given in policies.items()
        }
    )


def cross_play(
    env: Any, policies: Mapping[Hashable, Mapping[str, Any]], **settings: Any
) -> CrossPlay:
    """Evaluate every pairing of the teams' policies, on the same seeds.

    Args:
        policies: for each team, or each agent, its policies by name.
        settings: those of `evaluate`.
    """
    are_several = isinstance(policies, Mapping) and len(policies) > 1
    if not are_several or not all(map(_are_named, policies.values())):
        raise ValueError(
            "policies must have a dict of policies by name for each of at least two teams, such as "
            f"{{'red': {{'a': p}}, 'blue': {{'b': q, 'c': r}}}}; got {policies!r:.80}"
        )
    names = {team: tuple(of_team) for team, of_team in policies.items()}
    _require_few(math.prod(map(len, names.values())))
    pairings = list(product(*names.values()))
    runs = []
    for pairing in pairings:
        lineup = {team: policies[team][name] for team, name in zip(names, pairing, strict=True)}
        runs.append((" v ".join(pairing), lineup))
    return CrossPlay(names, dict(zip(pairings, _evaluate_each(env, runs, settings), strict=True)))


def _are_named(policies: Any) -> bool:
    is_filled = isinstance(policies, Mapping) and len(policies) > 0
    return is_filled and all(isinstance(name, str) for name in policies)


def _require_few(n_runs: int) -> None:
    if n_runs > _MOST_RUNS:
        raise ValueError(f"that takes {n_runs:,} evaluations, and the limit is {_MOST_RUNS:,}")


def _evaluate_each(
    env: Any, runs: Sequence[tuple[str, Any]], settings: dict[str, Any]
) -> list[Report]:
    """A report for each label and policy, with one progress bar for all."""
    if isinstance(env, Transitions):
        raise ValueError("a log holds one policy's experience: to compare, pass the environment")
    _require_few(len(runs))
    for label, policy in runs:  # refuse a bad one before the first is run
        try:
            as_policy(policy)
        except ValueError as error:
            raise ValueError(f"{label!r}: {error}") from None

    reports: list[Report] = []
    with progress_bar(settings.get("progress"), name_of(env)) as show_progress:
        for place, (label, policy) in enumerate(runs):
            of_run: Any = partial(_show_share, show_progress, place, len(runs))
            try:
                report = evaluate(env, policy, **settings | {"progress": of_run})
            except PolicyError as error:
                raise PolicyError(f"{label!r}: {error}") from error.__cause__
            rename_policy(report, label)
            reports.append(report)
        if env_maker(env, settings.get("env_kwargs")) is None:  # all policies met this one object
            _require_unchanged(env, runs[0][1], reports[0], settings)
    return reports


def _show_share(show: Callable[[float], None], place: int, n_runs: int, share: float) -> None:
    show((place + share) / n_runs)


def _require_unchanged(env: Any, policy: Any, report: Report, settings: dict[str, Any]) -> None:
    """Refuse an environment in which the policy would no longer score what its report says."""

    def again(episodes: int) -> list[Report]:
        changed: dict[str, Any] = {"episodes": episodes, "steps": None, "progress": False}
        changed |= {"precision": None, "critic": None, "info": ()}
        return _teams_of(evaluate(env, policy, **settings | changed))

    before = _teams_of(report)
    few = math.ceil(_REPLAYED_SHARE * report.episodes)
    pairs = zip(before, again(few), strict=False)
    if all(np.array_equal(first.returns[:few], later.returns) for first, later in pairs):
        return
    # It may only have randomness that the seed does not decide, which favours no policy.
    for first, later in zip(before, again(report.episodes), strict=False):
        change = contrast(Runs([later.returns]), Runs([first.returns]), _FALSE_ALARM / len(before))
        if not change.low <= 0 <= change.high:
            raise ValueError(
                f"{report.settings['policy']!r} scored {number(first.returns.mean())} at first, "
                f"and {number(later.returns.mean())} after the others had run. The environment "
                "changes as it is used: pass a function that makes it, so that each gets its own"
            )


def _teams_of(report: Report) -> list[Report]:
    return [report, *report.teams.values()] if len(report.teams) > 1 else [report]
