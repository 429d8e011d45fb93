"""A scheme's rules, compiled into one loop over time steps and agents.

From one round to the next, no agent needs another. So the loop takes a block of agents through all
those steps while their weights are in the processor's fastest cache, and then the next block.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.compiling import callback, rule
from marlpe.critics.graphs.rounds import NO_LINKS, Links
from marlpe.critics.kernels.agent_pass import LEARN, MERGE, NO_RULE, Moment, visiting
from marlpe.critics.kernels.layout import Layout, Work
from marlpe.critics.kernels.simd import REGISTER, several, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, copy_into, load_each, store_each
from marlpe.critics.kernels.step import Plan, is_sound
from marlpe.critics.kernels.weighted_sum import fetch_ghosts
from marlpe.critics.rules.direction import Terms
from marlpe.critics.rules.scheme import Scheme, Step

_IN_CACHE = 2**11  # numbers that a block of agents keeps


class Clock(NamedTuple):
    """Where a sweep starts, and the numbers that hold throughout."""

    time: int
    turn: int  # the place of the next round in the links
    period: int
    constant: float
    error_limit: float


@cache
def compiled_sweep(scheme: Scheme, layout: Layout) -> Any:
    """A `callback` that takes the time steps of a plan, and adds their squared errors to it.

    If the plan has a single step, and its errors are past the limit, `kept` stays as it was.
    It returns 1, or 0 if an exchange between MPI ranks was interrupted.
    """
    visit, send, learns = visiting(scheme, layout), scheme.send, scheme.learn is not None
    width, is_spread, has_outbox = layout.width, layout.is_spread, layout.has_outbox(scheme)
    n_kept, n_sent = len(scheme.keeps), scheme.n_sent
    in_cache = max(1, _IN_CACHE // (n_kept * width * REGISTER)) * REGISTER
    lag = int(not scheme.talks_first)  # a round that ends one time step is held as the next opens

    @rule
    def send_all(kept: Floats, outbox: Floats, step: Step) -> None:
        for i in range(kept.shape[1]):
            for j in range(0, width, WIDTH):
                old = load_each(kept, (i, j), several(zeros(WIDTH), n_kept))
                store_each(outbox, (i, j), old[:n_sent] if send is None else send(old, step))

    def sweep(
        terms: Terms, rewards: Floats, plan: Plan, links: Links, work: Work, clock: Clock
    ) -> int:
        (kept, pending, before, outbox, delta), (time, turn, period, constant, limit) = work, clock
        # This check never fails, but past it the compiler knows the width, and simplifies indices.
        for array in (kept, before, outbox, terms.z[0], terms.change[0]):
            if array.shape[2] != width:
                return 0

        def step_at(t: int) -> Step:
            return Step(plan.step_sizes[np.uint64(t)], constant, time + t)

        def moment(turn: int, step: Step, t: int) -> Moment:
            scale = plan.scales[np.uint64(min(t + 1, len(plan.scales) - 1))]
            return Moment(terms, rewards, links, turn, step, t, scale)

        n_agents, n_steps, start, has_swapped = kept.shape[1], len(plan.squares), 0, False
        block = in_cache if n_steps > 1 else n_agents
        next_round = period - 1 - time % period + lag if period else n_steps + 1
        while start < n_steps or (lag and start == next_round):
            talks = start == next_round
            step = step_at(start - lag * talks)
            if talks:
                if is_spread and start and not is_sound(plan, start - 1, limit):
                    return 1  # before other ranks catch it, and report a later step
                if has_outbox:
                    send_all(kept, outbox, step)
                if is_spread and not fetch_ghosts(links, outbox):
                    return 0
                kept, before, has_swapped = before, kept, not has_swapped
                next_round += period
            stop, work = min(next_round, n_steps), Work(kept, pending, before, outbox, delta)
            opening, last = moment(turn, step, start - 1), 0
            while last < n_agents:
                first, last = last, min(last + block, n_agents)
                if start == n_steps:
                    visit(MERGE, False, opening, work, first, last)
                    continue
                if talks:
                    squares = visit(MERGE, True, opening, work, first, last)
                else:
                    squares = visit(NO_RULE, True, opening, work, first, last)
                for t in range(start, stop):
                    plan.squares[np.uint64(t)] += squares
                    if len(plan.errors):
                        for i in range(first, last):
                            plan.errors[t, i] = delta[0, i] / plan.scales[t]
                    if n_steps == 1 and not is_sound(plan, 0, limit):
                        return 1
                    now = moment(turn, step_at(t), t)
                    if learns and t + 1 < stop:
                        squares = visit(LEARN, True, now, work, first, last)
                    elif learns:
                        visit(LEARN, False, now, work, first, last)
            start, turn = stop, min(turn + talks, len(links.weights) - 1)
        if has_swapped:
            copy_into(before, kept)
        return 1

    rules = scheme.learn, send, scheme.merge
    names = [f"{each.__module__}.{each.__qualname__}" for each in rules if each]
    return callback(sweep, _example(), f"{names} {n_kept} {n_sent} {lag} {layout}")


def _example() -> tuple[Any, ...]:
    row, table, stack, terms = (np.zeros((1,) * n_axes) for n_axes in (1, 2, 3, 4))
    plan, work = Plan(row, row, row, row, table), Work(stack, stack, stack, stack, table)
    return Terms(terms, terms, 0), stack, plan, NO_LINKS, work, Clock(0, 0, 0, 0.0, 0.0)
