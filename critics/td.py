"""What the critics that take TD steps have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe._core.errors import DivergenceError
from marlpe.critics import driver
from marlpe.critics.channel import as_links
from marlpe.critics.linear import LinearCritic
from marlpe.critics.samples import Samples
from marlpe.critics.schedules import Schedule, step_sizes
from marlpe.critics.scheme import Scheme

_RUNNING = {
    "steps": driver.STEPS,
    "terminations": driver.TERMINATIONS,
    "early_feature": driver.EARLY_FEATURE,
    "largest_feature": driver.LARGEST_FEATURE,
    "error_scale": driver.ERROR_SCALE,
    "initial_size": driver.INITIAL_SIZE,
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TDCritic(LinearCritic):
    """A linear critic that runs a `Scheme` on the compiled loop.

    Attributes:
        step_size: a number, or a function of the time step k = 0, 1, 2, ... In the shared view
            it may be left out, for a safe constant over the largest |features|^2 so far.
    """

    step_size: float | Schedule | None = None
    scheme: ClassVar[Scheme]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is None and self.view == "own":
            raise ValueError(
                "step_size is needed in the own view, where agents cannot derive the same one "
                "from their features: try 0.1 over the largest squared length of the features"
            )
        is_schedule = callable(self.step_size) and not isinstance(self.step_size, type)
        if self.step_size is not None and not is_schedule:
            checks.positive("step_size", self.step_size)
        weights = self._starting_weights()
        shape = weights.T.shape if self._agents_last else weights.shape
        self._state["kept"] = self._zeros(len(self.scheme.keeps), *shape)
        self._state["running"] = np.zeros(len(_RUNNING))
        self._weights()[:] = weights

    def _period(self) -> int:
        """The time steps between rounds; 0 for never."""
        return 1

    def _constant(self) -> float:
        """What the scheme's rules get as `step.constant`."""
        return 0.0

    def _matrix(self) -> sparse.csr_array:
        """The weights with which agents sum what they hear."""
        return self.network.weights

    def _automatic_step(self) -> float:
        """The step size when none is given. Directions are then divided by the largest |phi|^2."""
        return 0.1 * (1 - self.gamma * self.lam) or 0.001

    def _remedy(self) -> str:
        if self.step_size is None:
            return f"pass a step_size below {self._automatic_step():.2g} / |features|^2"
        automatic = ", or leave step_size out" if self.view == "shared" else ""
        return f"lower step_size, or scale the features down{automatic}"

    def _step_sizes(self, first: int, count: int) -> Floats:
        if callable(self.step_size):
            return step_sizes(self.step_size, first, count)
        return self._constant_step

    def _learn(self, samples: Samples) -> None:
        state, count = self._state, len(samples.rewards)
        first = int(state["running"][driver.STEPS])
        # The loop works on copies, which replace the state only if all goes well.
        kept, traces = state["kept"].copy(), state["traces"].copy()
        running = state["running"].copy()
        if first == 0:
            running[driver.INITIAL_SIZE] = np.sum(kept**2)
        loop = driver.compiled_loop(self.scheme, self._agents_last)
        sizes = self._step_sizes(first, count)
        done = loop(kept, traces, running, *samples, sizes, *self._fixed_arguments)
        if done < count:
            self._adapter.require_finite(samples)
            raise DivergenceError(
                f"{type(self).__name__} blew up at time step {first + done}: its errors grew "
                f"{driver.BLOW_UP:g} times past any value that the rewards allow, with "
                f"|features|^2 up to {running[driver.LARGEST_FEATURE]:.3g}. "
                f"To cure it, {self._remedy()}"
            )
        state["kept"], state["traces"], state["running"] = kept, traces, running
        if period := self._period():
            rounds = int((first + count) // period - first // period)
            self._channel.count(rounds, self._message_length)

    def _agree(self, tol: float) -> None:
        self._weights()[:] = self._channel.average(self._weights(), tol)

    def _weights(self) -> Floats:
        return self._vectors()[0]

    def _vectors(self) -> Floats:
        """A view of all that the agents keep, (n_kept, N, d), whatever its layout."""
        kept = self._state["kept"]
        return kept.transpose(0, 2, 1) if self._agents_last else kept

    def _arrays(self) -> dict[str, Floats]:
        running = {name: self._state["running"][place, ...] for name, place in _RUNNING.items()}
        vectors = dict(zip(self.scheme.keeps, self._vectors(), strict=True))
        return vectors | {"traces": self._state["traces"]} | running

    @cached_property
    def _agents_last(self) -> bool:
        return bool(self.view == "shared" and self.network.n_agents > self.n_features)

    @cached_property
    def _constant_step(self) -> Floats:
        return np.array([self.step_size or self._automatic_step()], dtype=float)

    @cached_property
    def _message_length(self) -> int:
        return self.scheme.n_sent * int(self.n_features)

    @cached_property
    def _fixed_arguments(self) -> tuple[Any, ...]:
        numbers = float(self.gamma), float(self.lam), self.step_size is None
        return *as_links(self._matrix()), *numbers, int(self._period()), float(self._constant())
