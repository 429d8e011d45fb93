"""`as_policy`: the one place that asks which form a user's policy has."""

from typing import Any

from marlpe._core.policy import Policy
from marlpe.wrappers.policies.batch import BatchForm
from marlpe.wrappers.policies.by_agent import FunctionForm
from marlpe.wrappers.policies.by_team import DictForm, Teams
from marlpe.wrappers.policies.joint import JointForm
from marlpe.wrappers.policies.model import ModelForm
from marlpe.wrappers.policies.tables import TableForm

# A policy has the first form that accepts it. Much is callable, so functions come last.
_FORMS: tuple[type[Policy], ...] = (JointForm, BatchForm, TableForm, ModelForm, FunctionForm)


def as_policy(given: Any, teams: Teams | None = None) -> Policy:
    """Whatever a user passed as a policy, in the one form that all later code knows.

    A dict's keys may be the names of these `teams`, besides agents and their roles.
    """
    if not DictForm.accepts(given):
        return _in_first_form(given)
    return DictForm({key: _as_entry(part, teams) for key, part in given.items()}, teams)


def _as_entry(given: Any, teams: Teams | None) -> Policy:
    """A value of a dict. A team's may be a dict by agent."""
    if not DictForm.accepts(given):
        return _in_first_form(given)
    return DictForm({agent: _in_first_form(part) for agent, part in given.items()}, teams)


def _in_first_form(given: Any) -> Policy:
    if isinstance(given, type):
        raise ValueError(f"policy is a class: pass an instance, such as {given.__name__}()")
    for form in _FORMS:
        if form.accepts(given):
            return form(given)
    raise ValueError(
        "policy must be 'random', a function of one observation, an object with predict, a "
        "JointPolicy, a BatchPolicy, a TabularPolicy, or a dict of those by agent or by team; "
        f"got {given!r:.80}"
    )
