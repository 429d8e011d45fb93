"""Least-squares TD with a single agreement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats, as_finite
from marlpe._core.numerics.linear import least_norm_solve
from marlpe.critics.base.linear import LinearCritic
from marlpe.critics.base.td_errors import Found
from marlpe.critics.base.transaction import Save
from marlpe.critics.graphs.guarantees import Guarantee
from marlpe.critics.inputs.single_step import WORTH_COPYING
from marlpe.critics.kernels.least_squares import NO_SCORING, LeastSquaresSums, Scoring
from marlpe.critics.messaging.agreement import average
from marlpe.critics.network import Network
from marlpe.critics.rules.origin import choose_origin, from_origin
from marlpe.critics.rules.samples import Samples

_FIRST_STEPS = 64  # of the first update, in which the shared view looks for offsets
_ALIKE = 1e-7  # agents whose weights differ by a smaller share have the same values, to log errors


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConsensusLSTD(LinearCritic):
    """Least-squares TD, which sends nothing until `agree`. The default critic.

        A    = the mean of z (phi - gamma phi')^T
        b_i  = the mean of z r_i
        w    = (A + ridge)^-1 (the mean of b_i over agents)

    With shared features every agent builds the same A, and w is linear in b. So each solves for
    its own rewards, and one averaging of d numbers leaves all with centralized LSTD's weights.
    In the own view they average A as well: d^2 + d numbers a message.

    Features with a large offset are summed from an origin, which the first samples give. In the own
    view the sums that are sent then have one more row and column.

    `weights` and `value` refuse to answer between an `update` and the next `agree`. Where the data
    leaves weights open, the shortest are taken. `initial_weights` last until there is data.

    Attributes:
        ridge: a penalty for each sample, as one number or as (d,), one for each feature.
        forget: the share of its weight that a sample keeps with each later time step. At 0.999
            the critic remembers about 1,000 steps, and so follows a policy that changes.
    """

    ridge: Any = 0.0
    forget: float = 1.0
    _needs = Guarantee.NONE

    def __post_init__(self) -> None:
        super().__post_init__()
        d = self.n_features
        ridge = self._own_copy("ridge")
        if ridge.shape not in ((), (d,)) or ridge.min() < 0:
            raise ValueError(
                f"ridge must be a number of at least 0, or {d} of them, got {self.ridge!r:.80}"
            )
        if checks.number("forget", self.forget, 0, 1) < 0.5:
            raise ValueError(
                f"forget is the share that is kept at each time step, from 0.5 to 1, got "
                f"{self.forget}: to lose that share, pass {1 - self.forget:g}"
            )
        self._state["sums"] = self._new_sums(d)
        self._state["origin"] = np.zeros(d)
        self._state["has_origin"] = np.zeros((), bool)
        # The weights, what they were last agreed from, and how closely.
        self._state["agreed"] = {
            "weights": np.pad(self._starting_weights(), ((0, 0), (0, self._n_entries - d))),
            "agreed_samples": np.zeros(()),
            "agreed_ridge": ridge * np.ones(d),
            "agreed_within": np.ones(()),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # The origin comes first, since it decides the shapes of the sums.
        before = self._state["origin"].copy()
        origin = np.zeros_like(before)
        if isinstance(state, Mapping) and np.shape(state.get("origin", ())) == before.shape:
            origin = as_finite("state['origin']", state["origin"])
        self._set_origin(origin)
        try:
            super().load_state_dict(state)
        except ValueError:
            self._set_origin(before)
            raise

    def for_agents(self, network: Network, places: Sequence[int], weight: float = 1.0) -> Self:
        """The critic that the agents at these places would hold, had they learned on their own.

        They have sent nothing yet, so their sums are the same on any network. Their rewards count
        `weight` times.
        """
        critic = replace(self, network=network, initial_weights=None)
        axes = self._agent_axes()
        sums = {
            name: array.take(places, axes[name]) if name in axes else array
            for name, array in self._arrays().items()
            if name not in self._state["agreed"]
        }
        sums["targets"] = weight * sums["targets"]
        critic.load_state_dict(critic.state_dict() | sums)
        return critic

    def _learn(self, samples: Samples, save: Save) -> Found:
        if self.average_reward:
            self._refuse_ratios(samples)
        sums = self._sums
        if sums.n_samples == 0:
            save(self._state["origin"])
            save(self._state["has_origin"])
            self._set_origin(self._first_origin(samples))
            sums = self._sums
        summed = samples
        if self._state["has_origin"]:
            summed = from_origin(samples, self._state["origin"])
        is_long = max(samples.features.size, samples.rewards.size) > WORTH_COPYING
        scoring = self._scoring() if is_long else NO_SCORING
        if not sums.add(summed, save, scoring):
            self._adapter.require_finite(samples)
            raise ValueError("features or rewards are so large that their sums would overflow")
        if scoring is not NO_SCORING:
            return scoring.squares, None
        kept = self._adapter.keep(samples)
        return (self._score(samples), None) if kept is None else (0.0, kept)

    def _scoring(self) -> Scoring:
        """The sums can score samples where all agents who see the same have the same values."""
        weights, squares = self._state["agreed"]["weights"], np.zeros(self._n_rows)
        if not weights.any():  # as before the first `agree`
            return Scoring(NO_SCORING.weights, squares)
        if self.view == "shared":
            if np.abs(weights - weights[0]).max() > _ALIKE * np.abs(weights[0]).max():
                return NO_SCORING
            weights = weights[:1]
        if self._state["has_origin"]:
            d = self.n_features
            weights = np.insert(weights, d, weights[:, :d] @ self._state["origin"], axis=1)
        return Scoring(np.ascontiguousarray(weights), squares)

    def _score(self, samples: Samples) -> Floats:
        return self._score_by(self._state["agreed"]["weights"], samples)

    def _first_origin(self, samples: Samples) -> Floats:
        # In the own view the origin shows in the traffic, which must not depend on calls' lengths.
        first = samples.steps(0, 1 if self.view == "own" else _FIRST_STEPS)
        self._adapter.require_finite(first)
        seen = np.concatenate([first.features, first.next_features])
        if self.view == "own":  # sums can be averaged only if they have the same origin
            seen = self._placement.gather(seen, axis=2)
        return choose_origin(seen.reshape(-1, self.n_features))

    def _set_origin(self, origin: Floats) -> None:
        if origin.any() and "sums_from_origin" not in self._state:
            self._state["sums_from_origin"] = self._new_sums(self.n_features + 1)
        self._state["origin"][...] = origin
        self._state["has_origin"][...] = origin.any()

    def _new_sums(self, n_features: int) -> LeastSquaresSums:
        n_copies, n_viewers, _ = self._adapter.trace_shape
        trace_shape = n_copies, n_viewers, int(n_features)
        return LeastSquaresSums(self._direction, self.forget, self._n_rows, trace_shape)

    def _agree(self, tol: float, minimize: str) -> None:
        state = self._arrays()
        if self._is_agreed() and state["agreed_within"] <= tol:
            return
        self._require_ends(state)
        if state["samples"] == 0:
            weights = average(self._channel, state["weights"], tol, minimize)
        elif self.view == "shared":
            own_weights = self._solve(state["matrix"][0], state["targets"].T).T
            weights = average(self._channel, own_weights, tol, minimize)
        else:
            own_systems = np.concatenate([state["matrix"], state["targets"][..., None]], axis=2)
            heard = average(self._channel, own_systems.reshape(self._n_rows, -1), tol, minimize)
            systems = heard.reshape(own_systems.shape)
            weights = np.hstack([self._solve(each[:, :-1], each[:, -1:]) for each in systems]).T
        state["weights"][...] = weights
        state["agreed_samples"][...] = state["samples"]
        state["agreed_ridge"][...] = self.ridge
        state["agreed_within"][...] = tol

    def _renew_values(self, save: Save) -> bool:
        if self._sums.n_samples == 0:
            return False
        for array in self._changed_by_agreeing():
            save(array)
        self._state["agreed"]["agreed_within"][...] = 1  # or `agree` would find nothing to do
        self.agree()
        return True

    def _changed_by_agreeing(self) -> list[Floats]:
        return list(self._state["agreed"].values())

    def _require_ends(self, state: dict[str, Floats]) -> None:
        needs_ends = self.gamma == 1 and not self.average_reward and state["samples"] > 0
        if needs_ends and not any(self._placement.share(state["terminations"])):
            raise ValueError(
                "at gamma = 1 only episodes that end have a value, and no sample has been "
                "terminated: pass terminated to update, lower gamma, or use average_reward"
            )

    def _solve(self, matrix: Floats, targets: Floats) -> Floats:
        """(A + ridge)^-1 b, for each column b of `targets`."""
        origin = self._state["origin"] if self._state["has_origin"] else None
        if np.any(self.ridge):
            matrix = matrix.copy()
            matrix[np.diag_indices(self.n_features)] += self._remembered() * self.ridge
        if not self.average_reward:
            return least_norm_solve(matrix, targets, origin)
        # The last equation gives the reward rate by itself, and the others must not bend it.
        rate = targets[-1:] / matrix[-1, -1]
        less_rate = targets[:-1] - matrix[:-1, -1:] * rate
        return np.vstack([least_norm_solve(matrix[:-1, :-1], less_rate, origin), rate])

    def _remembered(self) -> float:
        """The number of samples, each counted by the weight that it still has."""
        if self.forget == 1:
            return self._sums.n_samples
        n_copies = self.n_copies or 1
        n_steps = self._sums.n_samples / n_copies
        return n_copies * (1 - self.forget**n_steps) / (1 - self.forget)

    def _is_agreed(self) -> bool:
        """Whether the weights fit all samples, and this ridge: a loaded state may have another."""
        agreed = self._state["agreed"]
        if agreed["agreed_samples"].item() != self._sums.n_samples:
            return False
        return self._sums.n_samples == 0 or not (agreed["agreed_ridge"] != self.ridge).any()

    def _entries(self) -> Floats:
        if not self._is_agreed():
            raise ValueError(
                "ConsensusLSTD holds samples that the agents have not shared, so its weights "
                "would be out of date: call agree() first"
            )
        return self._state["agreed"]["weights"]

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {"forget": float(self.forget)}

    def _agent_axes(self) -> dict[str, int]:
        own = {"matrix": 0} if self.view == "own" else {}
        return {"weights": 0, "targets": 0} | own | super()._agent_axes()

    def _arrays(self) -> dict[str, Floats]:
        origin = {"origin": self._state["origin"]} if self._state["has_origin"] else {}
        return self._state["agreed"] | self._sums.arrays() | origin

    def _progress(self) -> float:
        return self._sums.n_samples

    @property
    def _sums(self) -> LeastSquaresSums:
        return self._state["sums_from_origin" if self._state["has_origin"] else "sums"]
