"""The interface of every critic."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Flags, Floats, Reals, as_finite, as_floats, as_reals
from marlpe._core.numerics.threads import ALL_THREADS, Threads, numpy_threads
from marlpe.critics.base.advantages import active_next, gae
from marlpe.critics.base.saving import Saved, settings_of
from marlpe.critics.base.td_errors import Found, LastUpdate, absences, squared_errors
from marlpe.critics.base.transaction import Save
from marlpe.critics.graphs.guarantees import Guarantee, why_biased
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.inputs.adapter import Adapter
from marlpe.critics.inputs.results import as_given, presence
from marlpe.critics.messaging.agreement import COSTS, TOLERANCE, average
from marlpe.critics.messaging.agreement.masks import why_unhidden
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.messages import Traffic
from marlpe.critics.network import Network, topology_of
from marlpe.critics.rules.samples import Samples


@dataclass(frozen=True, eq=False, repr=False)
class Critic(Saved):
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

    n_features: int
    _: KW_ONLY
    gamma: float = 0.99
    view: str = "shared"
    n_copies: int | None = None
    allow_bias: bool = False
    _needs: ClassVar[Guarantee] = Guarantee.MEAN
    _learns_from_float32: ClassVar[bool] = False  # or `_learn` gets all features as float64
    _runs_torch: ClassVar[bool] = False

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
        if not checks.flag("allow_bias", self.allow_bias):
            self._require_unbiased()
        if cause := why_unhidden(self._topology, self.network.agents):
            raise ValueError(cause)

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
        with self._call("update") as save:
            convert = as_reals if self._learns_from_float32 else as_floats
            samples = self._adapter.samples(
                features, rewards, next_features, terminated, truncated, ratios, convert
            )
            if not self._placement.has_all_agents:
                self._require_same_in_all_processes(samples)
            if self._adapter.is_beside_torch:
                with self._threads(samples.features.size):
                    found = self._learn(samples, save)
            else:  # an idle `with` would add a tenth to a single step
                found = self._learn(samples, save)
        self._last_update.note(samples, found)

    def agree(self, tol: float = TOLERANCE, minimize: str = "rounds") -> None:
        """Talk, without learning, until every agent holds the average to a relative `tol`.

        Where agents have crashed, the rest hold their own average, and the crashed keep what they
        have learned.

        Args:
            minimize: "rounds" or "messages". The protocol that needs the fewest is taken.
        """
        with self._call(f"agree({tol}, {minimize})") as save, self._threads():
            tol = checks.number("tol", tol, 1e-15, 0.9)
            checks.choice("minimize", minimize, COSTS)
            self._last_update.settle(self._score)
            for array in self._changed_by_agreeing():
                save(array)
            self._agree(tol, minimize)

    def value(self, features: Any) -> Floats:
        """Each agent's value, (..., N), for features (..., d), or (..., N, d) in the own view."""
        states = self._adapter.states(features)
        with self._threads(states.size):
            return self._value(states)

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
                lets neighbours work out each other's rewards, unless the network is `masked`. False
                sends no advantages, and is right only if `rewards` are already the team's, or a
                model of them.
            gae_lambda: 0 gives TD errors, and 1 gives Monte Carlo returns less the values.
            active: like `rewards`, false where an agent is absent, and its results are then 0.
                By default, an agent is absent only where a dict of rewards lacks it.

        Returns are the advantages plus the values. In the own view they stay each agent's own.
        """
        adapter = self._adapter
        given = features if rewards is None else rewards
        with self._call(f"advantages({share}, {gae_lambda})") as save:
            share = checks.flag("share", share)
            lam = checks.number("gae_lambda", gae_lambda, 0, 1)
            samples = adapter.samples(
                features, rewards, next_features, terminated, truncated, None, as_reals
            )
            if samples.ratios.size:
                raise ValueError(
                    "advantages are those of the policy that acted, but the Transitions has "
                    "ratios: pass dataclasses.replace(transitions, ratios=None)"
                )
            adapter.require_finite(samples)
            self._placement.require_same_samples(samples, self.view)
            active = presence(adapter, active, given, samples)
            if not self._is_agreed():
                for array in self._changed_by_agreeing():
                    save(array)
                self.agree()
            while True:
                was_faulty = self._topology.faulty(self._channel.next_round)
                with self._threads(samples.features.size):
                    results = self._advantages_and_returns(samples, active, share, lam)
                has_crash = (self._topology.faulty(self._channel.next_round) != was_faulty).any()
                if not (has_crash and self._renew_values(save)):
                    return as_given(adapter, results, given, features)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._last_update.settle(self._score)
        super().load_state_dict(state)

    @property
    def td_error(self) -> Floats:
        """Each agent's root mean square TD error in the last `update`, (N,), for logging.

        An error is of the agent's own reward, by the values that it held before it learned from
        that sample. An agent that had no sample has NaN. It is not saved.
        """
        with self._threads():
            return self._last_update.root_mean_squares(self._score)

    @property
    def traffic(self) -> Traffic:
        """What this critic has sent."""
        return Traffic(*self._tally.counts)

    @property
    def faulty(self) -> Flags:
        """(N,): true for each agent that lies, or has crashed by now. The rest hold the result."""
        return self._topology.faulty(self._channel.next_round)[self._placement.agents]

    def __repr__(self) -> str:
        settings = settings_of(self).items()
        listed = ", ".join(f"{name}={value!r}" for name, value in settings if np.ndim(value) == 0)
        return f"{type(self).__name__}({self.network!r}, {listed})"

    @abstractmethod
    def _learn(self, samples: Samples, save: Save) -> Found | None:
        """Learn from the samples, and return what was found of their TD errors.

        Pass each array to `save` before changing it.
        """

    @abstractmethod
    def _agree(self, tol: float, minimize: str) -> None:
        """Bring the agents to their average, by changing `_arrays` in place."""

    @abstractmethod
    def _value(self, features: Reals) -> Floats:
        """`value`, for features that have been checked."""

    def _both_values(self, samples: Samples) -> tuple[Floats, Floats]:
        """Those of the states and of the next states, each (T, B, N)."""
        shape = -1, *self._adapter.state_shape
        values = self._value(samples.features.reshape(shape))
        next_values = self._value(samples.next_features.reshape(shape))
        return values.reshape(samples.rewards.shape), next_values.reshape(samples.rewards.shape)

    def _score(self, samples: Samples) -> Floats:
        """Each agent's sum of squared TD errors, by the values that it holds now."""
        return self._squared_errors(samples, *self._both_values(samples))

    def _squared_errors(self, samples: Samples, values: Floats, next_values: Floats) -> Floats:
        if self._has_absences() and len(samples.terminated):
            values = np.where(absences(samples), 0.0, values)  # and so is the error
        gamma = float(self.gamma)
        return squared_errors(samples.rewards, values, next_values, samples.terminated, gamma)

    def _has_absences(self) -> bool:
        """Whether `td_error` leaves out the samples from which an agent is absent."""
        return self.view == "own"

    def _threads(self, n_numbers: int = 0) -> Threads:
        """The `with` block around work on so many numbers, with up to d products for each.

        Without a count, the work is taken to be short.
        """
        if not self._adapter.is_beside_torch:
            return ALL_THREADS
        return numpy_threads(n_numbers * int(self.n_features))

    def _changed_by_agreeing(self) -> list[Floats]:
        return list(self._arrays().values())

    def _is_agreed(self) -> bool:
        """False if the critic cannot give values until the next `agree`."""
        return True

    def _renew_values(self, save: Save) -> bool:
        """After a crash, take the values of the agents that are left. False if that takes time."""
        return False

    def _centred(self, rewards: Floats) -> Floats:
        """The rewards whose sums the values predict."""
        return rewards

    def _identity(self) -> dict[str, Any]:
        return {"critic": type(self).__name__, "gamma": float(self.gamma), "view": str(self.view)}

    def _advantages_and_returns(
        self, samples: Samples, active: Flags | None, share: bool, lam: float
    ) -> tuple[Floats, Floats]:
        """Both (T, B, N). `active` says who is there at each step, unless all are."""
        shape = samples.rewards.shape
        values, next_values = self._both_values(samples)
        rewards = self._centred(samples.rewards if active is None else samples.rewards * active)
        # In the shared view an absent agent still holds a part of the team's value, and so counts.
        if active is not None and self.view == "own":
            values = values * active
            next_values = next_values * active_next(active, samples.truncated)

        flags = samples.terminated, samples.truncated
        own = advantages = gae(rewards, values, next_values, *flags, float(self.gamma), lam)
        if share and own.size:
            by_agent = own.reshape(-1, shape[2]).T
            advantages = average(self._channel, by_agent, TOLERANCE).T.reshape(shape)
        returns = values + (own if self.view == "own" else advantages)
        if active is None:
            return advantages, returns
        return advantages * active, returns * active

    def _require_unbiased(self) -> None:
        if cause := why_biased(self._topology, self.network.agents, self._needs):
            raise ValueError(f"{cause}, or build the critic with allow_bias=True to study this")

    def _require_no_masks(self) -> None:
        """For a learner that also talks outside of averaging, where there are no masks."""
        if self._topology.conditions.masked:
            raise ValueError(
                f"masks hide values only in exact averages, but this {type(self).__name__} also "
                "shows its weights to its neighbours as it learns: use ConsensusLSTD, or LocalTD "
                "or NeuralTD with local_steps=None, or leave out masked()"
            )

    def _require_same_in_all_processes(self, samples: Samples) -> None:
        # Name a NaN before it is found as a difference. Rewards are not compared.
        self._adapter.require_finite(samples._replace(rewards=samples.rewards[:0]))
        self._placement.require_same_samples(samples, self.view)

    def _own_copy(self, setting: str) -> Floats:
        """A setting as an array. The critic keeps a copy, out of reach of the caller's changes."""
        array = as_finite(setting, getattr(self, setting)).copy()
        object.__setattr__(self, setting, array if array.ndim else array.item())
        return array

    @cached_property
    def _channel(self) -> Channel:
        channel = super()._channel
        channel.allows_bias = self.allow_bias
        return channel

    @cached_property
    def _adapter(self) -> Adapter:
        n_copies = None if self.n_copies is None else int(self.n_copies)
        agents, holder = self.network.local_agents, self._placement.name
        adapter = Adapter(agents, int(self.n_features), self.view, n_copies, holder)
        adapter.is_beside_torch = self._runs_torch
        return adapter

    @cached_property
    def _last_update(self) -> LastUpdate:
        return LastUpdate(self._n_rows, self._has_absences())

    @property
    def _n_rows(self) -> int:
        """The number of agents in this process."""
        return len(self._adapter.agents)

    @property
    def _topology(self) -> Topology:
        return topology_of(self.network)
