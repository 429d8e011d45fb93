"""The agents that `advantages` answers for, and its results in the form of the caller's input."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from marlpe._core.arrays import Flags, Floats, as_flags
from marlpe._core.labels import columns
from marlpe._core.transitions import Transitions
from marlpe.critics.inputs.adapter import Adapter
from marlpe.critics.inputs.dicts import is_list_of_dicts
from marlpe.critics.rules.samples import Samples


def presence(adapter: Adapter, active: Any, given: Any, samples: Samples) -> Flags | None:
    """Who is there at each step, (T, B, N). `given` is the caller's rewards or `Transitions`."""
    rewards = given.rewards if isinstance(given, Transitions) else given
    if active is None:
        steps = [rewards] if isinstance(rewards, Mapping) else rewards
        if not is_list_of_dicts(steps):
            return None
        listed = np.array([[agent in step for agent in adapter.agents] for step in steps])
        return np.broadcast_to(listed[:, None], samples.rewards.shape)
    flags = as_flags("active", adapter.dicts.stacked("active", active, False))
    shape = _shape_of(adapter, rewards)
    if flags.shape != shape:
        raise ValueError(f"active has shape {flags.shape}: expected that of rewards, {shape}")
    if isinstance(given, Transitions) and given.agents is not None:
        flags = flags[..., columns(adapter.agents, tuple(given.agents))]
    return flags.reshape(samples.rewards.shape)


def as_given(adapter: Adapter, results: tuple[Floats, ...], given: Any, features: Any) -> Any:
    """Results, (T, B, N), in the form of the caller's rewards or `Transitions`."""
    rewards = given
    if isinstance(given, Transitions):
        rewards, features = given.rewards, given.features
        if given.agents is not None:
            order = np.argsort(columns(adapter.agents, tuple(given.agents)))
            results = tuple(result[..., order] for result in results)
    shape = _shape_of(adapter, rewards)
    arrays: list[Any] = [np.ascontiguousarray(result.reshape(shape)) for result in results]
    tensors = [each for each in map(_first_entry, (rewards, features)) if hasattr(each, "detach")]
    if tensors:
        import torch  # the caller already has

        like = tensors[0]
        dtype = torch.promote_types(like.dtype, torch.float32)
        arrays = [torch.from_numpy(array).to(like.device, dtype) for array in arrays]
    return tuple(_by_label(array, rewards, adapter.agents) for array in arrays)


def _shape_of(adapter: Adapter, rewards: Any) -> tuple[int, ...]:
    if hasattr(rewards, "shape"):
        return tuple(rewards.shape)
    return adapter.dicts.stacked("rewards", rewards, 0.0).shape


def _first_entry(value: Any) -> Any:
    while isinstance(value, Mapping | list | tuple) and value:
        value = next(iter(value.values() if isinstance(value, Mapping) else value))
    return value


def _by_label(array: Any, rewards: Any, agents: tuple[Hashable, ...]) -> Any:
    """The array as dicts by agent, if the rewards came so."""
    if is_list_of_dicts(rewards):
        return [_by_label(row, step, agents) for row, step in zip(array, rewards, strict=True)]
    if isinstance(rewards, Mapping):
        return {agent: array[..., i][()] for i, agent in enumerate(agents) if agent in rewards}
    return array
