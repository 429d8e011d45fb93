"""One pass over some agents, compiled for one scheme and layout.

A pass applies one of the scheme's rules. While each new weight is still in a register, it also goes
into the next errors, so that those need no pass of their own.
"""

from collections.abc import Callable
from typing import NamedTuple

from numpy import uint64

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.graphs.rounds import Links
from marlpe.critics.kernels.layout import MOST_IN_REGISTERS, Layout, Work
from marlpe.critics.kernels.simd import REGISTER, Simd, dot, onward, several, total, totals, zeros
from marlpe.critics.kernels.simd_arrays import load, load_each, load_fixed, store, store_each
from marlpe.critics.kernels.weighted_sum import hear, hear_running_sums
from marlpe.critics.rules.direction import Errors, Terms, rewarded_copy, summed
from marlpe.critics.rules.scheme import Scheme, Step

NO_RULE, LEARN, MERGE = range(3)
_SHORT = 16  # up to this many entries, adding up an error takes as long as the rest of a visit


class Moment(NamedTuple):
    """What a pass reads."""

    terms: Terms
    rewards: Floats
    links: Links
    turn: int  # the place of the round in the links
    step: Step
    t: int  # the time step whose direction the rule gets
    scale: float  # of the next one, whose errors are found


def visiting(scheme: Scheme, layout: Layout) -> Callable[..., float]:
    """The rule for a pass over agents i to `stop`, which returns the sum of its squared errors.

    Give it constants for `action` and `finds_errors`, and the compiler drops the other branches.
    """
    visit, has_one_term = _visiting_one(scheme, layout), layout.has_one_term
    in_fours = layout.span <= _SHORT or not has_one_term

    @rule
    def visit_all(
        action: int, finds_errors: bool, now: Moment, work: Work, i: int, stop: int
    ) -> float:
        delta, rewards, squares, rest = work.delta, now.rewards, zeros(REGISTER), -0.0
        n_terms = 1 if has_one_term or not finds_errors else len(delta)
        while in_fours and finds_errors and i + REGISTER <= stop:
            for m in range(n_terms):
                p = q = r = s = zeros(REGISTER)
                for k in range(REGISTER):
                    p, q, r, s = q, r, s, visit(action, True, now, work, m, i + k)  # unrolled
                four, b = totals((p, q, r, s)), rewarded_copy(m, now.terms, rewards)
                if b >= 0:
                    four += load_fixed(rewards, (now.t + 1, b, i), REGISTER)
                store(delta, (m, i), now.scale * four)
                squares += four * four
            i += REGISTER
        while i < stop:
            for m in range(n_terms):
                products = visit(action, finds_errors, now, work, m, i)
                if finds_errors:
                    one, b = total(products), rewarded_copy(m, now.terms, rewards)
                    if b >= 0:
                        one += rewards[uint64(now.t + 1), uint64(b), uint64(i)]
                    delta[m, uint64(i)] = now.scale * one
                    rest += one * one
            i = onward(i, 1)
        return total(squares) + rest

    return visit_all


def _visiting_one(scheme: Scheme, layout: Layout) -> Callable[..., Simd]:
    """The rule that finds change . w for agent i and term m. For term 0 it first acts."""
    learn, merge, n_kept, n_sent = scheme.learn, scheme.merge, len(scheme.keeps), scheme.n_sent
    span, is_own, has_one_term = layout.span, layout.is_own, layout.has_one_term
    listen, has_outbox = hear_running_sums if layout.is_lossy else hear, layout.has_outbox(scheme)
    length = max(
        k for k in range(REGISTER, MOST_IN_REGISTERS // n_sent + 1, REGISTER) if span % k == 0
    )
    piece = REGISTER if has_one_term else length  # only sums gain from long lanes

    @rule
    def visit(action: int, finds_errors: bool, now: Moment, work: Work, m: int, i: int) -> Simd:
        terms, _, links, turn, step, t, _ = now
        kept, pending, before, outbox, delta = work
        lanes, products, viewer = zeros(length), zeros(REGISTER), i * is_own
        vectors, message = several(lanes, n_kept), several(lanes, n_sent)
        errors = Errors(delta[0, uint64(i)], delta[:, uint64(i)], 1 if has_one_term else len(delta))
        for j in range(0, span, length):
            if m == 0 and action == MERGE:
                sent = outbox if has_outbox else before
                heard = listen(links, turn, sent, message, pending, i, j)
                g = summed(terms, (t, viewer, j), errors, lanes) if learn is None else lanes
                store_each(kept, (i, j), merge(load_each(before, (i, j), vectors), heard, g, step))
            if learn is not None and m == 0 and action == LEARN:
                for k in range(j, j + length, piece):
                    old = load_each(kept, (i, k), several(zeros(piece), n_kept))
                    g = summed(terms, (t, viewer, k), errors, zeros(piece))
                    store_each(kept, (i, k), learn(old, g, step))
            if finds_errors:
                change = load_fixed(terms.change, (t + 1, m, viewer, j), lanes)
                products += dot(change, load(kept, (0, i, j), lanes))
        return products

    return visit
