"""A critic's calls under MPI, which all ranks must make alike."""

import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.schedules import BUILT_IN

if TYPE_CHECKING:
    from marlpe.critics.base.critic import Critic


@contextmanager
def on_all_ranks(critic: "Critic", call: str) -> Iterator[None]:
    """A block that takes effect on every rank or on none."""
    if not critic._is_spread:
        yield
        return
    from marlpe.critics.base.critic import settings_of

    state, home = critic.state_dict(), critic._channel.placement
    with critic._undone_on_error(state), home.together():
        settings = {name: _comparable(value) for name, value in settings_of(critic).items()}
        del settings["initial_weights"]  # each rank has its own rows
        counts = [*critic._channel.sent, float(state.get("steps", state.get("samples", 0)))]
        home.require_same(calls=call, critics=state["critic"], settings=settings, histories=counts)
        yield


def in_common(critic: "Critic", samples: Samples) -> Samples:
    """The samples, if all ranks have the same where they must."""
    if critic._is_spread:
        shared = samples._asdict() if critic.view == "shared" else {}
        shared |= {"ratios": np.ascontiguousarray(samples.ratios[..., 0])}
        sums = {k: zlib.crc32(v) if v.any() else 0 for k, v in shared.items() if k != "rewards"}
        critic._channel.placement.require_same(numbers_of_steps=len(samples.rewards), **sums)
    return samples


def gathered(critic: "Critic", settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the state, with every rank's agents."""
    state, home = critic.state_dict(), critic._channel.placement
    if not critic._is_spread:
        return settings, state
    for name, value in state.items():
        if name in critic._agent_axes():
            state[name] = home.gather(value, critic._agent_axes()[name])
        elif isinstance(value, np.ndarray) and value.ndim == 0:
            state[name] = max(home.share(value))  # ranks have seen other ends, and other features
    state["agents"] = [label for part in home.share(state["agents"]) for label in part]
    rows = home.share(critic._starting_weights())  # type: ignore[attr-defined]
    return settings | {"initial_weights": np.vstack(rows)}, state


def scattered(critic: "Critic", whole: dict[str, Any]) -> dict[str, Any]:
    """This rank's part of a state that has every agent."""
    state, home = whole | {"agents": critic._labels}, critic._channel.placement
    for name, axis in critic._agent_axes().items():
        if name in state and critic._is_spread:
            part = home.links if name == "pending" else home.agents
            state[name] = np.asarray(state[name])[(slice(None),) * axis + (part,)]
    return state


def _comparable(setting: Any) -> Any:
    """What stands for a setting between ranks. A user's functions cannot be compared."""
    if isinstance(setting, np.ndarray):
        return zlib.crc32(pickle.dumps(setting.tolist()))
    if isinstance(setting, tuple(BUILT_IN.values())) or np.isscalar(setting):
        return setting
    return None
