"""The terms of `rules/direction.py`, worked out for many time steps at once."""

from typing import NamedTuple, Self

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.simd import (
    GROUP,
    Simd,
    add_product,
    dot,
    length_of,
    next_index,
    total,
    zeros,
)
from marlpe.critics.kernels.simd_arrays import (
    WIDTH,
    aligned_zeros,
    load,
    load_fixed,
    load_some,
    padded,
    store,
)
from marlpe.critics.rules.direction import Direction, feature_change, trace
from marlpe.critics.rules.samples import Samples


class Terms(NamedTuple):
    """The M terms of each of T time steps. V is 1 in the shared view, and N in the own view.

    The first B terms are the copies' TD terms. An average reward adds B more, which also hold a
    reward, and a gradient correction 2 B, which hold none.
    """

    z: Floats  # (T, M, V, padded entries)
    change: Floats  # the same
    n_rewarded: int  # the first so many terms hold a reward

    @classmethod
    def blank(cls, direction: Direction, shape: tuple[int, ...], most_numbers: int) -> Self:
        """Room for features (T, B, V, d): for as many steps as fit in so many numbers, or one."""
        n_steps, n_copies, n_viewers, d = shape
        n_rewarded = 2 * n_copies if direction.has_reward_rate else n_copies
        n_terms = 3 * n_copies if direction.has_correction else n_rewarded
        width = padded(direction.n_entries(d))
        n_steps = max(1, min(n_steps, most_numbers // (n_terms * n_viewers * width)))
        z, change = aligned_zeros((2, n_steps, n_terms, n_viewers, width))
        return cls(z, change, n_rewarded)


class Factors(NamedTuple):
    """The numbers by which one sample's vectors are multiplied."""

    is_terminal: bool
    discount: float  # of the next state: gamma, or 0 after termination
    decay: float  # of the trace: gamma lam, or 0 at the end of an episode
    ratio: float


@rule
def _factors(direction: Direction, samples: Samples, sample: int) -> Factors:
    """Those of a sample, by its flat index in (T, B, V)."""
    place = np.uint64(sample)
    is_terminal = len(samples.terminated) > 0 and samples.terminated.flat[place]
    is_truncated = len(samples.truncated) > 0 and samples.truncated.flat[place]
    discount = 0.0 if is_terminal else direction.gamma
    decay = 0.0 if is_truncated else discount * direction.lam
    ratio = samples.ratios.flat[place] if len(samples.ratios) else 1.0
    return Factors(bool(is_terminal), discount, decay, ratio)


@rule
def fill_td_terms(
    direction: Direction, samples: Samples, start: int, traces: Floats, terms: Terms, sizes: Floats
) -> int:
    """Fill in the TD terms of the time steps from `start`, one for each of `sizes`.

    `sizes` gets each step's largest |phi|^2, of states and next states. `traces` holds gamma lam z
    from one step to the next. Returns how many episodes terminated.
    """
    _, n_copies, n_viewers, d = samples.features.shape
    _, n_terms, _, width = terms.z.shape
    n_streams = n_copies * n_viewers  # each has a trace of its own
    last_piece = (d - 1) // WIDTH * WIDTH

    def fill(starts: tuple[int, ...], factors: Factors, j: int, count: int) -> tuple[Simd, Simd]:
        """Fill `count` entries from the j-th, and return their squares in phi and in phi'."""
        in_sample, in_terms, in_traces = starts
        phi = load_some(samples.features, in_sample + j, WIDTH, count)
        next_phi = load_some(samples.next_features, in_sample + j, WIDTH, count)
        if direction.lam:
            z = trace(load(traces, in_traces + j, WIDTH), phi, factors.ratio)
            store(traces, in_traces + j, factors.decay * z)
        else:
            z = trace(zeros(WIDTH), phi, factors.ratio)
        store(terms.z, in_terms + j, z)
        store(terms.change, in_terms + j, feature_change(phi, next_phi, factors.discount))
        return dot(phi, phi), dot(next_phi, next_phi)

    # One loop, by flat indices, since for short vectors loops and indexing are the main cost.
    row = stream = n_ended = 0
    largest = 0.0
    for sample in range(start * n_streams, (start + len(sizes)) * n_streams):
        term = row * n_terms * n_viewers + stream
        starts = sample * d, term * width, stream * traces.shape[2]
        factors = _factors(direction, samples, sample)
        squares, next_squares = fill(starts, factors, last_piece, d - last_piece)
        j = 0
        while j < last_piece:
            more, next_more = fill(starts, factors, j, WIDTH)
            squares += more
            next_squares += next_more
            j = next_index(j, WIDTH)

        size = total(squares)
        next_size = 0.0 if factors.is_terminal else total(next_squares)
        largest = max(largest, max(factors.ratio, 1.0) * size, next_size)
        if factors.is_terminal and size > 0:  # an absent agent is terminated at every step
            n_ended += 1
        stream += 1
        if stream == n_streams:
            sizes[np.uint64(row)] = largest
            row += 1
            stream = 0
            largest = 0.0
    return n_ended


@rule
def add_reward_rate(terms: Terms, row: int, d: int, pace: float) -> None:
    """Take mu, which is entry d of w, from the TD error, and move it by `pace` (r - mu)."""
    z, change = terms.z[row], terms.change[row]
    n_copies = terms.n_rewarded // 2
    for b in range(n_copies):
        rate_term = n_copies + b
        for v in range(z.shape[1]):
            change[b, v, d] = -1.0
            change[rate_term, v, d] = -1.0
            z[rate_term, v, d] = pace


@rule
def add_correction(
    direction: Direction, samples: Samples, t: int, terms: Terms, row: int, pace: float
) -> None:
    """Move w by -gamma (1 - lam) (z . h) phi' too, and h by `pace` (delta z - (phi . h) phi)."""
    _, n_copies, n_viewers, d = samples.features.shape
    z, change = terms.z[row], terms.change[row]
    for b in range(n_copies):
        w_term = n_copies + b
        h_term = 2 * n_copies + b
        for v in range(n_viewers):
            factors = _factors(direction, samples, (t * n_copies + b) * n_viewers + v)
            phi, next_phi = samples.features[t, b, v], samples.next_features[t, b, v]
            j = np.uint64(0)  # unsigned, which spares eight tests for a negative index
            while j < d:
                in_h = j + np.uint64(d)
                z[b, v, in_h] = pace * z[b, v, j]
                change[w_term, v, in_h] = z[b, v, j]
                z[w_term, v, j] = (factors.decay - factors.discount) * next_phi[j]
                change[h_term, v, in_h] = phi[j]
                z[h_term, v, in_h] = -pace * phi[j]
                j = next_index(j, 1)


@rule
def rewarded_copy(m: int, terms: Terms, rewards: Floats) -> int:
    """The copy of the environment whose reward is in term m, or -1 if it holds none."""
    n_copies = rewards.shape[1]
    if m == 0 or m < n_copies:  # the first test lets the compiler drop the rest
        return m
    return m - n_copies if m < terms.n_rewarded else -1


@rule
def find_directions(
    terms: Terms,
    t: int,
    delta: Floats,
    g: Floats,
    first: int,
    stop: int,
    is_own_view: bool,
    span: int,
    nothing: Simd,
) -> None:
    """Write g, the sum of delta z over the terms, for agents `first` to `stop`: a matrix product.

    It keeps a piece of each of four agents' sums in registers. `nothing` is such a piece, of zeros.
    """

    def with_term(sums: Simd, m: int, i: int, j: int) -> Simd:
        z = load_fixed(terms.z, (t, m, i if is_own_view else 0, j), nothing)
        return add_product(sums, delta[np.uint64(m), np.uint64(i)], z)

    while first < stop:
        # The last agent stands in for any that a group lacks.
        last = stop - 1
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        j = 0
        while j < span:
            a = b = c = d = nothing
            m = 0
            while m < len(delta):
                a = with_term(a, m, first, j)
                b = with_term(b, m, second, j)
                c = with_term(c, m, third, j)
                d = with_term(d, m, fourth, j)
                m = next_index(m, 1)
            store(g, (first, j), a)
            store(g, (second, j), b)
            store(g, (third, j), c)
            store(g, (fourth, j), d)
            j = next_index(j, length_of(nothing))
        first += GROUP
