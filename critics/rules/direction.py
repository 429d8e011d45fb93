"""The direction in which a sample moves an agent's weights.

    z     <- rho (gamma lam z + phi)                the trace, which restarts with each episode
    delta  = r + (gamma phi' - phi) . w             the TD error, with no phi' after termination
    g      = delta z

Every direction is a sum of terms of that form, (r + change . w) z. Each copy of the environment
gives one. An average reward or a gradient correction adds entries to w, and terms that use them.
So schemes and least squares need to know of neither.
"""

from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.kernels.simd import Simd, add_scaled, dot, onward, total
from marlpe.critics.kernels.simd_arrays import (
    WIDTH,
    aligned_zeros,
    load,
    load_fixed,
    load_some,
    padded,
    store,
)
from marlpe.critics.rules.samples import Samples


class Direction(NamedTuple):
    """The settings that decide a direction."""

    gamma: float
    lam: float
    centres: bool  # w ends with the average reward, mu
    corrects: bool  # w ends with the d entries of the gradient correction, h


class Terms(NamedTuple):
    """The M terms of each of some time steps. V is 1 in the shared view, and N in the own view."""

    z: Floats  # (T, M, V, padded entries)
    change: Floats  # the same
    n_rewarded: int  # the first so many terms hold a reward


class Errors(NamedTuple):
    """One agent's r + change . w, for each term."""

    first: float  # read once, and not again for each part of the vector
    delta: Floats
    n_terms: int


@rule
def n_entries(direction: Direction, n_features: int) -> int:
    """The length of w."""
    return n_features * (1 + direction.corrects) + direction.centres


def blank_terms(direction: Direction, shape: tuple[int, ...], most_numbers: int) -> Terms:
    """Room for features of this shape: for as many steps as fit in so many numbers, or for one."""
    n_steps, n_copies, n_viewers, d = shape
    n_rewarded, width = n_copies * (1 + direction.centres), padded(n_entries(direction, d))
    n_terms = n_rewarded + 2 * n_copies * direction.corrects
    n_steps = max(1, min(n_steps, most_numbers // (n_terms * n_viewers * width)))
    z, change = aligned_zeros((2, n_steps, n_terms, n_viewers, width))
    return Terms(z, change, n_rewarded)


@rule
def observe(
    direction: Direction, samples: Samples, start: int, carried: Floats, terms: Terms, sizes: Floats
) -> int:
    """Fill in the TD terms of the time steps from `start`, one for each of `sizes`.

    `sizes` gets each step's largest |phi|^2, of states and next states, and `carried` what the
    traces keep for the next step. Returns how many episodes terminated.
    """
    (_, n_copies, n_viewers, d), (_, n_terms, _, width) = samples.features.shape, terms.z.shape
    n_streams, last, n_ended = n_copies * n_viewers, (d - 1) // WIDTH * WIDTH, 0

    def fill(places: Any, factors: Any, j: int, count: int) -> Any:
        (given, term, trace), (discount, decay, ratio) = places, factors
        phi = load_some(samples.features, given + j, WIDTH, count)
        next_phi = load_some(samples.next_features, given + j, WIDTH, count)
        z = ratio * phi
        if direction.lam:
            z += ratio * load(carried, trace + j, WIDTH)
            store(carried, trace + j, decay * z)
        store(terms.z, term + j, z)
        store(terms.change, term + j, discount * next_phi - phi)
        return dot(phi, phi), dot(next_phi, next_phi)

    # One loop, by flat indices, since for short vectors loops and indexing are the main cost.
    row, stream, largest = 0, 0, 0.0
    for sample in range(start * n_streams, (start + len(sizes)) * n_streams):
        term = row * n_terms * n_viewers + stream
        places = sample * d, term * width, stream * carried.shape[2]
        stopped, factors = _circumstances(direction, samples, sample)
        (squares, next_squares), j = fill(places, factors, last, d - last), 0
        while j < last:
            more, next_more = fill(places, factors, j, WIDTH)
            squares, next_squares, j = squares + more, next_squares + next_more, onward(j, WIDTH)
        size = total(squares)
        largest = max(largest, max(factors[2], 1.0) * size, 0.0 if stopped else total(next_squares))
        n_ended += stopped and size > 0  # an absent agent is terminated at every step
        stream += 1
        if stream == n_streams:
            sizes[np.uint64(row)], row, stream, largest = largest, row + 1, 0, 0.0
    return n_ended


@rule
def centre(terms: Terms, row: int, d: int, pace: float) -> None:
    """Take mu from the TD error, and move it by `pace` (r - mu)."""
    z, change, n_copies = terms.z[row], terms.change[row], terms.n_rewarded // 2
    for b in range(n_copies):
        for v in range(z.shape[1]):
            change[b, v, d] = change[n_copies + b, v, d] = -1.0
            z[n_copies + b, v, d] = pace


@rule
def correct(
    direction: Direction, samples: Samples, t: int, terms: Terms, row: int, pace: float
) -> None:
    """Move w by -gamma (1 - lam) (z . h) phi' too, and h by `pace` (delta z - (phi . h) phi)."""
    _, n_copies, n_viewers, d = samples.features.shape
    z, change = terms.z[row], terms.change[row]
    for b in range(n_copies):
        second, third = n_copies + b, 2 * n_copies + b
        for v in range(n_viewers):
            sample = (t * n_copies + b) * n_viewers + v
            _, (discount, decay, _) = _circumstances(direction, samples, sample)
            phi, next_phi = samples.features[t, b, v], samples.next_features[t, b, v]
            j = np.uint64(0)  # unsigned, which spares eight tests for a negative index
            while j < d:
                k = j + np.uint64(d)
                z[b, v, k], change[second, v, k] = pace * z[b, v, j], z[b, v, j]
                z[second, v, j] = (decay - discount) * next_phi[j]
                z[third, v, k], change[third, v, k] = -pace * phi[j], phi[j]
                j = onward(j, 1)


@rule
def rewarded_copy(m: int, terms: Terms, rewards: Floats) -> int:
    """The copy of the environment whose reward is in term m, or -1 if it holds none."""
    if m == 0 or m < rewards.shape[1]:
        return m
    return m - rewards.shape[1] if m < terms.n_rewarded else -1


@rule
def summed(terms: Terms, place: tuple[int, int, int], errors: Errors, like: Simd) -> Simd:
    """Some entries of an agent's g, at a (time step, viewer, entry)."""
    (t, viewer, j), (first, delta, n_terms) = place, errors
    g = (first * load_fixed(terms.z, (t, 0, viewer, j), like),)
    for m in range(1, n_terms):
        g = add_scaled(g, delta[m], (load_fixed(terms.z, (t, m, viewer, j), like),))
    return g[0]


@rule
def _circumstances(
    direction: Direction, samples: Samples, sample: int
) -> tuple[bool, tuple[float, float, float]]:
    """Whether a sample terminated, the next state's discount, the trace's decay, and the ratio."""
    place = np.uint64(sample)
    stopped = len(samples.terminated) > 0 and samples.terminated.flat[place]
    cut = len(samples.truncated) > 0 and samples.truncated.flat[place]
    discount = 0.0 if stopped else direction.gamma
    ratio = samples.ratios.flat[place] if len(samples.ratios) else 1.0
    return bool(stopped), (discount, 0.0 if cut else discount * direction.lam, ratio)
