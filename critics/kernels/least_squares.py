"""LSTD's sums: A = sum z (phi - gamma phi')^T and b_i = sum z r_i."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import LARGEST, Floats, limited_zeros
from marlpe._core.errors import DivergenceError
from marlpe._core.numerics.compiling import kernel, rule, unchecked
from marlpe.critics.boxes import Box, boxed
from marlpe.critics.kernels.products import products
from marlpe.critics.kernels.simd_arrays import padded, sum_of_squares
from marlpe.critics.kernels.terms import Terms, add_reward_rate, fill_td_terms
from marlpe.critics.rules.direction import Direction, td_error
from marlpe.critics.rules.samples import Samples

_WAITING = 2**14  # numbers in the terms of samples that come a few at a time
_FEWEST_WAITING = 8  # time steps, if they fit in a block: each product has its overheads
_AT_ONCE = 2**17  # numbers in the terms of a long block, so that they stay in the processor's cache
_SAMPLES, _TERMINATIONS, _STEPS_WAITING = range(3)  # what is counted


class Scoring(NamedTuple):
    """What is needed to find TD errors on the way, which is far cheaper than another pass."""

    weights: Floats  # (V, entries), or with no entries if all are 0
    squares: Floats  # (N,), to which each agent's squared errors are added; or empty


NO_SCORING = Scoring(np.zeros((1, 0)), np.zeros(0))


class _Queue(NamedTuple):
    """Where time steps are kept until a matrix product takes them in."""

    direction: Direction
    traces: Floats
    counts: Floats
    terms: Terms
    feature_sizes: Floats  # which least squares has no use for
    rewards: Floats  # empty if they are read from the samples


class LeastSquaresSums:
    """The sums, with a queue before them: one matrix product for many samples is far cheaper.

    Args:
        forget: the share of its weight that a sample keeps with each later time step.
        trace_shape: (B, V, d).
    """

    def __init__(
        self, direction: Direction, forget: float, n_agents: int, trace_shape: tuple[int, ...]
    ) -> None:
        n_copies, n_viewers, d = trace_shape
        n_entries = direction.n_entries(d)
        self._direction = direction
        self._forget = forget
        self._trace_shape = trace_shape
        self._matrix = limited_zeros((n_viewers, n_entries, n_entries))
        self._targets = limited_zeros((n_agents, n_entries))
        self._traces = limited_zeros((n_copies, n_viewers, padded(d)))
        self._counts = np.zeros(3)

    @property
    def n_samples(self) -> float:
        return self._counts.item(_SAMPLES)

    def arrays(self) -> dict[str, Floats]:
        """Views of the sums, with nothing left in the queue. The matrix is one for each viewer."""
        self._empty_queue()
        return {
            "traces": self._traces[..., : self._trace_shape[-1]],
            "matrix": self._matrix,
            "targets": self._targets,
            "samples": self._counts[_SAMPLES, ...],
            "terminations": self._counts[_TERMINATIONS, ...],
        }

    def add(self, samples: Samples, save: Callable[[Floats], None], scoring: Scoring) -> bool:
        """Take in the samples, and say whether their numbers were all moderate.

        `save` gets each array before it changes. If the answer is no, they must be restored.
        """
        count = len(samples.rewards)
        room = len(self._waiting_rewards)
        if self._counts.item(_STEPS_WAITING) + count > room:
            self._empty_queue()
        save(self._counts)
        if self._direction.lam:
            save(self._traces)
        may_overflow = len(samples.ratios) and self._direction.lam  # by products of ratios
        if count <= room and not may_overflow and _enqueue(self._queue, samples.box, *scoring):
            return True
        save(self._matrix)
        save(self._targets)
        self._empty_queue()
        return self._add_block(samples, scoring)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_queue"}

    @property
    def _numbers_at_once(self) -> int:
        return max(_AT_ONCE, self._matrix.size)

    @cached_property
    def _waiting_terms(self) -> Terms:
        numbers = np.clip(_FEWEST_WAITING * self._traces.size, _WAITING, self._numbers_at_once)
        return Terms.blank(self._direction, (_WAITING, *self._trace_shape), int(numbers))

    @cached_property
    def _waiting_rewards(self) -> Floats:
        return np.zeros((len(self._waiting_terms.z), len(self._traces), len(self._targets)))

    @cached_property
    def _queue(self) -> Box[_Queue]:
        return self._queue_of(self._waiting_terms, self._waiting_rewards)

    def _queue_of(self, terms: Terms, rewards: Floats) -> Box[_Queue]:
        sizes = np.empty(len(terms.z))
        return boxed(_Queue(self._direction, self._traces, self._counts, terms, sizes, rewards))

    def _empty_queue(self) -> None:
        if n_waiting := int(self._counts[_STEPS_WAITING]):
            self._multiply_in(self._waiting_terms, self._waiting_rewards[:n_waiting])
            self._counts[_STEPS_WAITING] = 0

    def _add_block(self, samples: Samples, scoring: Scoring) -> bool:
        terms = Terms.blank(self._direction, samples.features.shape, self._numbers_at_once)
        queue = self._queue_of(terms, self._waiting_rewards[:0])
        for part in samples.blocks(len(terms.z)):
            if not _enqueue(queue, part.box, *scoring):
                return False
            if len(part.ratios) and not np.abs(terms.z[: len(part.ratios)]).max() < LARGEST:
                raise DivergenceError("products of ratios made the traces overflow: lower lam")
            with np.errstate(invalid="ignore", over="ignore"):
                self._multiply_in(terms, part.rewards)
        # A bad reward shows in the sums, which spares a pass over the largest array.
        return bool(
            np.abs(self._targets).max() < LARGEST or np.abs(samples.rewards).max() < LARGEST
        )

    def _multiply_in(self, terms: Terms, rewards: Floats) -> None:
        n_viewers, n_entries, _ = self._matrix.shape
        n_steps, n_copies, _ = rewards.shape
        z, change = terms.z[:n_steps], terms.change[:n_steps]
        if self._forget < 1:
            ages = np.arange(n_steps)[::-1]
            z = z * (self._forget**ages).reshape(-1, 1, 1, 1)
            self._matrix *= self._forget**n_steps
            self._targets *= self._forget**n_steps
        if terms.n_rewarded > n_copies:
            rewards = np.tile(rewards, (1, terms.n_rewarded // n_copies, 1))

        def by_viewer(array: Floats) -> Floats:
            """(the terms of all time steps, V, k)."""
            return array.reshape(n_steps * terms.n_rewarded, n_viewers, -1)

        z, change, rewards = by_viewer(z), by_viewer(change), by_viewer(rewards)
        self._matrix -= products(z, change, n_entries, n_entries)
        self._targets += products(rewards, z, rewards.shape[2], n_entries).reshape(-1, n_entries)


@rule
def _add_squared_errors(terms: Terms, rewards: Floats, scoring: Scoring) -> None:
    n_steps, n_copies, n_agents = rewards.shape
    n_viewers, n_entries = scoring.weights.shape
    n_sharing = n_agents // n_viewers
    for t in range(n_steps):
        for b in range(n_copies):
            for v in range(n_viewers):
                change = 0.0
                for j in range(n_entries):
                    change += terms.change[t, b, v, j] * scoring.weights[v, j]
                for i in range(np.uint64(v * n_sharing), np.uint64((v + 1) * n_sharing)):
                    scoring.squares[i] += td_error(rewards[t, b, i], change) ** 2


@rule
def _write_terms(queue: _Queue, samples: Samples, scoring: Scoring) -> bool:
    """Write the samples' terms behind those that wait, unless some number is too large.

    If the queue holds rewards, check and keep those too, and count the steps as waiting.
    """
    n_steps, n_copies, _, d = samples.features.shape
    size = sum_of_squares(samples.features) + sum_of_squares(samples.next_features)
    if len(queue.rewards):
        size = size * max(1.0, sum_of_squares(samples.ratios)) + sum_of_squares(samples.rewards)
    if not size < LARGEST * LARGEST:
        return False

    first = np.int64(queue.counts[_STEPS_WAITING])
    free = Terms(queue.terms.z[first:], queue.terms.change[first:], queue.terms.n_rewarded)
    fill_td_terms(queue.direction, samples, 0, queue.traces, free, queue.feature_sizes[:n_steps])
    if queue.direction.has_reward_rate:
        for t in range(n_steps):
            add_reward_rate(free, t, d, 1.0)
    if len(scoring.squares):
        _add_squared_errors(free, samples.rewards, scoring)
    if len(queue.rewards):
        free_rewards = queue.rewards[first:]
        for k in range(np.uint64(samples.rewards.size)):
            free_rewards.flat[k] = samples.rewards.flat[k]
        queue.counts[_STEPS_WAITING] += n_steps
    queue.counts[_SAMPLES] += n_steps * n_copies
    for k in range(samples.terminated.size):
        queue.counts[_TERMINATIONS] += samples.terminated.flat[k]
    return True


@unchecked
@kernel
def _enqueue(queue: Box[_Queue], samples: Box[Samples], weights: Floats, squares: Floats) -> bool:
    return _write_terms(queue.content, samples.content, Scoring(weights, squares))
