"""`as_policy`: the one place that asks which form a user's policy has."""

from pathlib import PurePath
from typing import Any

from marlpe._core.policy import Policy
from marlpe.wrappers.policies.advice import described
from marlpe.wrappers.policies.arguments import Wishes
from marlpe.wrappers.policies.batch import BatchForm
from marlpe.wrappers.policies.by_agent import FunctionForm
from marlpe.wrappers.policies.by_team import DictForm, Teams
from marlpe.wrappers.policies.held.owners import owner_of
from marlpe.wrappers.policies.held.records import keeps_memory
from marlpe.wrappers.policies.held.search import is_torch
from marlpe.wrappers.policies.joint import JointForm
from marlpe.wrappers.policies.libraries.model import ModelForm, find_predict
from marlpe.wrappers.policies.libraries.rows import RowsForm
from marlpe.wrappers.policies.libraries.stable_baselines import StableBaselinesForm
from marlpe.wrappers.policies.libraries.torch_policy import TorchForm
from marlpe.wrappers.policies.libraries.torchrl import TorchRLForm
from marlpe.wrappers.policies.tables import TableForm

# A policy has the first form that accepts it. Much is callable, so functions come last.
_FORMS: tuple[type[Policy], ...] = (
    JointForm,
    BatchForm,
    TableForm,
    TorchRLForm,
    TorchForm,
    StableBaselinesForm,
    ModelForm,
    FunctionForm,
)


def as_policy(given: Any, teams: Teams | None = None) -> Policy:
    """Whatever a user passed as a policy, in the one form that all later code knows.

    A dict's keys may be the names of these `teams`, besides agents and their roles.
    """
    if not DictForm.accepts(given):
        return _in_first_form(given)
    forms: dict[int, Policy] = {}  # by id, so that an object under several keys has one form

    def as_entry(part: Any) -> Policy:
        if id(part) not in forms:
            forms[id(part)] = _in_first_form(part)
        return forms[id(part)]

    def as_team(part: Any) -> Policy:
        """A team's value may be a dict by agent."""
        if not DictForm.accepts(part):
            return as_entry(part)
        return DictForm({agent: as_entry(each) for agent, each in part.items()}, teams)

    return DictForm({key: as_team(part) for key, part in given.items()}, teams)


def carries_memory(policy: Policy) -> bool:
    """Whether its actions may depend on earlier steps of the episode."""
    if policy.table:
        return False
    if isinstance(policy, DictForm):
        return any(map(carries_memory, policy.given.values()))
    if isinstance(policy, RowsForm):
        part = policy.part
    else:
        part = policy.given.function if isinstance(policy, JointForm | BatchForm) else policy.given
    if isinstance(policy, TorchRLForm):  # it writes its recurrent state under "next"
        return any(key[:1] == ("next",) for key in part.out_keys)
    if isinstance(policy, StableBaselinesForm):  # its predict names a state in any case
        owner = owner_of(part)
        return hasattr(getattr(owner, "policy", owner), "lstm_actor") or keeps_memory(part)
    return "state" in Wishes.of(find_predict(part) or part).names or keeps_memory(part)


def _in_first_form(given: Any) -> Policy:
    if isinstance(given, type):
        raise ValueError(f"policy is a class: pass an instance, such as {given.__name__}()")
    for form in _FORMS:
        if form.accepts(given):
            return form(given)
    is_weight = is_torch(given, "Tensor")  # as in a state_dict
    problem = (
        "policy must be 'random', a function of one observation, an object with predict, a "
        "TorchRL actor, a TorchPolicy, a JointPolicy, a BatchPolicy, a TabularPolicy, or a dict of "
        f"those by agent or by team; got {described(given) if is_weight else repr(given):.80}"
    )
    is_file = isinstance(given, str | PurePath) and PurePath(given).suffix
    if is_file or is_weight:
        problem += ". Load a saved policy with its own library, and saved weights into their module"
    raise ValueError(problem)
