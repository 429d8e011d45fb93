"""The sweep for users' schemes, whose rules take whole arrays. One serves all schemes and sizes.

It calls the rules that have been compiled, and pauses for those that run in Python. Errors,
directions and weighted sums come from the same code either way, and so have the same bits.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import call_back, callback, kernel, rule, unchecked
from marlpe.critics.graphs.links import Links
from marlpe.critics.kernels.agent_pass import note_errors
from marlpe.critics.kernels.divergence import is_bounded
from marlpe.critics.kernels.layout import Buffers, Stretch
from marlpe.critics.kernels.simd import (
    GROUP,
    REGISTER,
    Simd,
    add_product,
    next_index,
    total,
    totals,
    zeros,
)
from marlpe.critics.kernels.simd_arrays import WIDTH, load, store
from marlpe.critics.kernels.sweep import NO_PAUSE, Timing, example_arguments
from marlpe.critics.kernels.terms import Terms, find_directions
from marlpe.critics.kernels.weighted_sum import Mixing, Mixings, hear, mixing_of

# The sweep's constants have a part for each rule: the address of its callback, or 0 if it runs in
# Python, and then the settings that it reads. A round is compiled only if `send` is.
MOST_SETTINGS = 31
LEARN_AT, SEND_AT, MERGE_AT, N_ENTRIES = (k * (1 + MOST_SETTINGS) for k in range(4))
HAS_RAISED, N_CONSTANTS = N_ENTRIES + 1, N_ENTRIES + 2


class Stacks(NamedTuple):
    """The arrays of a compiled rule, each (vectors, N, padded entries)."""

    kept: Floats
    heard: Floats
    g: Floats
    results: Floats
    room: Floats  # for copies of the first three


def n_spare(n_kept: int, n_sent: int) -> int:
    """The vectors in `Buffers.before`: g, those that are heard, and the `room`."""
    return 1 + n_sent + (n_kept + n_sent + 1)


@rule
def call_rule(part: Floats, stacks: Stacks, d: int, step: tuple[float, int, int]) -> int:
    """Run the callback of this part of the constants. Returns 0 if the rule raises.

    It gets bare addresses, since it would count its references to arrays.
    """
    kept, heard, g, results, room = stacks
    given = part[1:].ctypes.data, kept.ctypes.data, heard.ctypes.data, g.ctypes.data
    written = results.ctypes.data, room.ctypes.data
    return call_back(np.int64(part[0]), (*given, *written, *kept.shape[1:], d, *step))


@cache
def custom_sweep() -> Any:
    """As `compiled_sweep`.

    If it pauses at row t, the time step t - 1 has got as far as the compiled rules could take it.
    If all are compiled, one that raises sets `HAS_RAISED`, and ends the sweep as a blow-up would.
    Otherwise a `learn` that raises is left to Python from that time step on.
    """

    def sweep(
        terms: Terms,
        rewards: Floats,
        stretch: Stretch,
        mixings: Mixings,
        buffers: Buffers,
        timing: Timing,
        constants: Floats,
        limit: float,
    ) -> int:
        kept, outbox = buffers.kept, buffers.outbox
        g, room = buffers.before[:1], buffers.before[1 + len(outbox) :]
        heard = outbox if timing.pauses else buffers.before[1:]
        period, round_row = timing.period, timing.round_row
        _, n_agents, width = kept.shape
        all_agents = 0, n_agents, terms.z.shape[2] > 1

        def apply(place: int, results: Floats, t: int) -> None:
            step = stretch.step_sizes[t], timing.time + t, period
            d = int(constants[N_ENTRIES])
            if call_rule(constants[place:], Stacks(kept, heard, g, results, room), d, step):
                return
            if constants[SEND_AT]:
                constants[HAS_RAISED] = 1
                stretch.squares[t] = np.nan
            else:  # rounds in Python may have had side effects, so the call cannot be made again
                constants[LEARN_AT] = 0

        start = 0
        if timing.paused_at != NO_PAUSE:
            start = timing.paused_at
            if constants[SEND_AT]:
                apply(MERGE_AT, kept, start - 1)
        next_round = start + period - 1 - (timing.time + start) % period

        for t in range(start, len(stretch.squares)):
            _find_errors(terms, rewards, stretch, buffers, t)
            if constants[HAS_RAISED] or not is_bounded(stretch, t, limit):
                break
            find_directions(terms, t, buffers.delta, g[0], *all_agents, width, zeros(WIDTH))
            if constants[LEARN_AT]:
                apply(LEARN_AT, kept, t)
            if not constants[LEARN_AT]:
                return t + 1
            if t != next_round or constants[HAS_RAISED]:
                continue
            if not constants[SEND_AT]:
                return t + 1
            apply(SEND_AT, outbox, t)
            if timing.pauses:
                return t + 1
            _hear_all(mixing_of(mixings, round_row), outbox, heard)
            apply(MERGE_AT, kept, t)
            round_row += 1
            next_round += period
        return NO_PAUSE

    return callback(sweep, example_arguments(), "")


@rule
def _find_errors(terms: Terms, rewards: Floats, stretch: Stretch, buffers: Buffers, t: int) -> None:
    _, n_terms, n_viewers, width = terms.change.shape
    n_agents, scale = rewards.shape[2], stretch.scales[t]

    def with_piece(products: Simd, m: int, i: int, j: int) -> Simd:
        if i >= n_agents:
            return products
        change = load(terms.change, (t, m, i if n_viewers > 1 else 0, j), products)
        return add_product(products, change, load(buffers.kept, (0, i, j), products))

    squares = zeros(GROUP)
    for m in range(n_terms):
        for i in range(0, n_agents, GROUP):
            a = b = c = d = zeros(REGISTER)
            j = 0
            while j < width:
                a, b = with_piece(a, m, i, j), with_piece(b, m, i + 1, j)
                c, d = with_piece(c, m, i + 2, j), with_piece(d, m, i + 3, j)
                j = next_index(j, REGISTER)
            changes = totals((a, b, c, d))
            squares += note_errors(terms, rewards, t, scale, buffers, m, i, n_agents - i, changes)
    stretch.squares[t] = total(squares)
    if len(stretch.errors):
        for i in range(n_agents):
            stretch.errors[t, i] = buffers.delta[0, i] / scale


@rule
def _hear_all(mixing: Mixing, sent: Floats, heard: Floats) -> None:
    n_vectors, n_agents, width = sent.shape
    for k in range(n_vectors):
        vector = sent[k : k + 1]
        for i in range(n_agents):
            j = 0
            while j < width:
                store(heard, (k, i, j), hear(mixing, vector, (zeros(WIDTH),), i, j)[0])
                j = next_index(j, WIDTH)


@unchecked
@kernel
def _hear_once(starts: Any, senders: Any, weights: Floats, sent: Floats, heard: Floats) -> None:
    first = starts[0] if len(weights) < len(senders) else np.uint64(0)
    _hear_all(Mixing(starts, senders, weights, first), sent, heard)


def hear_round(links: Links, taken: tuple[Floats, Integers], buffers: Buffers) -> None:
    """In a pause, hold a round as the sweep would. `taken` are its weights and its graph."""
    weights, graphs = taken
    heard = buffers.before[1 : 1 + len(buffers.outbox)]
    starts = links.starts[graphs.item() * heard.shape[1] :]
    _hear_once(starts, links.senders, weights[0], buffers.outbox, heard)
    buffers.outbox[...] = heard
