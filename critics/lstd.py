"""Least-squares TD with a single agreement."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marlpe._core.arrays import Flags, Floats
from marlpe._core.compiling import kernel
from marlpe._core.linear import least_norm_solve
from marlpe.critics.direction import observe
from marlpe.critics.linear import LinearCritic
from marlpe.critics.samples import Samples

_CHUNK = 2**17  # numbers at a time, so that traces stay in the processor's cache


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConsensusLSTD(LinearCritic):
    """Least-squares TD, which sends nothing until `agree`. The default critic.

        A    = the mean of z (phi - gamma phi')^T
        b_i  = the mean of z r_i
        w    = (A + ridge)^-1 (the mean of b_i over agents)

    With shared features every agent builds the same A, and w is linear in b. So each solves for
    its own rewards, and one averaging of d numbers leaves all with centralized LSTD's weights.
    In the own view they average A as well: d^2 + d numbers a message.

    `weights` and `value` refuse to answer between an `update` and the next `agree`. Where the data
    leaves weights open, the shortest are taken. `initial_weights` last until there is data.

    Attributes:
        ridge: a penalty for each sample, as one number or as (d,), one for each feature.
    """

    ridge: Any = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        d, ridge = self.n_features, self._own_copy("ridge")
        if ridge.shape not in ((), (d,)) or ridge.min() < 0:
            raise ValueError(
                f"ridge must be a number of at least 0, or {d} of them, got {self.ridge!r:.80}"
            )
        self._state.update(
            weights=self._starting_weights(),
            matrix=self._zeros(self._adapter.trace_shape[1], d, d),  # one for all, or one each
            targets=self._zeros(self.network.n_agents, d),
            samples=np.zeros(()),
            terminations=np.zeros(()),
            # What the weights were last agreed from, and how closely.
            agreed_samples=np.zeros(()),
            agreed_ridge=ridge * np.ones(d),
            agreed_within=np.ones(()),
        )

    def _learn(self, samples: Samples) -> None:
        n_steps, n_copies, n_viewers, d = samples.features.shape
        if n_steps == 0:
            return
        self._adapter.require_finite(samples)
        new = {name: self._state[name].copy() for name in ("matrix", "targets", "traces")}
        length = min(n_steps, max(_CHUNK // new["traces"].size, d // n_copies, 1))
        buffers = np.empty((2, length, *new["traces"].shape))
        for start in range(0, n_steps, length):
            rewards = samples.rewards[start : start + length]
            z, change = buffers[:, : len(rewards)]
            gamma, lam = float(self.gamma), float(self.lam)
            _unroll(*samples, start, gamma, lam, new["traces"], z, change)
            # Rows are the samples of all copies, and each viewer has its own product.
            z = z.reshape(-1, n_viewers, d).transpose(1, 2, 0)
            new["matrix"] -= z @ change.reshape(-1, n_viewers, d).transpose(1, 0, 2)
            by_viewer = rewards.reshape(z.shape[2], n_viewers, -1).transpose(1, 0, 2)
            new["targets"] += (z @ by_viewer).transpose(0, 2, 1).reshape(-1, d)
        count = np.array(self._state["samples"] + n_steps * n_copies)
        ended = np.array(self._state["terminations"] + np.count_nonzero(samples.terminated))
        self._state.update(new, samples=count, terminations=ended)

    def _agree(self, tol: float) -> None:
        state, d = self._state, self.n_features
        if self._is_agreed() and state["agreed_within"] <= tol:
            return
        if self.gamma == 1 and state["samples"] and not state["terminations"]:
            raise ValueError(
                "at gamma = 1 only episodes that end have a value, and no sample has been "
                "terminated: pass terminated to update, or lower gamma"
            )
        ridge = self.ridge * np.ones(d)
        penalty = np.diag(state["samples"] * ridge)
        if state["samples"] == 0:
            weights = self._channel.average(state["weights"], tol)
        elif self.view == "shared":
            own = least_norm_solve(state["matrix"][0] + penalty, state["targets"].T).T
            weights = self._channel.average(own, tol)
        else:
            systems = np.concatenate([state["matrix"], state["targets"][..., None]], axis=2)
            heard = self._channel.average(systems.reshape(len(systems), -1), tol)
            solutions = [
                least_norm_solve(system[:, :d] + penalty, system[:, d:])
                for system in heard.reshape(systems.shape)
            ]
            weights = np.hstack(solutions).T
        state.update(weights=weights, agreed_within=np.array(tol))
        state.update(agreed_samples=state["samples"].copy(), agreed_ridge=ridge)

    def _is_agreed(self) -> bool:
        """Whether the weights fit all samples, and this ridge: a loaded state may have another."""
        state = self._state
        same_ridge = state["samples"] == 0 or np.all(state["agreed_ridge"] == self.ridge)
        return bool(state["agreed_samples"] == state["samples"] and same_ridge)

    def _weights(self) -> Floats:
        if not self._is_agreed():
            raise ValueError(
                "ConsensusLSTD holds samples that the agents have not shared, so its weights "
                "would be out of date: call agree() first"
            )
        return self._state["weights"]

    def _arrays(self) -> dict[str, Floats]:
        return self._state


@kernel
def _unroll(
    features: Floats,
    rewards: Floats,
    next_features: Floats,
    terminated: Flags,
    truncated: Flags,
    start: int,
    gamma: float,
    lam: float,
    carried: Floats,
    z: Floats,
    change: Floats,
) -> None:
    """Fill `z` and `change`, (T, B, V, d), for the time steps from `start`."""
    samples = Samples(features, rewards, next_features, terminated, truncated)
    for t in range(len(z)):
        observe(samples, start + t, gamma, lam, carried, z[t], change[t])
