"""From a network's logits or distribution to actions: the most likely ones, or drawn ones."""

import math
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from scipy.special import ndtri

from marlpe._core.arrays import Flags, Floats, Integers, as_array
from marlpe._core.policy import Copies
from marlpe.wrappers.policies.advice import described
from marlpe.wrappers.policies.array_caller import Rows
from marlpe.wrappers.policies.deviations import (
    MOST_DEVIATIONS,
    choice_sizes,
    continuous_deviations,
    n_deviations,
)
from marlpe.wrappers.policies.held.search import package_of

_NORMAL_KURTOSIS = 3.0
_GOLDEN = 0x9E3779B97F4A7C15  # SplitMix64's increment


class Draws:
    """Chooses for agents that have the same action space.

    A random number depends only on the episode's seed, the agent and the step. So an episode is the
    same however many copies run beside it, and all copies are drawn for at once.

    Args:
        samples: draw the actions. Otherwise take the most likely.

    Attributes:
        n_deviations: as in `Caller`.
    """

    def __init__(self, agents: list[Hashable], copies: Copies, samples: bool) -> None:
        self.samples = samples
        self._space: Any = copies.action_spaces[agents[0]]
        self._sizes = choice_sizes(self._space)
        self._n_numbers = math.prod(self._space.shape or ())
        numbers = {agent: number for number, agent in enumerate(copies.agents)}
        self._agents = np.array([numbers[agent] for agent in agents], dtype=np.uint64)
        self._width = n_deviations(self._space) if samples else 0
        self.n_deviations = min(self._width * len(agents), MOST_DEVIATIONS)

    def reset(self, n_copies: int, seed: int) -> None:
        """Begin an episode in each copy."""
        seeds = ((seed + np.arange(n_copies)) % 2**31).astype(np.uint64)
        keys = _split(seeds[:, None], self._agents).reshape(-1, 1)
        self._keys = _split(keys, np.arange(self._n_numbers, dtype=np.uint64))  # (seats, numbers)
        self._deviations = np.zeros((len(keys), self._width), np.float32)

    def write_deviations(self, out: NDArray[Any], seats: Integers) -> None:
        """Into zeros, (B, m), write those of the last draws for these seats."""
        deviations = np.zeros_like(self._deviations)
        deviations[seats] = self._deviations[seats]
        out[:] = deviations.reshape(len(out), -1)[:, : self.n_deviations]

    def of_logits(self, logits: Any, rows: Rows) -> Any:
        """The actions, (R, *action), for a logit of each value of each choice."""
        seats = rows.seats
        by_row = as_rows(logits, len(seats))
        if isinstance(self._space, spaces.MultiBinary) and by_row.shape[1] == len(self._sizes):
            by_row = _with_logits_of_zero(by_row)
        if by_row.shape[1] != sum(self._sizes):
            raise ValueError(
                f"the network gave {described(logits)}: expected logits of shape "
                f"{(len(seats), sum(self._sizes))} for {self._space}"
            )
        scores = np.array(by_row.T, dtype=float, order="C")  # sums over a short last axis are slow
        scores[:, ~rows.acts] = 0
        levels = self._levels(rows) if self.samples else None
        chosen = np.empty((len(seats), len(self._sizes)), dtype=np.int64)
        start = 0
        for number, size in enumerate(self._sizes):
            block = slice(start, start + size)
            shifted = _shifted(scores[block], None if rows.flags is None else rows.flags.T[block])
            if levels is None:
                chosen[:, number] = shifted.argmax(0)
            else:
                chosen[:, number] = self._drawn(shifted, levels[:, number], seats, block)
            start += size
        return chosen.reshape(-1, *self._space.shape) + getattr(self._space, "start", 0)

    def of_distribution(self, given: Any, rows: Rows) -> Any:
        """The actions for a torch distribution, or for a list with one for each choice.

        `None` if marlpe does not know how it draws.
        """
        if self._sizes and (logits := _logits_of(given, len(rows.seats))) is not None:
            return self.of_logits(logits, rows)
        actions = None
        if isinstance(self._space, spaces.Box):
            actions = self._continuous(given, rows)
        if actions is None:
            self._deviations[rows.seats] = 0
        return actions

    def _drawn(self, shifted: Floats, levels: Floats, seats: Integers, block: slice) -> Any:
        weights = np.exp(shifted)
        cumulative = weights.cumsum(0)
        drawn = (cumulative < levels * cumulative[-1]).sum(0)
        if self._width:
            is_drawn = np.arange(len(weights))[:, None] == drawn
            self._deviations[seats, block] = (is_drawn - weights / cumulative[-1]).T
        return drawn

    def _continuous(self, given: Any, rows: Rows) -> Any:
        """A tensor from a Gaussian, which may be squashed. Its centre stands for the likeliest."""
        if _draws_as(given, "Independent"):
            return self._continuous(given.base_dist, rows)
        if _draws_as(given, "TransformedDistribution"):
            actions = self._continuous(given.base_dist, rows)
            for transform in given.transforms if actions is not None else ():
                actions = transform(actions)
            return actions
        is_normal = _draws_as(given, "Normal")
        if not (is_normal or _draws_as(given, "MultivariateNormal")):
            return None
        if not self.samples:
            return given.loc
        if given.loc.numel() != len(rows.seats) * self._n_numbers:  # a transform may reshape it
            return None
        scores = ndtri(self._levels(rows))
        if self._width:
            self._deviations[rows.seats] = continuous_deviations(scores, _NORMAL_KURTOSIS)
        noise = given.loc.new_tensor(scores).reshape(given.loc.shape)
        if is_normal:
            return given.loc + given.scale * noise
        return given.loc + (given.scale_tril @ noise[..., None])[..., 0]

    def _levels(self, rows: Rows) -> Floats:
        """(R, numbers), uniform between 0 and 1, and never either."""
        bits = _split(self._keys[rows.seats], np.array([rows.time], dtype=np.uint64))
        return ((bits >> 12) + 0.5) / 2**52


def as_rows(output: Any, n_rows: int) -> NDArray[Any]:
    """(R, numbers), from a tensor whose first axes have an entry for each row."""
    array = as_array("the network's output", output)
    if n_rows > 1 and array.shape[:1] != (n_rows,) and n_rows not in np.cumprod(array.shape):
        raise ValueError(
            f"the network gave {described(output)} for {n_rows} observations: expected a row for "
            "each. A function of a single observation needs no TorchPolicy"
        )
    return array.reshape(n_rows, -1)


def _shifted(scores: Floats, allowed: Flags | None) -> Floats:
    """Logits, (values, R), less the largest. A mask that allows nothing binds nothing."""
    if allowed is not None:
        scores = np.where(allowed | ~allowed.any(0), scores, -np.inf)
    largest = scores.max(0)
    if not np.isfinite(largest).all():
        row = scores[:, np.isfinite(largest).argmin()].tolist()
        raise ValueError(
            f"the network gave the logits {row!r:.200}, after any mask: expected no NaN, and a "
            "finite largest one"
        )
    return scores - largest


def _logits_of(given: Any, n_rows: int) -> NDArray[Any] | None:
    """(R, values) of a distribution that makes each choice by itself, or `None`."""
    if isinstance(given, list | tuple):
        parts: Any = [_logits_of(part, n_rows) for part in given]
        return None if any(part is None for part in parts) else np.hstack(parts)
    if _draws_as(given, "Independent"):
        return _logits_of(given.base_dist, n_rows)
    if _draws_as(given, "Bernoulli"):
        return _with_logits_of_zero(as_rows(given.logits, n_rows))
    is_categorical = _draws_as(given, "Categorical") or _draws_as(given, "OneHotCategorical")
    if is_categorical or _is_torchrls_categorical(given):
        return as_rows(given.logits, n_rows)
    return None


def _with_logits_of_zero(of_one: NDArray[Any]) -> NDArray[Any]:
    """From a logit for each bit, to one for each of its two values."""
    return np.stack([np.zeros_like(of_one), of_one], axis=-1).reshape(len(of_one), -1)


def _draws_as(given: Any, kind: str) -> bool:
    """Whether it is of this class of `torch.distributions`, and has no `sample` of its own."""
    base = getattr(sys.modules["torch"].distributions, kind)
    return isinstance(given, base) and type(given).sample is base.sample


def _is_torchrls_categorical(given: Any) -> bool:
    """These only encode the draw in another way, unless their logits are for some of the values."""
    is_categorical = isinstance(given, sys.modules["torch"].distributions.Categorical)
    is_sparse = vars(given).get("_sparse_mask")
    return is_categorical and package_of(type(given)) == "torchrl" and not is_sparse


def _split(keys: NDArray[np.uint64], numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The outputs with these numbers, of SplitMix64 generators that start at these keys."""
    bits = keys + (numbers + 1) * np.uint64(_GOLDEN)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)
