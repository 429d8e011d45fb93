"""`as_policy`: the one place that asks which form a user's policy has."""

from collections.abc import Iterable
from typing import Any

from marlpe._core.policy import Policy
from marlpe.wrappers.policies.batch import BatchForm
from marlpe.wrappers.policies.by_agent import AgentForm, DictForm, FunctionForm
from marlpe.wrappers.policies.joint import JointForm
from marlpe.wrappers.policies.model import ModelForm
from marlpe.wrappers.policies.tables import TableForm

# A policy has the first form that accepts it. Much is callable, so functions come last.
_FORMS: tuple[type[Policy], ...] = (JointForm, BatchForm, TableForm, ModelForm, FunctionForm)


def as_policy(given: Any) -> Policy:
    """Whatever a user passed as a policy, in the one form that all later code knows."""
    if not DictForm.accepts(given):
        return _in_first_form(given, _FORMS)
    agent_forms = [form for form in _FORMS if issubclass(form, AgentForm)]
    parts = {agent: _in_first_form(part, agent_forms) for agent, part in given.items()}
    return DictForm(given, parts)


def _in_first_form(given: Any, forms: Iterable[type[Policy]]) -> Any:
    if isinstance(given, type):
        raise ValueError(f"policy is a class: pass an instance, such as {given.__name__}()")
    for form in forms:
        if form.accepts(given):
            return form(given)
    raise ValueError(
        "policy must be 'random', a function of one observation, an object with predict, a dict of "
        f"those by agent, a JointPolicy, a BatchPolicy or a TabularPolicy; got {given!r:.80}"
    )
