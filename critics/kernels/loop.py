"""The compiled loop that joins a direction, a scheme and a network."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe._core.boxes import Box, boxed
from marlpe._core.compiling import call_back, kernel, rule, unchecked
from marlpe.critics.kernels.layout import Layout, Work
from marlpe.critics.kernels.programmes import Programme
from marlpe.critics.kernels.simd_arrays import aligned_zeros, copy_into
from marlpe.critics.kernels.state import STEPS, Memory, carve
from marlpe.critics.kernels.step import (
    Options,
    Plan,
    count_sound,
    finish,
    is_early,
    needs_finish,
    prepare,
    rounds_due,
)
from marlpe.critics.kernels.sweep import Clock, compiled_sweep
from marlpe.critics.rules.direction import Terms, blank_terms, n_entries
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.scheme import Scheme

_IN_CACHE = 2**12  # numbers in the terms that are prepared at a time


class Job(NamedTuple):
    """What a loop is built for."""

    scheme: Scheme
    options: Options
    flat: Floats  # the memory that it changes
    shapes: Integers
    n_features: int
    n_ghosts: int | None  # `None` unless the agents are spread over MPI ranks


Loop = Callable[[Box[Samples], Box[Programme]], int]
"""Returns how many rounds it held; or ~k if time step k was unsound, and then changes nothing."""


class Bench(NamedTuple):
    """All that one loop works with in every call."""

    sweep: int  # its address
    options: Options
    memory: Memory
    work: Work
    terms: Terms
    room: Floats  # for a plan
    flat: Floats
    backup: Floats


def compiled_loop(job: Job) -> Loop:
    """The loop for a scheme whose rules compile."""
    memory = carve(job.flat, job.shapes)
    return partial(_loop, bench_for(job, memory.kept, memory.pending))


def bench_for(job: Job, kept: Floats, pending: Floats) -> Box[Bench]:
    """The sweep works on these arrays: the memory's, or others that get a copy of its weights."""
    scheme, options, flat, shapes, d, n_ghosts = job
    memory = carve(flat, shapes)
    terms = blank_terms(options.direction, (_IN_CACHE, *memory.traces.shape[:2], d), _IN_CACHE)
    length, is_spread = n_entries(options.direction, d), n_ghosts is not None
    sweep = compiled_sweep(scheme, Layout.of(length, terms, pending.size > 0, is_spread))
    work = Work.around(kept, pending, scheme.n_sent, n_ghosts or 0, terms.z.shape[1])
    room, backup = np.zeros((4, len(terms.z))), aligned_zeros(flat.shape)
    return boxed(Bench(sweep.address, options, memory, work, terms, room, flat, backup))


@rule
def _learn(bench: Bench, samples: Samples, programme: Programme) -> int:
    options, memory, flat, backup = bench.options, bench.memory, bench.flat, bench.backup
    first, n_steps, start = int(memory.running[STEPS]), len(samples.rewards), 0
    finishes = needs_finish(options, memory)
    # The sweep checks a single step before it takes it, which spares saving the largest part.
    unsaved = memory.kept.size if n_steps == 1 and not is_early(options, first) else 0
    copy_into(backup[unsaved:], flat[unsaved:])
    while start < n_steps:
        is_stepwise = finishes or is_early(options, first + start)
        count = 1 if is_stepwise else min(n_steps - start, len(bench.terms.z))
        done = take_steps(bench, samples, programme, start, count)
        if done < count:
            copy_into(flat[unsaved:], backup[unsaved:])
            return ~(first + start + done)
        if finishes:
            finish(options, memory, samples.features.shape[3])
        start += count
    return rounds_due(options.period, first, n_steps)


@rule
def take_steps(bench: Bench, samples: Samples, programme: Programme, start: int, count: int) -> int:
    """Prepare and sweep so many time steps of the samples, and return how many were sound."""
    (sweep, options, memory, work, terms, room, _, _), links = bench, programme.links
    time, errors = int(memory.running[STEPS]), programme.errors[start:]
    plan = Plan(room[0, :count], room[1, :count], room[2, :count], room[3, :count], errors)
    limit = prepare(options, memory, samples, programme, start, terms, plan)
    if work.kept.ctypes.data != memory.kept.ctypes.data:  # as in `plain.py`
        copy_into(work.kept[0], memory.kept[0])
    turn = min(rounds_due(options.period, time - start, start), len(links.weights) - 1)
    clock = Clock(time, turn, options.period, options.constant, limit)
    has_run = call_back(sweep, (terms, samples.rewards[start:], plan, links, work, clock))
    return count_sound(plan, limit) if has_run else 0


@unchecked
@kernel
def _loop(bench: Box[Bench], samples: Box[Samples], programme: Box[Programme]) -> int:
    return _learn(bench.content, samples.content, programme.content)
