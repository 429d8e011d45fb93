"""Which objects in a policy may have a memory."""

import sys
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from marlpe._core.quantity import layers
from marlpe.wrappers.policies.held.search import (
    SB3_PACKAGES,
    functions_in,
    is_environment,
    is_torch,
    named_by,
    package_of,
    variables_of,
)
from marlpe.wrappers.policies.held.stores import Inventory
from marlpe.wrappers.policies.held.usage import usage_of_function

# Packages whose objects remember nothing of an episode: models hand their state to the caller,
# and a progress bar only happens to have a `reset`.
_STATELESS = (*SB3_PACKAGES, "tqdm")


def owner_of(part: Any) -> Any:
    """The object behind a bound method, such as `model.act`, or a partial of one."""
    while isinstance(part, partial):
        part = part.func
    return getattr(part, "__self__", part)


def has_reset(owner: Any) -> bool:
    """An expert may be a method of the environment, whose `reset` is not for the policy."""
    return callable(getattr(owner, "reset", None)) and not is_environment(owner)


def remembering(part: Any) -> list[Any]:
    """The objects that may remember for a part of a policy: it, or those that a function calls.

    A function's own variables are left alone, since they are how it tells its user of anything.
    """
    owner = owner_of(part)
    if type(owner) is not FunctionType or has_reset(owner):
        return [owner] if _may_remember(owner) else []
    objects = reached_by(part)
    return [each for each in objects if hasattr(type(each), "reset") or is_torch(each, "Module")]


def reached_by(part: Any) -> list[Any]:
    """The functions and objects that a part of a policy is or calls, if they could remember."""
    reached = [part]
    for thing in reached:  # the list grows
        for new in _reached_from(thing):
            if all(new is not old for old in reached):
                reached.append(new)
    return list(filter(_may_remember, reached))


def _may_remember(thing: Any) -> bool:
    package = package_of(type(thing))
    if package in sys.stdlib_module_names:
        return type(thing) in (FunctionType, SimpleNamespace)
    return not (package in _STATELESS or isinstance(thing, type) or is_environment(thing))


def parts_of_environment(env: Any, policies: set[int]) -> dict[int, Any]:
    """By id. They change with its steps, so none may be exchanged, although a policy holds it."""
    parts = []
    for layer in layers(env):
        inventory = Inventory(layer, (), policies)
        parts += inventory.holders + [store.target for store in inventory.stores]
    return {id(part): part for part in parts}


def _reached_from(thing: Any) -> list[Any]:
    if isinstance(thing, partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, MethodType):
        return [thing.__self__]
    if type(thing) is not FunctionType:
        return []
    # What it only adds to, as by `buffer.add(action)`, is a record.
    used = usage_of_function(thing).variables
    records = [value for name, value in variables_of(thing).items() if name not in used]
    return [each for each in named_by(thing) if all(each is not record for record in records)]


def entry_functions(part: Any) -> list[FunctionType]:
    """The Python functions that calling this part, or its `predict`, starts with."""
    while isinstance(part, partial):
        part = part.func
    return [*functions_in(part), *functions_in(getattr(part, "predict", None))]
