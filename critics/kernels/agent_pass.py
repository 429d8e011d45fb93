"""One pass over some agents, compiled for one scheme and layout.

A pass applies one of the scheme's rules to each agent. While each new weight is still in a
register, it also goes into the TD errors of the next time step, which so need no pass of their own.

Agents go in groups of four, side by side through their entries. The four share each load of a term,
none waits for its own last sum, and their errors are added up together.
"""

from collections.abc import Callable
from typing import NamedTuple

from numpy import uint64

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.layout import Buffers, Layout, Pieces
from marlpe.critics.kernels.simd import (
    GROUP,
    Simd,
    add_product,
    next_index,
    scaled,
    several,
    total,
    totals,
    zeros,
)
from marlpe.critics.kernels.simd_arrays import (
    load,
    load_each,
    load_fixed,
    load_some,
    store,
    store_each,
)
from marlpe.critics.kernels.terms import Terms, find_directions, rewarded_copy
from marlpe.critics.kernels.weighted_sum import Mixing, hear
from marlpe.critics.rules.direction import td_error
from marlpe.critics.rules.scheme import Scheme, Step

NO_RULE, LEARN, MERGE = range(3)  # what a pass applies


class PassInput(NamedTuple):
    """What a pass reads."""

    terms: Terms
    rewards: Floats  # (T, B, N)
    mixing: Mixing
    sent: Floats  # the round's messages
    step: Step
    t: int  # the row of the time step whose direction the rule gets
    next_scale: float  # of the time step t + 1, whose errors are found


def pass_over_agents(scheme: Scheme, layout: Layout) -> Callable[..., float]:
    """The rule for a pass over agents `first` to `stop`, which returns their sum of squared errors.

    Give it constants for `action` and `finds_errors`, and the compiler drops the other branches.
    Where a direction has several terms, it first adds them up, and it ends with one more pass for
    the errors of each further term.
    """
    pieces = Pieces.of(layout.span, scheme.n_sent)
    over_groups = _pass_over_groups(scheme, layout, pieces)
    if layout.has_one_term:
        return over_groups

    # Compiled code can read a closure's plain values, but not the fields of its tuples.
    span, is_own_view, shared_length = layout.span, layout.is_own_view, pieces.shared
    directed_action = MERGE if scheme.learn is None else LEARN  # the one whose rule gets g

    @rule
    def over_agents(
        action: int, finds_errors: bool, given: PassInput, buffers: Buffers, first: int, stop: int
    ) -> float:
        delta, g = buffers.delta, buffers.directions
        if action == directed_action:
            nothing = zeros(shared_length)
            find_directions(given.terms, given.t, delta, g, first, stop, is_own_view, span, nothing)
        squares = over_groups(action, finds_errors, given, buffers, first, stop, 0)
        if finds_errors:
            for m in range(1, len(delta)):
                squares += over_groups(NO_RULE, True, given, buffers, first, stop, m)
        return squares

    return over_agents


def _pass_over_groups(scheme: Scheme, layout: Layout, pieces: Pieces) -> Callable[..., float]:
    """As `pass_over_agents`, for the errors in the term m."""
    on_piece = _pass_over_piece(scheme, layout, pieces)
    span = layout.span
    part, merged_length, shared_length = pieces

    @rule
    def over_groups(
        action: int,
        finds_errors: bool,
        given: PassInput,
        buffers: Buffers,
        i: int,
        stop: int,
        m: int = 0,
    ) -> float:
        length = merged_length if action == MERGE else shared_length
        delta = buffers.delta
        squares = zeros(GROUP)
        while i < stop:
            # The four agents' last errors, and their sums towards the next.
            delta_a, delta_b = delta[0, uint64(i)], delta[0, uint64(i + 1)]
            delta_c, delta_d = delta[0, uint64(i + 2)], delta[0, uint64(i + 3)]
            a = b = c = d = zeros(part)
            j = 0
            while j < span:
                same = action, finds_errors, given, buffers, m, j, length
                a = on_piece(*same, i, delta_a, a)
                if i + 1 < stop:
                    b = on_piece(*same, i + 1, delta_b, b)
                    if i + 2 < stop:
                        c = on_piece(*same, i + 2, delta_c, c)
                        if i + 3 < stop:
                            d = on_piece(*same, i + 3, delta_d, d)
                j = next_index(j, length) if length < span else span  # one piece needs no loop
            if finds_errors:
                next_step = given.terms, given.rewards, given.t + 1, given.next_scale
                squares += note_errors(*next_step, buffers, m, i, stop - i, totals((a, b, c, d)))
            i = next_index(i, GROUP)
        return total(squares)

    return over_groups


def _pass_over_piece(scheme: Scheme, layout: Layout, pieces: Pieces) -> Callable[..., Simd]:
    """The rule for `length` of agent i's entries, from j on, and the term m.

    It applies the action, and returns `products` + change * w. `delta` is the agent's last error.
    """
    learn, merge = scheme.learn, scheme.merge
    n_kept, n_sent = len(scheme.keeps), scheme.n_sent
    is_own_view, has_one_term = layout.is_own_view, layout.has_one_term
    part, merged_length = pieces.part, pieces.merged

    @rule
    def on_piece(
        action: int,
        finds_errors: bool,
        given: PassInput,
        buffers: Buffers,
        m: int,
        j: int,
        length: int,
        i: int,
        delta: float,
        products: Simd,
    ) -> Simd:
        terms, t, step, kept = given.terms, given.t, given.step, buffers.kept
        viewer = i if is_own_view else 0

        def direction(k: int, like: Simd) -> Simd:
            if has_one_term:
                return scaled(delta, load_fixed(terms.z, (t, 0, viewer, k), like))
            return load(buffers.directions, (i, k), like)

        if action == MERGE:
            piece = zeros(merged_length)
            heard = hear(given.mixing, given.sent, several(piece, n_sent), i, j)
            old = load_each(buffers.before, (i, j), several(piece, n_kept))
            g = direction(j, piece) if learn is None else piece
            store_each(kept, (i, j), merge(old, heard, g, step))
        for offset in range(0, length, part):
            k = j + offset
            if learn is not None and action == LEARN:
                old_part = load_each(kept, (i, k), several(products, n_kept))
                store_each(kept, (i, k), learn(old_part, direction(k, products), step))
            if finds_errors:
                change = load_fixed(terms.change, (t + 1, m, viewer, k), products)
                products = add_product(products, change, load(kept, (0, i, k), products))
        return products

    return on_piece


@rule
def note_errors(
    terms: Terms,
    rewards: Floats,
    t: int,
    scale: float,
    buffers: Buffers,
    m: int,
    i: int,
    n_left: int,
    value_changes: Simd,
) -> Simd:
    """Write down the errors of the group from agent i on, in the term m. Return their squares."""
    b = rewarded_copy(m, terms, rewards)
    if b < 0:
        four_rewards = zeros(GROUP)
    elif n_left >= GROUP:
        four_rewards = load_fixed(rewards, (t, b, i), GROUP)
    else:
        four_rewards = load_some(rewards, (t, b, i), GROUP, n_left)
    deltas = td_error(four_rewards, value_changes)
    squares = deltas * deltas
    store(buffers.delta, (m, i), scale * deltas)
    if m == b:  # the term is a copy's TD error
        store(buffers.error_squares, i, load(buffers.error_squares, i, GROUP) + squares)
    return squares
