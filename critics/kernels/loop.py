"""The TD loop, which joins a direction, a scheme and the rounds of a network.

It hears in one of two ways. Given the rounds' weights, it takes the weighted sums itself. Without
them it pauses at each round, and the caller says what the agents heard. That caller is a kernel
which runs a channel's stages, or else Python. Local steps are compiled either way.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import call_back, kernel, rule, unchecked
from marlpe.critics.boxes import Box, boxed
from marlpe.critics.graphs.links import Links
from marlpe.critics.graphs.rounds import ONE_GRAPH
from marlpe.critics.kernels.divergence import count_bounded, error_limit
from marlpe.critics.kernels.layout import Buffers, Layout, LoopSettings, Stretch
from marlpe.critics.kernels.simd_arrays import aligned_zeros, padded
from marlpe.critics.kernels.stages.round import Chances, Stages, hold_round
from marlpe.critics.kernels.state import STEPS, StateArrays, TDState
from marlpe.critics.kernels.sweep import NO_PAUSE, Timing
from marlpe.critics.kernels.terms import Terms
from marlpe.critics.kernels.time_steps import (
    after_step,
    further_terms,
    is_early,
    prepare,
    shrink_after_tiny_start,
)
from marlpe.critics.kernels.weighted_sum import Mixings
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.scheme import rounds_due

NO_ERRORS = np.zeros((0, 0))
_FEWEST_PREPARED, _MOST_PREPARED = 2**12, 2**15  # numbers in the terms of a stretch
_DONE, _PAUSED = -1, -2  # what the kernel returns, unless it is the time step of a blow-up
# A bookmark holds the time of the call's first sample, the stretch's first, the sweep's row, and
# the rounds that stages have held in this call.
_FIRST_TIME, _START, _PAUSED_AT, _N_HELD = range(4)


class _Workspace(NamedTuple):
    """All that one loop works with in every call."""

    sweep: int  # its address
    further_terms: int  # the same, or 0 if there is no need of it
    after_step: int  # likewise
    settings: LoopSettings
    state: StateArrays
    buffers: Buffers
    terms: Terms
    stretch_rows: Floats  # room for the first four fields of a `Stretch`
    starts: NDArray[np.uint64]  # of the links, as in `Mixings`
    senders: NDArray[np.uint32]
    pauses: bool
    bookmark: Integers
    shrunk_by: Floats  # (1,): all factors of `shrink_after_tiny_start` since the last pause


class TDLoop:
    """The compiled loop of one critic, which changes its `state` in place.

    Args:
        sweep: gives the callback that takes a stretch of time steps, for a layout.
        n_sent: the vectors in a message.
        n_spare: the vectors in `Buffers.before`.
        links: those whose weights `run` will get, or `None` for a loop that pauses at each round.

    Attributes:
        pauses: whether to call `run_with_pauses` or `run_with_stages`, and not `run`.
        outbox: in a pause, each agent's message, (N, vectors, entries). Replace it with what
            the agent heard.
        buffers: the sweep's.
    """

    def __init__(
        self,
        sweep: Callable[[Layout], Any],
        n_sent: int,
        n_spare: int,
        settings: LoopSettings,
        state: TDState,
        links: Links | None,
    ) -> None:
        _, n_agents, n_entries = state.arrays.kept.shape
        kept = state.padded.kept
        # The weights are read once more for each stretch, so many of them need a long one.
        most_numbers = min(max(kept.size, _FEWEST_PREPARED), _MOST_PREPARED)
        shape = most_numbers, *state.arrays.traces.shape
        terms = Terms.blank(settings.direction, shape, most_numbers)
        self.buffers = buffers = Buffers(
            kept=kept,
            before=aligned_zeros((n_spare, *kept.shape[1:])),
            outbox=aligned_zeros((n_sent, *kept.shape[1:])),
            delta=aligned_zeros((terms.z.shape[1], padded(n_agents))),
            directions=aligned_zeros(kept.shape[1:]),
            error_squares=state.padded.error_squares,
        )
        self.pauses = links is None
        # After a pause, each agent has one link, of weight 1, to its own row of the outbox.
        own_rows = np.arange(n_agents + 1)
        self._own_weights = np.ones((1, n_agents))
        starts = own_rows if links is None else links.starts
        starts_by_graph = sliding_window_view(starts, n_agents + 1)[::n_agents]
        has_further_terms = terms.z.shape[1] > len(state.arrays.traces)
        has_after_step = settings.radius < np.inf or len(state.arrays.mean) > 0
        self._space = _Workspace(
            sweep=sweep(Layout.of(n_entries, terms)).address,
            further_terms=further_terms().address if has_further_terms else 0,
            after_step=after_step().address if has_after_step else 0,
            settings=settings,
            state=state.padded,
            buffers=buffers,
            terms=terms,
            stretch_rows=np.zeros((4, len(terms.z))),
            starts=starts_by_graph.astype(np.uint64, order="C"),
            senders=own_rows.astype(np.uint32) if links is None else links.senders,
            pauses=self.pauses,
            bookmark=np.zeros(4, np.int64),
            shrunk_by=np.ones(1),
        )
        self._box = boxed(self._space)
        self.outbox = buffers.outbox[..., :n_entries].swapaxes(0, 1)

    def run(
        self, samples: Samples, step_sizes: Floats, rounds: tuple[Floats, Integers], errors: Floats
    ) -> int | None:
        """Learn from the samples, and return the time step of a blow-up if there is one.

        Args:
            step_sizes: a row for each time step, or one for all.
            rounds: the weights and graphs of those that fall due, as in `Mixings`.
            errors: (T, N) to be filled with each agent's TD errors, or `NO_ERRORS`.
        """
        weights, graphs = rounds
        outcome = _loop(self._box, samples.box, step_sizes, weights, graphs, errors, False)
        return None if outcome == _DONE else outcome

    def run_with_pauses(
        self,
        samples: Samples,
        step_sizes: Floats,
        errors: Floats,
        pause: Callable[[], None],
        shrink: Callable[[float], None],
    ) -> int | None:
        """As `run`, for a loop without links, which calls `pause` at each round.

        Before that, `shrink` gets any factor by which the agents have shrunk what they keep.
        """
        arguments = self._box, samples.box, step_sizes, self._own_weights, ONE_GRAPH, errors
        outcome = _loop(*arguments, False)
        while self._is_paused(outcome, shrink):
            pause()
            outcome = _loop(*arguments, True)
        return None if outcome == _DONE else outcome

    def run_with_stages(
        self,
        samples: Samples,
        step_sizes: Floats,
        errors: Floats,
        stages: Box[Stages],
        chances: Chances,
        shrink: Callable[[float], None],
    ) -> int | None:
        """As `run_with_pauses`, but the stages hold the rounds, within compiled code."""
        arguments = self._box, samples.box, step_sizes, self._own_weights, errors, stages, chances
        outcome = _loop_with_stages(*arguments, False)
        while self._is_paused(outcome, shrink):
            outcome = _loop_with_stages(*arguments, True)
        return None if outcome == _DONE else outcome

    def _is_paused(self, outcome: int, shrink: Callable[[float], None]) -> bool:
        """Whether a kernel has more to do. First `shrink` gets any factor that it has applied."""
        if (factor := self._space.shrunk_by.item()) != 1:
            shrink(factor)
        return outcome == _PAUSED

    def last_step(self) -> tuple[int, float]:
        """In a pause that ends a time step: its number and its step size."""
        first_time, start, paused_at, _ = self._space.bookmark.tolist()
        row = paused_at - 1
        return first_time + start + row, self._space.stretch_rows.item(0, row)


@rule
def _take_steps(
    space: _Workspace,
    samples: Samples,
    step_sizes: Floats,
    weights: Floats,
    graphs: Integers,
    errors: Floats,
    resumes: bool,
) -> int:
    settings, state, rows = space.settings, space.state, space.stretch_rows
    n_steps, n_copies, _, d = samples.features.shape
    mixings = Mixings(space.starts, space.senders, weights, graphs)
    space.shrunk_by[0] = 1
    if not resumes:
        space.bookmark[_START] = 0
        space.bookmark[_PAUSED_AT] = NO_PAUSE
        space.bookmark[_FIRST_TIME] = np.int64(state.running[STEPS])
    first_time = space.bookmark[_FIRST_TIME]
    start = space.bookmark[_START]
    paused_at = space.bookmark[_PAUSED_AT]

    while start < n_steps:
        time = first_time + start
        goes_singly = space.after_step != 0 or is_early(settings, time)
        count = 1 if goes_singly else min(n_steps - start, len(space.terms.z))
        stretch = Stretch(
            rows[0, :count], rows[1, :count], rows[2, :count], rows[3, :count], errors[start:]
        )
        if paused_at == NO_PAUSE:
            prepare(settings, state, samples, step_sizes, start, space.terms, stretch)
            if space.further_terms:
                inputs = settings.direction, samples, step_sizes, start, space.terms, stretch
                call_back(space.further_terms, inputs)
            if is_early(settings, time):
                space.shrunk_by[0] *= shrink_after_tiny_start(settings, state)

        limit = error_limit(settings.direction.gamma, n_copies, state.running)
        round_row = rounds_due(settings.period, first_time, start)
        timing = Timing(time, settings.period, round_row, space.pauses, paused_at)
        given = space.terms, samples.rewards[start:], stretch, mixings, space.buffers
        paused_at = call_back(space.sweep, (*given, timing, settings.constants, limit))
        if paused_at != NO_PAUSE:
            space.bookmark[_START] = start
            space.bookmark[_PAUSED_AT] = paused_at
            return _PAUSED

        n_bounded = count_bounded(stretch, limit)
        if n_bounded < count:
            return time + n_bounded
        if space.after_step:
            call_back(space.after_step, (state, d, settings.radius, settings.average_from))
        start += count
    return _DONE


@unchecked
@kernel
def _loop(
    space: Box[_Workspace],
    samples: Box[Samples],
    step_sizes: Floats,
    weights: Floats,
    graphs: Integers,
    errors: Floats,
    resumes: bool,
) -> int:
    return _take_steps(space.content, samples.content, step_sizes, weights, graphs, errors, resumes)


@unchecked
@kernel
def _loop_with_stages(
    space: Box[_Workspace],
    samples: Box[Samples],
    step_sizes: Floats,
    weights: Floats,
    errors: Floats,
    stages: Box[Stages],
    chances: Chances,
    resumes: bool,
) -> int:
    """Hold the round of each pause. Only one in which the stages must shrink is returned."""
    # Unpacked once, and not in every round.
    workspace, block, its_stages = space.content, samples.content, stages.content
    bookmark, outbox = workspace.bookmark, workspace.buffers.outbox
    if not resumes:
        bookmark[_N_HELD] = 0
    while True:
        if resumes:
            hold_round(its_stages, chances, bookmark[_N_HELD], outbox)
            bookmark[_N_HELD] += 1
        outcome = _take_steps(workspace, block, step_sizes, weights, ONE_GRAPH, errors, resumes)
        if outcome != _PAUSED or workspace.shrunk_by[0] != 1:
            return outcome
        resumes = True
