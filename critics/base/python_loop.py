"""The loop of `driver.py` in plain Python, for rules that take whole arrays."""

from typing import Any

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.boxes import Box
from marlpe._core.compiling import kernel, rule, unchecked
from marlpe.critics.kernels.loop import Bench, Job, Loop, bench_for, take_steps
from marlpe.critics.kernels.programmes import Programme, row_of
from marlpe.critics.kernels.simd_arrays import aligned_zeros
from marlpe.critics.kernels.state import STEPS
from marlpe.critics.kernels.step import finish, needs_finish, rounds_due
from marlpe.critics.kernels.weighted_sum import exchange
from marlpe.critics.rules.direction import n_entries
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors


@rule
def _record(kept: Vectors, g: Vector, step: Step) -> Vectors:
    return kept[0], g


@rule
def _ignore(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    return kept


# Compiled code still finds the direction, by running this on a copy of the weights.
_RECORDER = Scheme(keeps=("weights", "direction"), learn=_record, merge=_ignore)


def plain_loop(job: Job) -> Loop:
    """What `compiled_loop` gives, for a scheme whose rules are ordinary functions."""
    scheme, options, flat, ((_, n_agents, room), *_), d, n_ghosts = job
    recorded, width = aligned_zeros((2, n_agents, room)), n_entries(options.direction, d)
    alone = job._replace(scheme=_RECORDER, options=options._replace(period=0), n_ghosts=None)
    bench = bench_for(alone, recorded, recorded[:0])
    memory, backup = bench.content.memory, bench.content.backup
    sent = np.zeros((scheme.n_sent, n_agents + (n_ghosts or 0), room))
    kept, outbox = tuple(memory.kept[..., :width]), tuple(sent[:, :n_agents, :width])
    g = recorded[1, :, :width]

    def learn(samples: Box[Samples], programme: Box[Programme]) -> int:
        (_, sizes, links, _), n_steps = programme.content, len(samples.content.rewards)
        first, turn = int(memory.running[STEPS]), 0

        def talk(g: Floats | None) -> None:
            message = scheme.send(_copies(kept), step) if scheme.send else kept[: scheme.n_sent]
            write(outbox, message)
            stack = exchange(links, turn, sent, memory.pending)
            heard = tuple([stack[k, :, :width] for k in range(len(stack))])
            write(kept, scheme.merge(_copies(kept), heard, g, step))

        for t in range(n_steps):
            size = sizes.item(row_of(programme.content, first + t), 0)
            step = Step(size, options.constant, first + t)
            is_due = rounds_due(options.period, first + t, 1)
            if is_due and scheme.talks_first:
                talk(None)
            if not _begin(bench, samples, programme, t):
                return ~step.time
            if scheme.learn:
                write(kept, scheme.learn(_copies(kept), g.copy(), step))
            if is_due and not scheme.talks_first:
                talk(g.copy())
            turn = min(turn + is_due, len(links.weights) - 1)
            if needs_finish(options, memory):
                _finish(bench, d)
        # No error has yet shown what the last step's rules gave.
        is_finite = np.isfinite(flat).all()
        return rounds_due(options.period, first, n_steps) if is_finite else ~(first + n_steps - 1)

    def loop(samples: Box[Samples], programme: Box[Programme]) -> int:
        backup[:], outcome = flat, -1
        try:
            return (outcome := learn(samples, programme))
        finally:
            if outcome < 0:
                flat[:] = backup

    return loop


def _copies(vectors: Vectors) -> Vectors:
    """A rule may change its arguments, or return them in another order."""
    return tuple(map(np.ndarray.copy, vectors))


def write(places: Any, vectors: Vectors) -> None:
    """Put a rule's results in their places. Each may be a number, or a column."""
    for k, place in enumerate(places):
        place[...] = vectors[k]


@unchecked
@kernel
def _begin(bench: Box[Bench], samples: Box[Samples], programme: Box[Programme], t: int) -> bool:
    """Record the direction of time step t, and say whether all is sound."""
    return take_steps(bench.content, samples.content, programme.content, t, 1) == 1


@unchecked
@kernel
def _finish(bench: Box[Bench], d: int) -> None:
    finish(bench.content.options, bench.content.memory, d)
