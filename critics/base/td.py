"""What the critics that take TD steps have in common."""

import sys
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import LARGEST, Floats
from marlpe._core.errors import DivergenceError
from marlpe.critics.base.linear import LinearCritic
from marlpe.critics.base.td_errors import Found
from marlpe.critics.base.transaction import Save
from marlpe.critics.graphs.guarantees import is_exposed
from marlpe.critics.graphs.rounds import Weighting
from marlpe.critics.kernels.divergence import BLOW_UP
from marlpe.critics.kernels.finite import largest_reward_square
from marlpe.critics.kernels.layout import LoopSettings
from marlpe.critics.kernels.loop import NO_ERRORS, TDLoop
from marlpe.critics.kernels.state import ERROR_SCALE, INITIAL_SIZE, RUNNING, TDState
from marlpe.critics.kernels.sweep import compiled_sweep
from marlpe.critics.messaging.agreement import average
from marlpe.critics.messaging.edge_channel import EdgeChannel
from marlpe.critics.messaging.messages import MessageForm
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.schedules import Schedule, check_step_size, step_size_at, step_sizes
from marlpe.critics.rules.scheme import NoConstants, Scheme, rounds_due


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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is None and self.view == "own":
            raise ValueError(
                "step_size is needed in the own view, where agents cannot derive the same one "
                "from their features: try 0.1 over the largest squared length of the features"
            )
        check_step_size("step_size", self.step_size)
        if self._period() != 0:
            self._require_no_masks()
        if self.radius is not None:
            checks.positive("radius", self.radius)
        if self.average_from is not None:
            checks.integer("average_from", self.average_from, 0)

        n_kept = len(self.scheme.keeps)
        n_means = 0 if self.average_from is None else 1
        vector_shape = self._n_rows, self._n_entries
        self._state["td"] = TDState(
            (n_kept, *vector_shape), (n_means, *vector_shape), self._adapter.trace_shape
        )
        for vector in self._iterates():
            vector[:, : self.n_features] = self._starting_weights()
        if self.scheme.pushes:
            self._kept[-1] = 1
        if is_exposed(self._topology):  # lies can take errors anywhere, and that is no blow-up
            self._td.arrays.running[ERROR_SCALE] = LARGEST**2
        self._channel  # noqa: B018 - opened now, since what its stages hold may be too large

    # What a learner may change, besides its `scheme` and what it `_needs` of a network.

    def _period(self) -> int:
        """The time steps between rounds; 0 for never."""
        return 1

    def _constants(self) -> Any:
        """The settings that the rules read as `step.constants`: a named tuple of floats."""
        return NoConstants()

    def _weighting(self) -> Weighting:
        """How agents weigh what they hear."""
        return self._topology.push_weighting if self.scheme.pushes else "mix"

    def _automatic_step(self) -> float:
        """The step size when none is given. Directions are then divided by the largest |phi|^2."""
        return 0.1 * (1 - self.gamma * self.lam) or 0.001

    def _remedy(self) -> str:
        """What to do about a blow-up."""
        if self.step_size is None:
            return f"pass a step_size below {self._automatic_step():.2g} / |features|^2"
        automatic = ", or leave step_size out" if self.view == "shared" else ""
        return f"lower step_size, or scale the features down{automatic}"

    def _step_sizes(self, first: int, count: int) -> Floats:
        """A row for each of these time steps, or one for all, that starts with the step size."""
        schedule, one_row = self.step_size, self._one_step_size
        if callable(schedule):
            if count != 1:
                return step_sizes("step_size", schedule, first, count)[:, None]
            one_row[0, 0] = step_size_at("step_size", schedule, first)
        return one_row

    # The way of the samples.

    def _learn(self, samples: Samples, save: Save, errors: Floats = NO_ERRORS) -> Found:
        """With `errors`, (T, N), also write down each agent's TD errors."""
        channel, state = self._channel, self._td
        if self.average_reward:
            self._refuse_ratios(samples)
        save(state.flat if self.lam else state.without_traces)
        squares = state.arrays.error_squares
        squares.fill(0)
        if not channel.placement.has_all_agents:
            self._pool_error_scales(samples)

        for block in samples.blocks(self._most_steps):
            diverged_at = self._run_block(block, errors)
            if diverged_at is not None:
                raise self._divergence(samples, diverged_at)
            if errors is not NO_ERRORS:
                errors = errors[len(block.rewards) :]
        return squares, None

    def _run_block(self, block: Samples, errors: Floats) -> int | None:
        """Returns the time step of a blow-up, if there is one."""
        loop = self._loop
        time = self._td.time()
        n_steps = len(block.rewards)
        sizes = self._step_sizes(time, n_steps)
        n_rounds = rounds_due(self._loop_settings.period, time, n_steps)
        if self._silences_crashed:
            block = self._without_crashed(block, time)
        if loop.pauses:
            return self._run_with_pauses(block, sizes, errors, n_rounds)
        return loop.run(block, sizes, self._channel.take_weights(n_rounds), errors)

    def _run_with_pauses(
        self, block: Samples, sizes: Floats, errors: Floats, n_rounds: int
    ) -> int | None:
        loop, channel = self._loop, self._channel
        if isinstance(channel, EdgeChannel) and channel.is_compiled and not self._talks_in_python():
            rounds = channel.stages, channel.take_chances(n_rounds)
            return loop.run_with_stages(block, sizes, errors, *rounds, channel.shrink_held)
        channel.announce(n_rounds)
        return loop.run_with_pauses(block, sizes, errors, self._in_pause, channel.shrink_held)

    def _without_crashed(self, block: Samples, time: int) -> Samples:
        """The samples of the own view, with zeros for each agent from its crash on.

        Alone, an agent may diverge on its own features, and that must not stop the others.
        """
        period, first_round = self._loop_settings.period, self._channel.next_round
        is_alive = np.ones((len(block.rewards), 1, self.network.n_agents))
        for agent, when in self._topology.conditions.crashes:
            if when <= first_round:
                is_alive[..., agent] = 0
            elif period:  # from the end of the last round in which it takes part
                is_alive[(when - first_round) * period - time % period :, :, agent] = 0
        is_alive = is_alive[..., self._placement.agents]
        return block._replace(
            features=block.features * is_alive[..., None],
            rewards=block.rewards * is_alive,
            next_features=block.next_features * is_alive[..., None],
        )

    def _talks_in_python(self) -> bool:
        """Whether `_in_pause` has rules to run in a round."""
        return False

    def _in_pause(self) -> None:
        """Hold the round for which the loop has paused."""
        outbox = self._loop.outbox
        heard = self._channel.exchange(outbox.reshape(len(outbox), -1))
        outbox[...] = heard.reshape(outbox.shape)

    def _pool_error_scales(self, samples: Samples) -> None:
        """Hear from all processes how large errors may get. The rewards here may be smaller."""
        running = self._td.arrays.running
        largest = largest_reward_square(samples.rewards)
        if largest >= LARGEST**2:
            self._adapter.require_finite(samples)
        error_scale = self.network.n_agents * (self.n_copies or 1) * largest
        initial_size = np.sum(self._kept[0] ** 2) if self._td.time() == 0 else 0.0
        scales, sizes = zip(*self._placement.share((error_scale, initial_size)), strict=True)
        running[ERROR_SCALE] = max(running[ERROR_SCALE], *scales)
        running[INITIAL_SIZE] = max(running[INITIAL_SIZE], sum(sizes))

    def _divergence(self, samples: Samples, time: int) -> DivergenceError:
        self._adapter.require_finite(samples)  # a NaN in the input shows as a blow-up too
        largest = np.square(samples.features).sum(-1).max()
        remedy = self._remedy()
        if samples.ratios.size and not self._direction.has_correction:
            remedy = f"use ConsensusTDC, since off-policy TD can diverge at any step, or {remedy}"
        return DivergenceError(
            f"{type(self).__name__} blew up at time step {time}: its errors grew {BLOW_UP:g} times "
            f"past any value that the rewards allow, with |features|^2 up to {largest:.3g}. "
            f"To cure it, {remedy}"
        )

    def _agree(self, tol: float, minimize: str) -> None:
        iterates = self._iterates()
        agreed = average(self._channel, np.hstack(iterates), tol, minimize)
        for vector, values in zip(iterates, np.hsplit(agreed, len(iterates)), strict=True):
            vector[...] = values

    # What has been learned.

    @cached_property
    def _td(self) -> TDState:
        return self._state["td"]

    @property
    def _kept(self) -> Floats:
        """A view of the scheme's vectors, (vectors, N, entries)."""
        return self._td.arrays.kept

    def _iterates(self) -> list[Floats]:
        """Views of the last iterate, and of the mean of the iterates if there is one."""
        return [self._kept[0], *self._td.arrays.mean]

    def _entries(self) -> Floats:
        return self._iterates()[-1]

    def _progress(self) -> float:
        return self._td.time()

    def _arrays(self) -> dict[str, Floats]:
        state, d = self._td.arrays, self.n_features
        vectors = dict(zip(self.scheme.keeps, state.kept, strict=True))
        if self.average_from is not None:
            vectors["mean_weights"] = state.mean[0]
        arrays = {name: vector[:, :d] for name, vector in vectors.items()}
        if self._n_entries > d:
            arrays |= {f"{name}_extra": vector[:, d:] for name, vector in vectors.items()}
        running = {name: state.running[place, ...] for place, name in enumerate(RUNNING)}
        return arrays | {"traces": state.traces} | running

    def _agent_axes(self) -> dict[str, int]:
        vectors = {name: 0 for name, array in self._arrays().items() if array.ndim == 2}
        return vectors | super()._agent_axes()

    def _identity(self) -> dict[str, Any]:
        start = self.average_from
        return super()._identity() | {"average_from": None if start is None else int(start)}

    # What follows from the settings.

    def _message_form(self) -> MessageForm:
        scheme = self.scheme
        return MessageForm(self._weighting(), self._n_entries, scheme.n_sent, scheme.pushes)

    @cached_property
    def _loop(self) -> TDLoop:
        links = self._channel.links if self._channel.has_weights else None
        scheme = self.scheme
        constants_type: type = type(self._constants())
        sweep = partial(compiled_sweep, scheme, constants_type)
        return TDLoop(sweep, scheme.n_sent, len(scheme.keeps), self._loop_settings, self._td, links)

    @cached_property
    def _loop_settings(self) -> LoopSettings:
        return LoopSettings(
            self._direction,
            is_step_automatic=self.step_size is None,
            has_mass=bool(self.scheme.pushes),
            period=int(self._period()),
            constants=np.array(self._constants(), dtype=float),
            radius=float(self.radius or np.inf),
            average_from=int(self.average_from or 0),
        )

    @cached_property
    def _most_steps(self) -> int:
        """In one block: as many as the channel has rounds for."""
        most_rounds, period = self._channel.most_rounds, self._loop_settings.period
        return most_rounds * period if most_rounds and period else sys.maxsize

    @cached_property
    def _silences_crashed(self) -> bool:
        return self.view == "own" and bool(self._topology.conditions.crashes)

    @cached_property
    def _one_step_size(self) -> Floats:
        """(1, 1): the constant step size, or room for a schedule's in a single time step."""
        size = 0.0 if callable(self.step_size) else self.step_size or self._automatic_step()
        return np.array([[size]], dtype=float)


def automatic_step(critic: TDCritic) -> float:
    """The step size that the critic would choose by itself, on features of length 1."""
    return critic._automatic_step()  # noqa: SLF001 - of this module's own class
