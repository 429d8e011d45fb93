"""For errors: what a policy gave in place of an action, and what its user can do about that."""

import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any

from gymnasium import spaces

from marlpe._core.arrays import as_array
from marlpe.wrappers.policies.deviations import choice_sizes
from marlpe.wrappers.policies.held.search import is_torch, package_of

_WRAP = "wrap the network in marlpe.TorchPolicy(module), with sample=True to draw its actions"
# By a part of an error's message.
_REMEDIES = {
    "does not require grad": (
        "Policies run without gradients: use torch.enable_grad() where you need them"
    ),
    "must be Tensor, not": f"For tensors, {_WRAP}",
    "object has no attribute 'items'": (
        "A function gets one agent's observation: for a dict of all, wrap it in marlpe.JointPolicy"
    ),
    "required positional argument": (
        "Besides the observation, a function may name action_mask, info, agent and state"
    ),
}


def is_distribution(thing: Any) -> bool:
    """Whether it is one of torch."""
    return is_torch(thing, "Distribution")


def described(thing: Any) -> str:
    """Its kind and shape, as in "a float32 Tensor of shape (3, 5)"."""
    if thing is None:
        return "None"
    kind = type(thing).__name__.replace("ndarray", "array")
    if is_distribution(thing):
        kind += f" distribution of shape {tuple(thing.batch_shape + thing.event_shape)}"
    elif isinstance(thing, Mapping):
        kind += f" with the keys {list(thing.keys())!r:.100}"
    elif isinstance(thing, tuple | list):
        kind += f" of {len(thing)}"
    elif hasattr(thing, "shape") and hasattr(thing, "dtype"):
        kind = f"{str(thing.dtype).removeprefix('torch.')} {kind} of shape {tuple(thing.shape)}"
    return f"an {kind}" if kind[0].lower() in "aeio" else f"a {kind}"


def advice_on_error(error: Exception, part: Any) -> str:
    """A further sentence for an error that this function or object raised, or an empty string."""
    remedy = next((_REMEDIES[sign] for sign in _REMEDIES if sign in str(error)), None)
    if remedy is None and is_torch(part, "Module"):
        remedy = f"A bare module gets one observation as it is: for tensors, {_WRAP}"
    return f". {remedy}" if remedy else ""


def advice_on_action(action: Any, space: spaces.Space[Any], agents: Collection[Hashable]) -> str:
    """Further sentences for an action that is not in its space, or an empty string."""
    remedy = _for_container(action, space, agents) or _for_numbers(action, space)
    return f". That is {described(action)}: {remedy}" if remedy else ""


def _for_container(action: Any, space: spaces.Space[Any], agents: Collection[Hashable]) -> str:
    if action is None:
        return "have the policy return its action"
    if is_distribution(action):
        return _WRAP
    if package_of(type(action)) == "tensordict":
        return "pass the TorchRL actor itself, with no function around it"
    if isinstance(action, Mapping) and any(agent in action for agent in agents):
        return "for a dict by agent, wrap the function in marlpe.JointPolicy"
    if isinstance(action, Mapping) and not isinstance(space, spaces.Dict):
        return "return only the action's entry, as in lambda seen: policy(seen)['action']"
    if isinstance(action, tuple) and not isinstance(space, spaces.Tuple):
        return (
            "return only the action, as in lambda seen: policy(seen)[0]. To return "
            "(action, state), give the function a parameter state, with no default or None"
        )
    return ""


def _for_numbers(action: Any, space: spaces.Space[Any]) -> str:
    if space.shape is None:
        return ""
    try:
        numbers = as_array("action", action)
    except ValueError:
        return "expected numbers, in rows of one length"
    size = math.prod(space.shape)
    if numbers.size == size:
        is_clippable = isinstance(space, spaces.Box) and (numbers == numbers).all()
        return "clip it, as marlpe.TorchPolicy(module, clip=True) does" if is_clippable else ""
    if numbers.size == sum(choice_sizes(space)) and numbers.dtype.kind == "f":
        return f"for logits or values, take their argmax, or {_WRAP}"
    return (
        f"expected shape {space.shape}. For the actions of several agents at once, wrap the "
        "function in marlpe.BatchPolicy, which must return one action for each observation"
    )
