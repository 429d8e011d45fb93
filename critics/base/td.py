"""What the critics that take TD steps have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import LARGEST, Floats, Integers
from marlpe._core.boxes import boxed
from marlpe._core.errors import DivergenceError
from marlpe._core.transitions import Transitions
from marlpe.critics.base.critic import settings_of
from marlpe.critics.base.linear import LinearCritic
from marlpe.critics.graphs.rounds import Rounds, Weighting
from marlpe.critics.kernels.loop import Job, Loop, compiled_loop
from marlpe.critics.kernels.programmes import NO_ERRORS, Foresight, Programme
from marlpe.critics.kernels.simd_arrays import aligned_zeros, padded
from marlpe.critics.kernels.state import (
    ERROR_SCALE,
    INITIAL_SIZE,
    RUNNING,
    STEPS,
    Memory,
    carve,
    size_of,
)
from marlpe.critics.kernels.step import BLOW_UP, Options, rounds_due
from marlpe.critics.rules.samples import Samples, largest_reward_square
from marlpe.critics.rules.schedules import Schedule, check_step_size, step_sizes
from marlpe.critics.rules.scheme import Scheme

_BETWEEN_CHECKS = 10_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TDCritic(LinearCritic):
    """A linear critic that runs a `Scheme`.

    Attributes:
        step_size: a number, or a function of the time step k = 0, 1, 2, ... In the shared view
            it may be left out, for a safe constant over the largest |features|^2 so far.
        radius: after each time step, project every agent's weights on the ball of this radius.
        average_from: report the mean of the iterates after this many time steps, not the last.
    """

    step_size: float | Schedule | None = None
    radius: float | None = None
    average_from: int | None = None
    scheme: ClassVar[Scheme]
    _make_loop: ClassVar[Callable[[Job], Loop]] = compiled_loop

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is None and self.view == "own":
            raise ValueError(
                "step_size is needed in the own view, where agents cannot derive the same one "
                "from their features: try 0.1 over the largest squared length of the features"
            )
        check_step_size("step_size", self.step_size)
        if self.radius is not None:
            checks.positive("radius", self.radius)
        if self.average_from is not None:
            checks.integer("average_from", self.average_from, 0)
        self._state["flat"] = self._zeros(size_of(self._shapes))
        memory, weights = self._memory, self._starting_weights()
        memory.mean[..., : self.n_features] = memory.kept[0, :, : self.n_features] = weights
        if self.scheme.pushes:
            memory.kept[-1, :, : self._n_entries] = 1

    def _period(self) -> int:
        """The time steps between rounds; 0 for never."""
        return 1

    def _constant(self) -> float:
        """What the scheme's rules get as `step.constant`."""
        return 0.0

    def _weighting(self) -> Weighting:
        """How agents weigh what they hear."""
        return self._topology.push_weighting if self.scheme.pushes else "mix"

    def _automatic_step(self) -> float:
        """The step size when none is given. Directions are then divided by the largest |phi|^2."""
        return 0.1 * (1 - self.gamma * self.lam) or 0.001

    def _remedy(self) -> str:
        if self.step_size is None:
            return f"pass a step_size below {self._automatic_step():.2g} / |features|^2"
        automatic = ", or leave step_size out" if self.view == "shared" else ""
        return f"lower step_size, or scale the features down{automatic}"

    def _step_sizes(self, first: int, count: int) -> Floats:
        """A row for each time step, or one for all, that starts with the step size."""
        if callable(self.step_size):
            return step_sizes("step_size", self.step_size, first, count)[:, None]
        return self._constant_step

    def _learn(self, samples: Samples) -> None:
        if self.average_reward:
            self._refuse_ratios(samples)
        foresight, count = self._foresight, len(samples.rewards)
        if not (foresight and (programme := foresight.programme(count, self._step_sizes))):
            return self._learn_in_stretches(samples, NO_ERRORS)
        if n_rounds := self._loop(samples.box, programme):
            if n_rounds < 0:
                raise self._failure(samples, ~n_rounds)
            n_messages = n_rounds * self._topology.n_links
            self._channel.count(n_rounds, n_messages, n_messages * self._message_length)

    def _learn_with_errors(self, batch: Transitions) -> Floats | None:
        """As `update`, and return each sample's TD errors by the `weights` just before it.

        Where those are not the errors that it learns from, do nothing and return `None`.
        """
        is_late = self.scheme.talks_first or self.average_from is not None
        if is_late or self.average_reward or self.n_copies:
            return None
        errors = np.empty(batch.rewards.shape)
        self._learn_in_stretches(self._adapter.samples(batch, None, None, None, None, None), errors)
        return errors

    def _learn_in_stretches(self, samples: Samples, errors: Floats) -> None:
        channel, first = self._channel, int(self._memory.running.item(STEPS))
        count = len(samples.rewards)
        # A loop that fails changes nothing, but an earlier one has.
        backup = self._flat.copy() if count > self._stretch else None
        if self._is_spread:
            self._pool_scales(self._memory, samples)
        n_rounds = n_messages = 0
        try:
            for start in range(0, count, self._stretch):
                part = samples if backup is None else samples.steps(start, start + self._stretch)
                now, length = first + start, len(part.rewards)
                due = rounds_due(self._options.period, now, length)
                links, messages = self._rounds.draw(channel.sent[0] + n_rounds, due)
                channel.placement.begin(due, self.scheme.n_sent, self._memory.kept.shape[2])
                sizes, links = self._step_sizes(now, length), channel.placement.local(links)
                programme = Programme(now, sizes, links, errors[start:])
                if (outcome := self._loop(part.box, boxed(programme))) < 0:
                    raise self._failure(samples, ~outcome)
                n_rounds += due
                n_messages += int(due * messages[0] if self._rounds.are_alike else messages.sum())
        except BaseException:
            if backup is not None:
                self._flat[:] = backup
            raise
        channel.count(n_rounds, n_messages, n_messages * self._message_length)

    def _pool_scales(self, memory: Memory, samples: Samples) -> None:
        """Tell every MPI rank how large weights may get. Its own rewards may be far smaller."""
        n_errors = self.network.n_agents * (self.n_copies or 1)
        if (largest := largest_reward_square(samples.rewards)) >= LARGEST**2:
            self._adapter.require_finite(samples)
        scale = n_errors * largest
        initial = np.sum(memory.kept[0] ** 2) if memory.running[STEPS] == 0 else 0.0
        scales, initials = zip(*self._channel.placement.share((scale, initial)), strict=True)
        memory.running[ERROR_SCALE] = max(memory.running[ERROR_SCALE], *scales)
        memory.running[INITIAL_SIZE] = max(memory.running[INITIAL_SIZE], sum(initials))

    def _failure(self, samples: Samples, time: int) -> DivergenceError:
        self._adapter.require_finite(samples)
        largest = np.square(samples.features).sum(-1).max()
        remedy = self._remedy()
        if samples.ratios.size and not self._direction.corrects:
            remedy = f"use ConsensusTDC, since off-policy TD can diverge at any step, or {remedy}"
        return DivergenceError(
            f"{type(self).__name__} blew up at time step {time}: its errors grew {BLOW_UP:g} times "
            f"past any value that the rewards allow, with |features|^2 up to {largest:.3g}. "
            f"To cure it, {remedy}"
        )

    def _agree(self, tol: float) -> None:
        memory = self._memory
        held = [
            stack[0, :, : self._n_entries] for stack in (memory.kept, memory.mean) if len(stack)
        ]
        agreed = np.hsplit(self._channel.average(np.hstack(held), tol), len(held))
        for vector, values in zip(held, agreed, strict=True):
            vector[...] = values

    def _entries(self) -> Floats:
        memory = self._memory
        return (memory.mean if len(memory.mean) else memory.kept)[0]

    @cached_property
    def _flat(self) -> Floats:
        """The state, moved to where kernels read it fastest. A copy of a critic moves it again."""
        flat = aligned_zeros(self._state["flat"].shape)
        flat[:], self._state["flat"] = self._state["flat"], flat
        return flat

    @cached_property
    def _memory(self) -> Memory:
        return carve(self._flat, self._shapes)

    def _arrays(self) -> dict[str, Floats]:
        memory, d, width = self._memory, self.n_features, self._n_entries
        vectors = dict(zip(self.scheme.keeps, memory.kept, strict=True))
        vectors |= {"mean_weights": mean for mean in memory.mean}  # noqa: B035
        arrays = {name: vector[:, :d] for name, vector in vectors.items()}
        if width > d:
            arrays |= {f"{name}_extra": vector[:, d:width] for name, vector in vectors.items()}
        if memory.pending.size:
            arrays["pending"] = memory.pending[..., :width]
        running = {name: memory.running[place, ...] for place, name in enumerate(RUNNING)}
        return arrays | {"traces": memory.traces[..., :d]} | running

    def _agent_axes(self) -> dict[str, int]:
        vectors = {name: 0 for name, array in self._arrays().items() if array.ndim == 2}
        return vectors | {"pending": 1} | super()._agent_axes()

    def _identity(self) -> dict[str, Any]:
        start = self.average_from
        return super()._identity() | {"average_from": None if start is None else int(start)}

    @cached_property
    def _loop(self) -> Loop:
        n_ghosts = self._channel.placement.n_ghosts if self._is_spread else None
        settings = self._options, self._flat, self._shapes, int(self.n_features), n_ghosts
        return type(self)._make_loop(Job(self.scheme, *settings))

    @cached_property
    def _rounds(self) -> Rounds:
        return self._topology.rounds(self._weighting())

    @cached_property
    def _foresight(self) -> Foresight | None:
        if self._is_spread or not self._rounds.are_alike:
            return None
        schedules = [each for each in settings_of(self).values() if callable(each)]
        return Foresight(self._rounds.draw(0, 1)[0], self._memory.running, schedules)

    @cached_property
    def _stretch(self) -> int:
        """The most time steps in one run of the loop. Ranks learn of a failure after each."""
        period = 0 if self._rounds.are_alike else self._options.period
        most = min(_BETWEEN_CHECKS, 2**30 // (self.network.n_agents * self._n_entries) + 1)
        return min(self._rounds.most * period or 2**62, most if self._is_spread else 2**62)

    @cached_property
    def _shapes(self) -> Integers:
        n_agents, width = self._n_rows, padded(self._n_entries)
        n_copies, n_viewers, d = self._adapter.trace_shape
        has_pending = self.scheme.pushes and self._topology.has_pending
        n_lossy = len(self._rounds.senders[self._channel.placement.links]) if has_pending else 0
        kept, mean = len(self.scheme.keeps), int(self.average_from is not None)
        stacks = (kept, n_agents), (mean, n_agents), (self.scheme.n_sent, n_lossy)
        return np.array([*((*stack, width) for stack in stacks), (n_copies, n_viewers, padded(d))])

    @cached_property
    def _options(self) -> Options:
        return Options(
            self._direction,
            normalises=self.step_size is None,
            has_mass=bool(self.scheme.pushes),
            period=int(self._period()),
            constant=float(self._constant()),
            radius=float(self.radius or np.inf),
            average_from=int(self.average_from or 0),
        )

    @cached_property
    def _constant_step(self) -> Floats:
        return np.array([[self.step_size or self._automatic_step()]], dtype=float)

    @cached_property
    def _message_length(self) -> int:
        has_mass = self.scheme.pushes  # one number, though it is kept for every entry
        return (self.scheme.n_sent - has_mass) * self._n_entries + has_mass
