"""Least-squares TD with a single agreement."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe._core.linear import least_norm_solve
from marlpe.critics.base.linear import LinearCritic
from marlpe.critics.graphs.guarantees import Needs
from marlpe.critics.kernels.least_squares import Equations
from marlpe.critics.kernels.simd_arrays import padded
from marlpe.critics.rules.samples import Samples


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
        forget: the share of its weight that a sample keeps with each later time step. At 0.999
            the critic remembers about 1,000 steps, and so follows a policy that changes.
    """

    ridge: Any = 0.0
    forget: float = 1.0
    _needs = Needs.SHARES

    def __post_init__(self) -> None:
        super().__post_init__()
        d, width, ridge = self.n_features, self._n_entries, self._own_copy("ridge")
        if ridge.shape not in ((), (d,)) or ridge.min() < 0:
            raise ValueError(
                f"ridge must be a number of at least 0, or {d} of them, got {self.ridge!r:.80}"
            )
        if checks.number("forget", self.forget, 0, 1) < 0.5:
            raise ValueError(
                f"forget is the share that is kept at each time step, from 0.5 to 1, got "
                f"{self.forget}: to lose that share, pass {1 - self.forget:g}"
            )
        n_copies, n_viewers, _ = self._adapter.trace_shape
        shapes = (n_viewers, width, width), (self._n_rows, width), (n_copies, n_viewers, padded(d))
        self._state.update(
            sums=Equations(self._direction, self.forget, d, *(self._zeros(*s) for s in shapes)),
            weights=np.pad(self._starting_weights(), ((0, 0), (0, width - d))),
            # What the weights were last agreed from, and how closely.
            agreed_samples=np.zeros(()),
            agreed_ridge=ridge * np.ones(d),
            agreed_within=np.ones(()),
        )

    def _learn(self, samples: Samples) -> None:
        if self.average_reward:
            self._refuse_ratios(samples)
        if (sums := self._state["sums"].add(samples)) is None:
            self._adapter.require_finite(samples)
            raise ValueError("features or rewards are so large that their sums would overflow")
        self._state["sums"] = sums

    def _agree(self, tol: float) -> None:
        state, width = self._arrays(), self._n_entries
        if self._is_agreed() and state["agreed_within"] <= tol:
            return
        needs_ends = self.gamma == 1 and not self.average_reward
        n_ended = self._channel.placement.share(state["terminations"])
        if needs_ends and state["samples"] and not any(n_ended):
            raise ValueError(
                "at gamma = 1 only episodes that end have a value, and no sample has been "
                "terminated: pass terminated to update, lower gamma, or use average_reward"
            )
        ridge = self.ridge * np.ones(self.n_features)
        penalty = np.diag(np.pad(self._remembered() * ridge, (0, width - len(ridge))))
        if state["samples"] == 0:
            weights = self._channel.average(state["weights"], tol)
        elif self.view == "shared":
            own = self._solve(state["matrix"][0] + penalty, state["targets"].T).T
            weights = self._channel.average(own, tol)
        else:
            systems = np.concatenate([state["matrix"], state["targets"][..., None]], axis=2)
            heard = self._channel.average(systems.reshape(len(systems), -1), tol)
            solutions = [
                self._solve(system[:, :width] + penalty, system[:, width:])
                for system in heard.reshape(systems.shape)
            ]
            weights = np.hstack(solutions).T
        self._state.update(weights=weights, agreed_within=np.array(tol))
        self._state.update(agreed_samples=state["samples"].copy(), agreed_ridge=ridge)

    def _solve(self, matrix: Floats, targets: Floats) -> Floats:
        if not self.average_reward:
            return least_norm_solve(matrix, targets)
        # The last equation gives the reward rate by itself, and the others must not bend it.
        rate = targets[-1:] / matrix[-1, -1]
        weights = least_norm_solve(matrix[:-1, :-1], targets[:-1] - matrix[:-1, -1:] * rate)
        return np.vstack([weights, rate])

    def _remembered(self) -> float:
        """The number of samples, each counted by the weight that it still has."""
        samples, n_copies = float(self._state["sums"].counts[0]), self.n_copies or 1
        if self.forget == 1:
            return samples
        return n_copies * (1 - self.forget ** (samples / n_copies)) / (1 - self.forget)

    def _is_agreed(self) -> bool:
        """Whether the weights fit all samples, and this ridge: a loaded state may have another."""
        state, n_samples = self._state, self._state["sums"].counts.item(0)
        same_ridge = n_samples == 0 or not np.count_nonzero(state["agreed_ridge"] != self.ridge)
        return bool(state["agreed_samples"].item() == n_samples and same_ridge)

    def _entries(self) -> Floats:
        if not self._is_agreed():
            raise ValueError(
                "ConsensusLSTD holds samples that the agents have not shared, so its weights "
                "would be out of date: call agree() first"
            )
        return self._state["weights"]

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {"forget": float(self.forget)}

    def _agent_axes(self) -> dict[str, int]:
        own = {"matrix": 0} if self.view == "own" else {}
        return {"weights": 0, "targets": 0} | own | super()._agent_axes()

    def _arrays(self) -> dict[str, Floats]:
        arrays, sums = dict(self._state), self._state["sums"].settle()
        del arrays["sums"]
        return arrays | {
            "traces": sums.traces[..., : self.n_features],
            "matrix": sums.matrix,
            "targets": sums.targets,
            "samples": sums.counts[0, ...],
            "terminations": sums.counts[1, ...],
        }
