"""The half of a critic that is saved, restored and rolled back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, astuple, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from marlpe._core import storage
from marlpe._core.arrays import Floats, Integers, as_array
from marlpe._core.labels import columns
from marlpe.critics.base.state_arrays import StateArray
from marlpe.critics.base.transaction import Transaction
from marlpe.critics.messaging.channel import ESTIMATES, HELD, Channel
from marlpe.critics.messaging.messages import MessageForm, Tally, Traffic
from marlpe.critics.messaging.opening import open_channel
from marlpe.critics.messaging.placement import Placement
from marlpe.critics.network import Network, network_to_tree, placement_of, tally_of, topology_of
from marlpe.critics.rules import schedules

_UNSTATED = {"average_reward": False, "forget": 1.0}  # what lacking a setting means, if not None


@dataclass(frozen=True, eq=False, repr=False)
class Saved(ABC):
    """Fixed settings, the arrays that have been learned, and a channel with its traffic.

    A subclass keeps all that changes in `_state`, and all that is derived in cached properties.
    """

    network: Network
    _state: dict[str, Any] = field(init=False, default_factory=dict)
    _held: dict[str, Floats] = field(init=False, default_factory=dict)  # by the channel's stages

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that has been learned and counted, as arrays and plain values.

        `torch.save` writes the arrays as tensors, so that a plain `torch.load` reads them back.
        """
        arrays = {
            name: np.array(array, order="C").view(StateArray)
            for name, array in self._all_arrays().items()
        }
        return self._identity() | arrays | {"agents": list(self._labels)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state_dict` of a critic of this kind. Its step size may differ."""
        arrays = self._all_arrays()
        _require_alike(state, self._identity(), self._labels)
        if np.shape(state.get("traffic", ())) == (3,):  # from before bits were counted
            state = {**state, "traffic": astuple(Traffic(*state["traffic"]))}
        loaded = {name: _checked_array(state, name, array.shape) for name, array in arrays.items()}
        # Estimates only save bits, and nothing is lost with them.
        if any(name in state and name not in arrays for name in HELD if name != ESTIMATES):
            raise ValueError(
                "state has messages on their way: load it on the same lossy or late network"
            )
        for name, array in arrays.items():
            array[...] = loaded[name]
        self._tally.counts = tuple(arrays["traffic"].tolist())

    def save(self, path: storage.FilePath) -> None:
        """Write the critic and its network to one file, which `marlpe.critics.load` reads.

        Where agents are in several processes, all call it, and the first writes every agent.
        """
        with self._call("save"):
            tree = to_tree(self)
            if self._placement.is_first:
                storage.write(path, "critic", tree)

    def __getstate__(self) -> tuple[Any, ...]:
        """Without what is derived, such as the address of compiled code in this process."""
        own = {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
        return own, self._tally.counts

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """With arrays of its own, since kernels write to them: joblib's may be read-only."""
        own, traffic = state
        vars(self).update(own, _state=deepcopy(own["_state"]), _held=deepcopy(own["_held"]))
        self._tally.counts = traffic

    @abstractmethod
    def _arrays(self) -> dict[str, Floats]:
        """Views of all that the critic has learned, by the names that files use."""

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """The settings without which the arrays would mean something else."""

    def _message_form(self) -> MessageForm:
        """What the agents send while they learn. By default nothing."""
        return MessageForm("mix", 0)

    def _agent_axes(self) -> dict[str, int]:
        """The arrays that have an axis over the agents in this process, with that axis."""
        return {}

    def _common_facts(self) -> dict[str, Any]:
        """What must be the same in all processes that hold agents."""
        return {"critics": type(self).__name__, "settings": settings_of(self)}

    def _settings_for_all_agents(self) -> dict[str, Any]:
        """The settings that would build this critic in a single process."""
        return settings_of(self)

    def _call(self, name: str) -> Transaction:
        """The `with` block for a call that takes effect whole, in every process, or not at all."""
        if not self._placement.has_all_agents:
            self._placement.begin_call(calls=name, **self._common_facts())
        return Transaction(self._channel)

    def _all_arrays(self) -> dict[str, Any]:
        traffic = np.array(self._tally.counts)
        return self._arrays() | self._channel.held | {"traffic": traffic}

    @cached_property
    def _labels(self) -> list[Any]:
        return [storage.storable_label(agent) for agent in self.network.local_agents]

    @cached_property
    def _placement(self) -> Placement:
        return placement_of(self.network)

    @cached_property
    def _tally(self) -> Tally:
        return Tally(parent=tally_of(self.network))

    @cached_property
    def _channel(self) -> Channel:
        topology = topology_of(self.network)
        channel = open_channel(topology, self._placement, self._tally, self._message_form())
        for name, array in self._held.items():  # a copy of a critic comes with those arrays
            channel.held[name][...] = array
        self._held.update(channel.held)
        return channel


def settings_of(critic: Saved) -> dict[str, Any]:
    """The arguments that would build this critic again, but for the network."""
    names = (each.name for each in fields(critic) if each.init and each.name != "network")
    return {name: getattr(critic, name) for name in names}


def is_ours(kind: type) -> bool:
    """Whether a class is marlpe's. A user's may have the name of one of ours."""
    return kind.__module__.startswith("marlpe.")


def to_tree(critic: Saved) -> dict[str, Any]:
    """All that makes up a critic, with the agents of every process, as plain values and arrays."""
    placement = critic._placement
    state = critic.state_dict()
    axes = critic._agent_axes()
    for name, value in state.items():
        if name in axes:
            state[name] = placement.gather(value, axes[name])
        elif name in critic._channel.held:
            state[name] = _whole(placement.share((critic._channel.held_places[name], value)))
        elif isinstance(value, np.ndarray) and value.ndim == 0:
            state[name] = max(placement.share(value))  # each has seen other ends and features
    state["agents"] = [label for labels in placement.share(state["agents"]) for label in labels]
    settings = critic._settings_for_all_agents()
    return {
        "is_ours": is_ours(type(critic)),
        "network": network_to_tree(critic.network),
        "settings": {name: _setting_to_tree(value) for name, value in settings.items()},
        "state": state,
    }


def resume(critic: Saved, state: dict[str, Any]) -> None:
    """Give a new critic, on a new network, its part of the state in a tree."""
    placement = critic._placement
    own = state | {"agents": critic._labels}
    if not placement.has_all_agents:
        for name, axis in critic._agent_axes().items():
            own[name] = state[name][(slice(None),) * axis + (placement.agents,)]
        for name, places in critic._channel.held_places.items():
            own[name] = state[name][:, places]
    critic.load_state_dict(own)
    tally_of(critic.network).add(*critic._tally.counts)


def setting_from_tree(name: str, value: Any, callables: dict[str, Any]) -> Any:
    """A setting as `to_tree` stored it. A user's functions come from `callables`."""
    match value:
        case {"function": None}:
            if name not in callables:
                raise ValueError(f"{name} was a function of yours: pass it again, as {name}=...")
            return callables[name]
        case {"function": schedule, "arguments": arguments}:
            return schedules.BUILT_IN[schedule](**arguments)
    return value


def _whole(parts: list[tuple[Integers, Floats]]) -> Floats:
    """What the stages of all processes hold, from the places and the array of each."""
    places, arrays = zip(*parts, strict=True)
    _, firsts = np.unique(np.concatenate(places), return_index=True)  # both ends hold a link
    return np.concatenate(arrays, axis=1)[:, firsts]


def _setting_to_tree(value: Any) -> Any:
    for name, schedule in schedules.BUILT_IN.items():
        if type(value) is schedule:
            return {"function": name, "arguments": asdict(value)}
    return {"function": None} if callable(value) else value


def _require_alike(state: Any, identity: dict[str, Any], labels: list[Any]) -> None:
    if not isinstance(state, Mapping):
        raise ValueError(f"state must come from state_dict(), got {state!r:.80}")
    for name, mine in identity.items():
        theirs = state.get(name, _UNSTATED.get(name))
        if theirs != mine:
            raise ValueError(f"state has {name} {theirs!r}, but this critic has {mine!r}")
    agents = list(state.get("agents", ()))
    if len(agents) == len(labels) and columns(labels, agents) != list(range(len(labels))):
        raise ValueError(
            f"state has its agents in the order {agents!r:.200}, but this critic's network has "
            f"{labels!r:.200}: build the network in that order"
        )


def _checked_array(state: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Any:
    if name not in state:
        raise ValueError(f"state lacks {name!r}: expected all that state_dict() gives")
    array = as_array(f"state[{name!r}]", state[name])
    if array.shape != shape:
        raise ValueError(f"state[{name!r}] has shape {array.shape}: expected {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"state[{name!r}] holds a NaN or an infinity: expected numbers")
    return array
