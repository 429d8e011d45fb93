"""One pass over some agents, compiled for one scheme and layout.

A pass applies one of the scheme's rules to each agent. While each new weight is still in a
register, it also goes into the TD errors of the next time step, which so need no pass of their own.
"""

from collections.abc import Callable
from typing import NamedTuple

from numpy import uint64

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.layout import MOST_IN_REGISTERS, Buffers, Layout
from marlpe.critics.kernels.simd import (
    REGISTER,
    Simd,
    dot,
    next_index,
    several,
    total,
    totals,
    zeros,
)
from marlpe.critics.kernels.simd_arrays import load, load_each, load_fixed, store, store_each
from marlpe.critics.kernels.terms import AgentErrors, Terms, direction_at, rewarded_copy
from marlpe.critics.kernels.weighted_sum import Mixing, hear
from marlpe.critics.rules.direction import td_error
from marlpe.critics.rules.scheme import Scheme, Step

NO_RULE, LEARN, MERGE = range(3)  # what a pass applies
_SHORT = 16  # up to this many entries, adding up an error takes as long as the rest of a pass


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
    """The rule for a pass over agents i to `stop`, which returns the sum of their squared errors.

    Give it constants for `action` and `finds_errors`, and the compiler drops the other branches.
    """
    over_entries = _pass_over_entries(scheme, layout)
    has_one_term = layout.has_one_term
    takes_four_at_once = layout.span <= _SHORT or not has_one_term

    @rule
    def over_agents(
        action: int, finds_errors: bool, given: PassInput, buffers: Buffers, i: int, stop: int
    ) -> float:
        rewards = given.rewards
        n_copies = rewards.shape[1]  # the first so many terms are TD errors
        n_terms = 1 if has_one_term or not finds_errors else len(buffers.delta)
        squares_of_fours = zeros(REGISTER)
        squares_of_rest = -0.0

        # Four agents' sums cost little more than one's, and their errors fill a register.
        while takes_four_at_once and finds_errors and i + REGISTER <= stop:
            for m in range(n_terms):
                first = second = third = fourth = zeros(REGISTER)
                for k in range(REGISTER):  # the compiler unrolls this, and the shifts vanish
                    first, second, third = second, third, fourth
                    fourth = over_entries(action, True, given, buffers, m, i + k)
                b = rewarded_copy(m, given.terms, rewards)
                four_rewards = zeros(REGISTER)
                if b >= 0:
                    four_rewards = load_fixed(rewards, (given.t + 1, b, i), REGISTER)
                deltas = td_error(four_rewards, totals((first, second, third, fourth)))
                store(buffers.delta, (m, i), given.next_scale * deltas)
                squares_of_fours += deltas * deltas
                if has_one_term or m < n_copies:
                    so_far = load(buffers.error_squares, i, REGISTER)
                    store(buffers.error_squares, i, so_far + deltas * deltas)
            i += REGISTER

        while i < stop:
            for m in range(n_terms):
                products = over_entries(action, finds_errors, given, buffers, m, i)
                if finds_errors:
                    b = rewarded_copy(m, given.terms, rewards)
                    reward = rewards[uint64(given.t + 1), uint64(b), uint64(i)] if b >= 0 else 0.0
                    delta = td_error(reward, total(products))
                    buffers.delta[m, uint64(i)] = given.next_scale * delta
                    squares_of_rest += delta * delta
                    if has_one_term or m < n_copies:
                        buffers.error_squares[uint64(i)] += delta * delta
            i = next_index(i, 1)
        return total(squares_of_fours) + squares_of_rest

    return over_agents


def _pass_over_entries(scheme: Scheme, layout: Layout) -> Callable[..., Simd]:
    """The rule for agent i and term m. It returns a register whose `total` is change . w.

    With the term 0 it first applies the action, so that all terms see the new weights.
    """
    # Compiled code can read a closure's plain values, but not the fields of its tuples.
    learn, merge = scheme.learn, scheme.merge
    n_kept, n_sent = len(scheme.keeps), scheme.n_sent
    span, is_own_view, has_one_term = layout.span, layout.is_own_view, layout.has_one_term

    lengths_that_fit = range(REGISTER, MOST_IN_REGISTERS // n_sent + 1, REGISTER)
    length = max(each for each in lengths_that_fit if span % each == 0)  # of a piece of a vector
    learning_length = REGISTER if has_one_term else length  # only sums gain from long pieces

    @rule
    def over_entries(
        action: int, finds_errors: bool, given: PassInput, buffers: Buffers, m: int, i: int
    ) -> Simd:
        terms, t, step = given.terms, given.t, given.step
        kept, delta = buffers.kept, buffers.delta
        viewer = i if is_own_view else 0
        n_terms = 1 if has_one_term else len(delta)
        errors = AgentErrors(delta[0, uint64(i)], delta[:, uint64(i)], n_terms)
        piece = zeros(length)
        products = zeros(REGISTER)
        for j in range(0, span, length):
            if m == 0 and action == MERGE:
                heard = hear(given.mixing, given.sent, several(piece, n_sent), i, j)
                old = load_each(buffers.before, (i, j), several(piece, n_kept))
                g = direction_at(terms, t, viewer, j, errors, piece) if learn is None else piece
                store_each(kept, (i, j), merge(old, heard, g, step))
            if learn is not None and m == 0 and action == LEARN:
                for k in range(j, j + length, learning_length):
                    old_part = load_each(kept, (i, k), several(zeros(learning_length), n_kept))
                    g_part = direction_at(terms, t, viewer, k, errors, zeros(learning_length))
                    store_each(kept, (i, k), learn(old_part, g_part, step))
            if finds_errors:
                change = load_fixed(terms.change, (t + 1, m, viewer, j), piece)
                products += dot(change, load(kept, (0, i, j), piece))
        return products

    return over_entries
