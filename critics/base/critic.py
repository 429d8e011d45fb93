"""The interface of every critic."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from marlpe._core import checks, storage
from marlpe._core.arrays import Floats, Reals, as_finite, as_floats, as_reals
from marlpe.critics.base.advantages import as_given, estimate, presence
from marlpe.critics.base.saving import checked_arrays
from marlpe.critics.graphs.guarantees import Needs, unfitness
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.inputs.adapter import Adapter
from marlpe.critics.messaging.channel import Channel, Traffic
from marlpe.critics.messaging.lockstep import in_common, on_all_ranks
from marlpe.critics.network import Network
from marlpe.critics.rules.samples import Samples

MOST_NUMBERS = 2**29  # in one of a critic's arrays: 4 GiB


@dataclass(frozen=True, eq=False, repr=False)
class Critic(ABC):
    """N agents that each learn the team's value function from their own rewards.

    Only `update`, `agree` and `advantages` communicate. A call that raises leaves the critic as
    it was. Settings are fixed once a critic is built.

    Attributes:
        network: who hears whom.
        n_features: d, the length of a feature vector.
        gamma: the discount. It may be 1 where episodes end.
        view: "shared" if all agents see the same features, "own" if each has its own.
        n_copies: B, if every time step brings one sample from each of B parallel environments.
        allow_bias: admit a network on which the agents would not learn the team's value.
    """

    network: Network
    n_features: int
    _: KW_ONLY
    gamma: float = 0.99
    view: str = "shared"
    n_copies: int | None = None
    allow_bias: bool = False
    _needs: ClassVar[Needs] = Needs.BALANCE
    _can_spread: ClassVar[bool] = False  # over MPI ranks

    def __post_init__(self) -> None:
        if not isinstance(self.network, Network):
            raise ValueError(
                "network must be a Network, such as Network(graph) or Network.ring(agents), "
                f"got {self.network!r:.80}"
            )
        checks.integer("n_features", self.n_features)
        checks.number("gamma", self.gamma, 0, 1)
        checks.choice("view", self.view, checks.VIEWS)
        if self.n_copies is not None:
            checks.integer("n_copies", self.n_copies)
        if self._is_spread and not self._can_spread:
            raise ValueError(f"{type(self).__name__} runs in one process: leave out comm")
        is_strict = not checks.flag("allow_bias", self.allow_bias)
        if is_strict and (bias := unfitness(self._topology, self.network.agents, self._needs)):
            raise ValueError(f"{bias}, or build the critic with allow_bias=True to study this")

    def update(
        self,
        features: Any,
        rewards: Any = None,
        next_features: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        ratios: Any = None,
    ) -> None:
        """Learn from one time step, from a block of T, or from one `Transitions`.

        Args:
            features: the leading axes of `rewards`, then (d,), or (N, d) in the own view.
            rewards: (N,) or (T, N). With `n_copies`, (B, N) or (T, B, N).
            next_features: like `features`.
            terminated: the leading axes, then (N,) in the own view. Stops the bootstrap and trace.
            truncated: like `terminated`. Stops the trace only.
            ratios: the leading axes of `rewards`. To evaluate another policy than the one that
                acted: its chance of the joint action, over the acting policy's.

        Lists, tensors and dicts by agent label serve as well as arrays.
        """
        adapt = self._adapter.samples
        if not self._is_spread:
            return self._learn(
                adapt(features, rewards, next_features, terminated, truncated, ratios)
            )
        with on_all_ranks(self, "update"):
            samples = adapt(features, rewards, next_features, terminated, truncated, ratios)
            # Name a NaN before ranks find it as a difference. They do not compare rewards.
            self._adapter.require_finite(samples._replace(rewards=samples.rewards[:0]))
            return self._learn(in_common(self, samples))

    def agree(self, tol: float = 1e-8) -> None:
        """Talk, without learning, until every agent holds the average to a relative `tol`."""
        with on_all_ranks(self, f"agree({tol})"):
            self._agree(checks.number("tol", tol, 1e-15, 0.9))

    def value(self, features: Any) -> Floats:
        """Each agent's value, (..., N), for features (..., d), or (..., N, d) in the own view."""
        return self._value(self._adapter.states(features))

    def advantages(
        self,
        features: Any,
        rewards: Any = None,
        next_features: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        *,
        share: bool,
        gae_lambda: float = 0.95,
        active: Any = None,
    ) -> tuple[Any, Any]:
        """Generalized advantage estimates, and the returns that the values aim at. Learns nothing.

        The samples are as for `update`. Both results have the shape and form of `rewards`, and are
        tensors on its device if it or `features` is one. `ConsensusLSTD` first calls `agree`.

        Args:
            share: True averages the agents' advantages over the network into the team's, which
                lets neighbours work out each other's rewards. False sends no advantages, and is
                right only if `rewards` are already the team's, or a model of them.
            gae_lambda: 0 gives TD errors, and 1 gives Monte Carlo returns less the values.
            active: like `rewards`, false where an agent is absent, and its results are then 0.
                By default, an agent is absent only where a dict of rewards lacks it.

        Returns are the advantages plus the values. In the own view they stay each agent's own.
        """
        adapter, given = self._adapter, features if rewards is None else rewards
        with on_all_ranks(self, f"advantages({share}, {gae_lambda})"):
            share, lam = checks.flag("share", share), checks.number("gae_lambda", gae_lambda, 0, 1)
            arguments = features, rewards, next_features, terminated, truncated, None
            # Ranks compare their features' bytes, and so need them in one dtype.
            samples = adapter.samples(*arguments, as_floats if self._is_spread else as_reals)
            if samples.ratios.size:
                raise ValueError(
                    "advantages are those of the policy that acted, but the Transitions has "
                    "ratios: pass dataclasses.replace(transitions, ratios=None)"
                )
            adapter.require_finite(samples)
            active = presence(adapter, active, given, in_common(self, samples))
            is_agreed = self._is_agreed()
            with self._undone_on_error(None if is_agreed else self.state_dict()):
                if not is_agreed:
                    self.agree()
                results = estimate(self, samples, active, share, lam)
                return as_given(adapter, results, given, features)

    @property
    def traffic(self) -> Traffic:
        """What this critic has sent."""
        return Traffic(*self._channel.sent)

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that has been learned and counted, as arrays and plain values."""
        arrays = {name: np.array(array, order="C") for name, array in self._arrays().items()}
        return (
            self._identity()
            | arrays
            | {"traffic": np.array(self._channel.sent), "agents": list(self._labels)}
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state_dict` of a critic of this kind. Its step size may differ."""
        arrays = self._arrays() | {"traffic": np.array(self._channel.sent)}
        loaded = checked_arrays(state, self._identity(), self._labels, arrays)
        for name, array in arrays.items():
            array[...] = loaded[name]
        self._channel.sent = arrays["traffic"].tolist()

    def save(self, path: storage.FilePath) -> None:
        """Write the critic and its network to one file, which `marlpe.critics.load` reads.

        Under MPI all ranks call it, and the first writes every agent.
        """
        from marlpe.critics.checkpoint import to_tree  # it needs every critic, so it comes last

        with on_all_ranks(self, "save"):
            tree = to_tree(self)
            if self._channel.placement.is_first:
                storage.write(path, "critic", tree)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is derived, such as the address of compiled code in this process."""
        own = {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
        return own | {"traffic": list(self._channel.sent)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """With arrays of its own, since kernels write to them: joblib's may be read-only."""
        vars(self).update({name: value for name, value in state.items() if name != "traffic"})
        if "_state" in state:
            vars(self)["_state"] = deepcopy(state["_state"])
        self._channel.sent = list(state["traffic"])

    def __repr__(self) -> str:
        shown = {k: v for k, v in settings_of(self).items() if np.ndim(v) == 0}
        listed = ", ".join(f"{name}={value!r}" for name, value in shown.items())
        return f"{type(self).__name__}({self.network!r}, {listed})"

    @abstractmethod
    def _learn(self, samples: Samples) -> None: ...

    @abstractmethod
    def _agree(self, tol: float) -> None: ...

    @abstractmethod
    def _value(self, features: Reals) -> Floats: ...

    @abstractmethod
    def _arrays(self) -> dict[str, Floats]:
        """Views of all that the critic has learned, by the names that files use."""

    def _is_agreed(self) -> bool:
        """False if the critic cannot give values until the next `agree`."""
        return True

    def _agent_axes(self) -> dict[str, int]:
        """The arrays of which an MPI rank has only a part, with the axis that is split."""
        return {}

    @contextmanager
    def _undone_on_error(self, state: Mapping[str, Any] | None = None) -> Iterator[None]:
        """If the block raises, take back the traffic that it counted, and return to `state`."""
        before = list(self._channel.sent)
        try:
            yield
        except BaseException:
            self._channel.count(*np.subtract(before, self._channel.sent).tolist())
            if state is not None:
                self.load_state_dict(state)
            raise

    def _identity(self) -> dict[str, Any]:
        """The settings without which the arrays would mean something else."""
        return {"critic": type(self).__name__, "gamma": float(self.gamma), "view": self.view}

    def _own_copy(self, setting: str) -> Floats:
        """A setting as an array. The critic keeps a copy, out of reach of the caller's changes."""
        array = as_finite(setting, getattr(self, setting)).copy()
        object.__setattr__(self, setting, array if array.ndim else array.item())
        return array

    def _zeros(self, *shape: int) -> Floats:
        if np.prod(shape, dtype=float) > MOST_NUMBERS:
            raise ValueError(
                f"{type(self).__name__} would hold an array of shape {shape}, and the limit is "
                f"{MOST_NUMBERS:,} numbers: use fewer features"
            )
        return np.zeros(shape)

    @cached_property
    def _labels(self) -> list[Any]:
        return [storage.storable_label(agent) for agent in self.network.local_agents]

    @cached_property
    def _adapter(self) -> Adapter:
        copies = None if self.n_copies is None else int(self.n_copies)
        holder = "this rank" if self._is_spread else "the network"
        return Adapter(self.network.local_agents, int(self.n_features), self.view, copies, holder)

    @property
    def _n_rows(self) -> int:
        """The number of agents in this process."""
        return len(self._adapter.agents)

    @cached_property
    def _is_spread(self) -> bool:
        return self.network._placement.comm is not None

    @cached_property
    def _topology(self) -> Topology:
        return self.network._topology

    @cached_property
    def _channel(self) -> Channel:
        return Channel(self._topology, self.network._placement, self.network._sent)


def settings_of(critic: Critic) -> dict[str, Any]:
    """The arguments that would build this critic again, but for the network."""
    return {field.name: getattr(critic, field.name) for field in fields(critic)[1:] if field.init}
