"""Generalized advantage estimates, from any critic's values.

    delta_t = r_t + gamma V(next state) - V(state)      with no V(next state) after termination
    A_t     = delta_t + gamma lambda A_(t+1)            with no A_(t+1) after either flag

A is linear in rewards and values, so the mean of the agents' advantages is the team's.
"""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from marlpe._core.arrays import Flags, Floats, as_flags
from marlpe._core.compiling import kernel
from marlpe._core.labels import columns
from marlpe._core.transitions import Transitions
from marlpe.critics.inputs.adapter import Adapter
from marlpe.critics.inputs.dicts import is_list_of_dicts
from marlpe.critics.rules.samples import Samples

if TYPE_CHECKING:
    from marlpe.critics.base.critic import Critic

_TOL = 1e-8


def estimate(
    critic: "Critic", samples: Samples, active: Flags | None, share: bool, lam: float
) -> tuple[Floats, Floats]:
    """Advantages and returns, (T, B, N), from a critic that can answer."""
    rewards, is_own = samples.rewards, critic.view == "own"
    values, next_values = (
        critic._value(features.reshape(-1, *critic._adapter.state_shape)).reshape(rewards.shape)
        for features in (samples.features, samples.next_features)
    )
    if active is not None:
        rewards = rewards * active
    if getattr(critic, "average_reward", False):
        rewards = rewards - critic.reward_rate  # type: ignore[attr-defined]
    if is_own and active is not None:
        # In the shared view an absent agent still holds a part of the team's value, and so counts.
        values = values * active
        next_values = next_values * _active_next(active, samples.truncated)
    flags = samples.terminated, samples.truncated
    own = team = gae(rewards, values, next_values, *flags, float(critic.gamma), lam)
    if share and own.size:
        team = critic._channel.average(own.reshape(-1, own.shape[2]).T, _TOL).T.reshape(own.shape)
    returns = values + (own if is_own else team)
    return (team, returns) if active is None else (team * active, returns * active)


@kernel
def gae(
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    terminated: Flags,
    truncated: Flags,
    gamma: float,
    lam: float,
) -> Floats:
    """Each agent's advantages, (T, B, N), with flags as `Samples` has them."""
    advantages, later = np.empty(rewards.shape), np.zeros(rewards.shape[1:])
    for t in range(len(rewards) - 1, -1, -1):
        for b in range(rewards.shape[1]):
            for i in range(rewards.shape[2]):
                v = i if terminated.shape[2] > 1 else 0
                discount = 0.0 if len(terminated) and terminated[t, b, v] else gamma
                decay = 0.0 if len(truncated) and truncated[t, b, v] else discount * lam
                delta = rewards[t, b, i] + discount * next_values[t, b, i] - values[t, b, i]
                advantages[t, b, i] = later[b, i] = delta + decay * later[b, i]
    return advantages


def presence(adapter: Adapter, active: Any, given: Any, samples: Samples) -> Flags | None:
    """Who is there at each step, (T, B, N). `given` is the caller's rewards or `Transitions`."""
    rewards = given.rewards if isinstance(given, Transitions) else given
    if active is None:
        steps = [rewards] if isinstance(rewards, Mapping) else rewards
        if not is_list_of_dicts(steps):
            return None
        listed = np.array([[agent in step for agent in adapter.agents] for step in steps])
        return np.broadcast_to(listed[:, None], samples.rewards.shape)
    flags = as_flags("active", adapter.roster.stacked("active", active, False))
    if flags.shape != (shape := _shape_of(adapter, rewards)):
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

        dtype = torch.promote_types(tensors[0].dtype, torch.float32)
        arrays = [torch.from_numpy(a).to(tensors[0].device, dtype) for a in arrays]
    return tuple(_by_label(array, rewards, adapter.agents) for array in arrays)


def _active_next(active: Flags, truncated: Flags) -> Flags:
    """Who is there after each step. Where the recording stops, it is those who were before."""
    following = np.concatenate([active[1:], active[-1:]])
    return np.where(truncated, active, following) if len(truncated) else following


def _shape_of(adapter: Adapter, rewards: Any) -> tuple[int, ...]:
    if hasattr(rewards, "shape"):
        return tuple(rewards.shape)
    return adapter.roster.stacked("rewards", rewards, 0.0).shape


def _first_entry(value: Any) -> Any:
    while isinstance(value, Mapping | list | tuple) and value:
        value = next(iter(value.values() if isinstance(value, Mapping) else value))
    return value


def _by_label(array: Any, rewards: Any, agents: tuple[Hashable, ...]) -> Any:
    if is_list_of_dicts(rewards):
        return [_by_label(row, step, agents) for row, step in zip(array, rewards, strict=True)]
    if isinstance(rewards, Mapping):
        return {agent: array[..., i][()] for i, agent in enumerate(agents) if agent in rewards}
    return array
