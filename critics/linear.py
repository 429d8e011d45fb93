"""What the critics with values `features @ weights` have in common."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe.critics.critic import Critic


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearCritic(Critic):
    """A critic whose values are linear in the features.

    Attributes:
        lam: the decay of eligibility traces. 0 is one-step TD, and 1 is Monte Carlo.
        initial_weights: (d,) for all agents, or (N, d). By default zero.
    """

    lam: float = 0.0
    initial_weights: Any = None
    _state: dict[str, Floats] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("lam", self.lam, 0, 1)
        self._state["traces"] = self._zeros(*self._adapter.trace_shape)

    @property
    def weights(self) -> Floats:
        """A copy of every agent's weights, (N, d)."""
        return self._weights().copy()

    @abstractmethod
    def _weights(self) -> Floats: ...

    def _value(self, features: Floats) -> Floats:
        if self.view == "own":
            return np.einsum("...id,id->...i", features, self._weights())
        return features @ self._weights().T

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {"lam": float(self.lam)}

    def _starting_weights(self) -> Floats:
        weights = self._zeros(self.network.n_agents, self.n_features)
        if self.initial_weights is not None:
            given = self._own_copy("initial_weights")
            if given.shape not in (weights.shape, weights.shape[1:]):
                raise ValueError(
                    f"initial_weights has shape {given.shape}: "
                    f"expected {weights.shape[1:]} or {weights.shape}"
                )
            weights[:] = given
        return weights
