"""`compare`: several policies on the same seeds."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from marlpe._core.errors import PolicyError
from marlpe._core.transitions import Transitions
from marlpe.evaluation.evaluate import evaluate
from marlpe.reports.comparison import Comparison, paired_difference
from marlpe.reports.report import Report
from marlpe.text import number
from marlpe.wrappers.environments.opening import env_maker
from marlpe.wrappers.policies.forms import as_policy

_REPLAYED_SHARE = 0.05  # of the first policy's episodes
_FALSE_ALARM = 1e-3  # the chance of refusing an environment that does not change


def compare(env: Any, policies: Mapping[str, Any], **settings: Any) -> Comparison:
    """Evaluate each of the named policies, on the same seeds. It takes `evaluate`'s settings."""
    are_named = isinstance(policies, Mapping) and all(isinstance(name, str) for name in policies)
    if not are_named or len(policies) < 2:
        raise ValueError(
            f"policies must be a dict of at least two policies by name, got {policies!r:.80}"
        )
    if isinstance(env, Transitions):
        raise ValueError("a log holds one policy's experience: to compare, pass the environment")
    for policy in policies.values():  # refuse a bad one before the first is run
        as_policy(policy)
    reports = {}
    for name, policy in policies.items():
        try:
            reports[name] = evaluate(env, policy, **settings)
        except PolicyError as error:
            raise PolicyError(f"{name!r}: {error}") from error.__cause__
        reports[name].settings["policy"] = name
    if env_maker(env, settings.get("env_kwargs")) is None:  # all policies met this one object
        first = next(iter(policies))
        _require_unchanged(env, policies[first], reports[first], settings)
    return Comparison(reports)


def _require_unchanged(env: Any, policy: Any, report: Report, settings: dict[str, Any]) -> None:
    """Refuse an environment in which the policy would no longer score what its report says."""

    def again(episodes: int) -> Report:
        changed: dict[str, Any] = {"episodes": episodes, "steps": None, "critic": "lstd"}
        return evaluate(env, policy, **settings | changed)

    few = math.ceil(_REPLAYED_SHARE * report.episodes)
    if np.array_equal(again(few).returns, report.returns[:few]):
        return
    # It may only have randomness that the seed does not decide, which favours no policy.
    later = again(report.episodes)
    change = paired_difference(later.returns, report.returns, _FALSE_ALARM)
    if not change.low <= 0 <= change.high:
        raise ValueError(
            f"{report.settings['policy']!r} scored {number(report.returns.mean())} at first, and "
            f"{number(later.returns.mean())} after the other policies had run. The environment "
            "changes as it is used: pass a function that makes it, so that each policy gets its own"
        )
