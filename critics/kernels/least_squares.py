"""LSTD's sums: A = sum z (phi - gamma phi')^T and b_i = sum z r_i."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from marlpe._core.arrays import LARGEST, Floats
from marlpe._core.boxes import Box, boxed
from marlpe._core.compiling import kernel, unchecked
from marlpe._core.errors import DivergenceError
from marlpe.critics.kernels.products import outer_sums
from marlpe.critics.kernels.simd_arrays import sum_of_squares
from marlpe.critics.rules.direction import Direction, Terms, blank_terms, centre, observe
from marlpe.critics.rules.samples import Samples

_WAITING = 2**14  # numbers in the terms of samples that come a few at a time
_AT_ONCE = 2**17  # the same for a long block, so that they stay in the processor's cache


class _Room(NamedTuple):
    """Where time steps are kept until a matrix product takes them in."""

    direction: Direction
    traces: Floats
    counts: Floats
    terms: Terms
    sizes: Floats
    rewards: Floats  # empty if they are read where they are


class Equations:
    """The sums, with a waiting room: one matrix product for many samples is far cheaper.

    Attributes:
        matrix: (V, entries, entries), one for all agents or one each.
        targets: (N, entries).
        traces: (B, V, padded features).
        counts: of the samples, and of those that terminated.
    """

    def __init__(
        self,
        direction: Direction,
        forget: float,
        d: int,
        matrix: Floats,
        targets: Floats,
        traces: Floats,
    ) -> None:
        self.direction, self.forget = direction, forget
        self.matrix, self.targets, self.traces, self.counts = matrix, targets, traces, np.zeros(2)
        self._feature_shape, self._n_waiting = (*traces.shape[:2], d), 0

    def add(self, samples: Samples) -> Self | None:
        """These equations with the samples, or `None` if their numbers are not all moderate.

        Whatever goes wrong, the sums stay as they were. So the result may be a new object.
        """
        count = len(samples.rewards)
        if self._n_waiting + count > len(self._rewards):
            self.settle()
        # Products of ratios can overflow in the traces, which only `_with_block` can take back.
        can_wait = count <= len(self._rewards) and not (len(samples.ratios) and self.direction.lam)
        if not (can_wait and _unroll(self._waiting_room, samples.box, self._n_waiting)):
            return self._with_block(samples)
        self._n_waiting += count
        return self

    def settle(self) -> Self:
        """Take in the samples that wait."""
        if self._n_waiting:
            self._take_in(self._terms, self._rewards[: self._n_waiting])
            self._n_waiting = 0
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_waiting_room"}

    @cached_property
    def _terms(self) -> Terms:
        return blank_terms(self.direction, (_WAITING, *self._feature_shape), _WAITING)

    @cached_property
    def _rewards(self) -> Floats:
        return np.zeros((len(self._terms.z), len(self.traces), len(self.targets)))

    @cached_property
    def _waiting_room(self) -> Box[_Room]:
        return self._room(self._terms, self._rewards)

    def _room(self, terms: Terms, rewards: Floats) -> Box[_Room]:
        sizes = np.empty(len(terms.z))
        return boxed(_Room(self.direction, self.traces, self.counts, terms, sizes, rewards))

    def _with_block(self, samples: Samples) -> Self | None:
        new = copy(self.settle())
        for name in ("matrix", "targets", "traces", "counts"):
            setattr(new, name, getattr(self, name).copy())
        terms = blank_terms(self.direction, samples.features.shape, max(_AT_ONCE, self.matrix.size))
        room = new._room(terms, self._rewards[:0])
        for start in range(0, len(samples.rewards), len(terms.z)):
            part = samples.steps(start, start + len(terms.z))
            if not _unroll(room, part.box, 0):
                return None
            if len(part.ratios) and not np.abs(terms.z[: len(part.ratios)]).max() < LARGEST:
                raise DivergenceError("products of ratios made the traces overflow: lower lam")
            with np.errstate(invalid="ignore", over="ignore"):
                new._take_in(terms, part.rewards)
        # A bad reward shows in the sums, which spares a pass over the largest array.
        is_moderate = np.abs(new.targets).max() < LARGEST or np.abs(samples.rewards).max() < LARGEST
        return new if is_moderate else None

    def _take_in(self, terms: Terms, rewards: Floats) -> None:
        (n_viewers, width, _), (n_steps, n_copies, _) = self.matrix.shape, rewards.shape
        z, change = terms.z[:n_steps], terms.change[:n_steps]
        if self.forget < 1:
            z = z * (self.forget ** np.arange(n_steps)[::-1]).reshape(-1, 1, 1, 1)
            self.matrix *= self.forget**n_steps
            self.targets *= self.forget**n_steps
        if terms.n_rewarded > n_copies:
            rewards = np.tile(rewards, (1, terms.n_rewarded // n_copies, 1))
        # Rows are the terms of all time steps, and each viewer has its own product.
        z, change = (each.reshape(-1, *each.shape[2:]) for each in (z, change))
        rewards = rewards.reshape(len(z), n_viewers, -1)
        self.matrix -= outer_sums(z, width, change, width)
        self.targets += outer_sums(rewards, rewards.shape[2], z, width).reshape(-1, width)


@unchecked
@kernel
def _unroll(room: Box[_Room], given: Box[Samples], first_row: int) -> bool:
    """Write the samples' terms from `first_row` on, and check and keep rewards if they wait."""
    (direction, traces, counts, terms, sizes, rewards), samples = room.content, given.content
    size = sum_of_squares(samples.features) + sum_of_squares(samples.next_features)
    if len(rewards):
        size = size * max(1.0, sum_of_squares(samples.ratios)) + sum_of_squares(samples.rewards)
    if not size < LARGEST**2:
        return False
    n_steps, n_copies, _, d = samples.features.shape
    free = Terms(terms.z[first_row:], terms.change[first_row:], terms.n_rewarded)
    observe(direction, samples, 0, traces, free, sizes[:n_steps])
    for t in range(n_steps if direction.centres else 0):
        centre(free, t, d, 1.0)
    if len(rewards):
        waiting = rewards[first_row:]
        for k in range(samples.rewards.size):
            waiting.flat[k] = samples.rewards.flat[k]
    counts[0] += n_steps * n_copies
    for k in range(samples.terminated.size):
        counts[1] += samples.terminated.flat[k]
    return True
