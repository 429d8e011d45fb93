"""A scheme's rules, compiled into one sweep over a stretch of time steps and all agents.

From one round to the next, no agent needs another. So a sweep takes a block of agents through all
those steps while their weights are in the processor's fastest cache, and then the next block.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import callback, rule
from marlpe.critics.kernels.agent_pass import LEARN, MERGE, NO_RULE, PassInput, pass_over_agents
from marlpe.critics.kernels.divergence import is_bounded
from marlpe.critics.kernels.layout import Buffers, Layout, Stretch, blank_arrays
from marlpe.critics.kernels.simd import GROUP, next_index, several, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, copy_into, load_each, store_each
from marlpe.critics.kernels.terms import Terms
from marlpe.critics.kernels.weighted_sum import Mixing, Mixings, mixing_of
from marlpe.critics.rules.scheme import Scheme, Step

NO_PAUSE = -1
_IN_CACHE = 2**11  # numbers that a block of agents keeps


class Timing(NamedTuple):
    """Where a sweep stands among the time steps and rounds."""

    time: int  # of the stretch's first step
    period: int
    round_row: int  # of the next round, in `Mixings`
    pauses: bool  # at each round, with the messages in the outbox, for the caller to hold it
    paused_at: int  # the row at which to go on, with what was heard in the outbox; or `NO_PAUSE`


@cache
def compiled_sweep(scheme: Scheme, constants_type: Any, layout: Layout) -> Any:
    """A `callback` that takes the time steps of a stretch, and adds their squared errors to it.

    It returns the row at which it has paused, or `NO_PAUSE` once it is done or has met a blow-up.
    """
    n_constants = len(constants_type._fields)
    scheme.check_rules(Step(1.0, 0, 1, constants_type(*[1.0] * n_constants)))
    run_pass = pass_over_agents(scheme, layout)
    # Compiled code can read a closure's plain values, but not the fields of its tuples.
    send = scheme.send
    learns = scheme.learn is not None
    n_kept, n_sent = len(scheme.keeps), scheme.n_sent
    width = layout.width
    block_size = max(1, _IN_CACHE // (n_kept * width * GROUP)) * GROUP
    # A round that ends a time step is held as the next opens, in the pass that finds its errors.
    lag = 0 if scheme.talks_first else 1

    @rule
    def fill_outbox(kept: Floats, outbox: Floats, step: Step) -> None:
        for i in range(kept.shape[1]):
            for j in range(0, width, WIDTH):
                old = load_each(kept, (i, j), several(zeros(WIDTH), n_kept))
                store_each(outbox, (i, j), old[:n_sent] if send is None else send(old, step))

    def sweep(
        terms: Terms,
        rewards: Floats,
        stretch: Stretch,
        mixings: Mixings,
        buffers: Buffers,
        timing: Timing,
        constant_values: Floats,
        limit: float,
    ) -> int:
        kept, before, outbox, delta, directions, error_squares = buffers
        time, period, round_row, pauses, paused_at = timing
        constants = constants_type(*to_fixed_tuple(constant_values, n_constants))
        n_agents = kept.shape[1]
        n_steps = len(stretch.squares)
        # This check never fails, but past it the compiler knows the width, and simplifies indices.
        for array in (kept, before, outbox, terms.z[0], terms.change[0]):
            if array.shape[2] != width:
                return NO_PAUSE

        def step_at(t: int) -> Step:
            return Step(stretch.step_sizes[np.uint64(t)], time + t, period, constants)

        def pass_input(mixing: Mixing, sent: Floats, step: Step, t: int) -> PassInput:
            next_scale = stretch.scales[np.uint64(min(t + 1, n_steps - 1))]
            return PassInput(terms, rewards, mixing, sent, step, t, next_scale)

        start = 0
        next_round = period - 1 - time % period + lag if period else n_steps + 1
        if paused_at != NO_PAUSE:
            start = next_round = paused_at
        outcome = NO_PAUSE

        # Each turn of this loop is a round, if one is due, and the steps from there to the next.
        while start < n_steps or (lag and start == next_round):
            talks = start == next_round
            step = step_at(start - lag if talks else start)
            if talks:
                if pauses and start != paused_at:
                    if start == 0 or is_bounded(stretch, start - 1, limit):
                        fill_outbox(kept, outbox, step)
                        outcome = start
                    break
                if send is not None and not pauses:
                    fill_outbox(kept, outbox, step)
                kept, before = before, kept
                next_round += period
            stop = min(next_round, n_steps)
            sent = outbox if send is not None or pauses else before
            current = Buffers(kept, before, outbox, delta, directions, error_squares)
            mixing = mixing_of(mixings, round_row)
            opening = pass_input(mixing, sent, step, start - 1)

            last = 0
            while last < n_agents:
                first = last
                last = min(first + block_size, n_agents)
                if start == n_steps:
                    run_pass(MERGE, False, opening, current, first, last)
                    continue
                if talks:
                    squares = run_pass(MERGE, True, opening, current, first, last)
                else:
                    squares = run_pass(NO_RULE, True, opening, current, first, last)
                for t in range(start, stop):
                    stretch.squares[np.uint64(t)] += squares
                    if len(stretch.errors):
                        _write_errors(stretch, delta, t, first, last)
                    learning = pass_input(mixing, sent, step_at(t), t)
                    if learns and t + 1 < stop:
                        squares = run_pass(LEARN, True, learning, current, first, last)
                    elif learns:
                        run_pass(LEARN, False, learning, current, first, last)

            start = stop
            if talks:
                round_row += 1

        if kept.ctypes.data != buffers.kept.ctypes.data:
            copy_into(buffers.kept, kept)
        return outcome

    rules = scheme.learn, send, scheme.merge
    names = [f"{each.__module__}.{each.__qualname__}" for each in rules if each]
    variant = f"{names} {constants_type._fields} {n_kept} {n_sent} {lag} {layout}"
    return callback(sweep, example_arguments(), variant)


@rule
def _write_errors(stretch: Stretch, delta: Floats, t: int, i: int, stop: int) -> None:
    row = np.uint64(t)
    while i < stop:
        stretch.errors[row, np.uint64(i)] = delta[0, np.uint64(i)] / stretch.scales[row]
        i = next_index(i, 1)


def example_arguments() -> tuple[Any, ...]:
    """Arguments of the types that a sweep takes."""
    row, table, stack, terms = blank_arrays()
    return (
        Terms(terms, terms, 0),
        stack,
        Stretch(row, row, row, row, table),
        Mixings(table.astype(np.uint64), row.astype(np.uint32), table, row.astype(np.int64)),
        Buffers(stack, stack, stack, table, table, row),
        Timing(0, 0, 0, False, 0),
        row,
        0.0,
    )
