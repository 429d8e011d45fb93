"""`compare`: several policies on the same seeds."""

from collections.abc import Mapping
from typing import Any

from marlpe._core.errors import PolicyError
from marlpe._core.transitions import Transitions
from marlpe.evaluation.evaluate import evaluate
from marlpe.reports.comparison import Comparison
from marlpe.wrappers.policies.forms import as_policy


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
    return Comparison(reports)
