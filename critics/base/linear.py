"""What the critics with values `features @ weights` have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats, Reals, limited_zeros
from marlpe.critics.base.critic import Critic
from marlpe.critics.rules.direction import Direction
from marlpe.critics.rules.samples import Samples

_IN_CACHE = 2**14  # values that are found at a time, to score a long block


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearCritic(Critic):
    """A critic whose values are linear in the features.

    Attributes:
        lam: the decay of eligibility traces. 0 is one-step TD, and 1 is Monte Carlo.
        average_reward: learn the team's reward per step, `reward_rate`, and differential values.
            `gamma` is then 1.
        initial_weights: (d,) for all agents, or (N, d). By default zero.
    """

    gamma: float = None  # type: ignore[assignment]
    lam: float = 0.0
    average_reward: bool = False
    initial_weights: Any = None

    def __post_init__(self) -> None:
        has_reward_rate = checks.flag("average_reward", self.average_reward)
        if self.gamma is None:
            object.__setattr__(self, "gamma", 1.0 if has_reward_rate else Critic.gamma)
        super().__post_init__()
        checks.number("lam", self.lam, 0, 1)
        if has_reward_rate and self.gamma != 1:
            raise ValueError(
                f"average_reward has no discount, but gamma is {self.gamma}: leave gamma out"
            )
        if has_reward_rate and self.lam == 1:
            raise ValueError("with average_reward, lam must be below 1, or traces never fade")

    @property
    def weights(self) -> Floats:
        """A copy of every agent's weights, (N, d)."""
        return self._weights().copy()

    @property
    def reward_rate(self) -> Floats:
        """Each agent's estimate of the team's reward per step, (N,). Needs `average_reward`."""
        if not self.average_reward:
            raise ValueError("reward_rate is learned only by a critic with average_reward=True")
        return self._entries()[:, self.n_features].copy()

    @abstractmethod
    def _entries(self) -> Floats:
        """A view of the weights, followed by whatever the direction adds to them."""

    def _weights(self) -> Floats:
        return self._entries()[:, : self.n_features]

    def _centred(self, rewards: Floats) -> Floats:
        return rewards - self.reward_rate if self.average_reward else rewards

    def _refuse_ratios(self, samples: Samples) -> None:
        if len(samples.ratios):
            raise ValueError(
                "ratios cannot be used with average_reward: they correct the actions, but not how "
                "often each state is visited. Use samples of the policy itself, or a discount"
            )

    def _value(self, features: Reals) -> Floats:
        return self._value_by(self._weights(), features)

    def _value_by(self, weights: Floats, features: Reals) -> Floats:
        if self.view == "own":
            return np.einsum("...id,id->...i", features, weights)
        values = features.reshape(-1, self.n_features) @ weights.T
        return values.reshape(*features.shape[:-1], len(weights))

    def _score_by(self, entries: Floats, samples: Samples) -> Floats:
        """Each agent's sum of squared TD errors, if it held these entries."""
        if not entries.any():  # as in all updates of least squares before the first `agree`
            return np.einsum("tbi,tbi->i", samples.rewards, samples.rewards)
        weights = entries[:, : self.n_features]
        squares = np.zeros(self._n_rows)
        for block in samples.blocks(max(1, _IN_CACHE // (self._n_rows * (self.n_copies or 1)))):
            values = self._value_by(weights, block.features).reshape(block.rewards.shape)
            next_values = self._value_by(weights, block.next_features).reshape(values.shape)
            if self.average_reward:
                values += entries[:, self.n_features]
            squares += self._squared_errors(block, values, next_values)
        return squares

    def _has_absences(self) -> bool:
        # The reward rate learns from an absent agent's zeros too.
        return super()._has_absences() and not self.average_reward

    def _agent_axes(self) -> dict[str, int]:
        return {"traces": 1} if self.view == "own" else {}

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {
            "lam": float(self.lam),
            "average_reward": bool(self.average_reward),
        }

    @abstractmethod
    def _progress(self) -> float:
        """How much the critic has learned from, in any unit."""

    def _common_facts(self) -> dict[str, Any]:
        facts = super()._common_facts()
        del facts["settings"]["initial_weights"]  # each process may be given its own rows
        return facts | {"histories": str((self.traffic, self._progress()))}

    def _settings_for_all_agents(self) -> dict[str, Any]:
        settings = super()._settings_for_all_agents()
        if not self._placement.has_all_agents:
            settings["initial_weights"] = self._placement.gather(self._starting_weights())
        return settings

    def _starting_weights(self) -> Floats:
        """Those of the agents in this process, (N, d)."""
        weights = limited_zeros((self._n_rows, self.n_features))
        if self.initial_weights is not None:
            given = self._own_copy("initial_weights")
            if given.shape == (self.network.n_agents, self.n_features):
                given = given[self._placement.agents]
            if given.shape not in (weights.shape, weights.shape[1:]):
                raise ValueError(
                    f"initial_weights has shape {given.shape}: "
                    f"expected {weights.shape[1:]} or {weights.shape}"
                )
            weights[:] = given
        return weights

    @cached_property
    def _direction(self) -> Direction:
        return Direction(float(self.gamma), float(self.lam), bool(self.average_reward))

    @cached_property
    def _n_entries(self) -> int:
        """The length of w: the weights, and whatever the direction adds to them."""
        return self._direction.n_entries(int(self.n_features))
