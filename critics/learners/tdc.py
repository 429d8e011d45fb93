"""Off-policy TD with a gradient correction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.learners.consensus import ConsensusTD
from marlpe.critics.rules.direction import Direction
from marlpe.critics.rules.schedules import Schedule, check_step_size, step_sizes

_PACE = 2.0  # of h against w. On Baird's counterexample it must be above 0.8.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConsensusTDC(ConsensusTD):
    """TD learning that descends the projected Bellman error, and so converges off-policy.

        w <- W w + a rho (delta phi - gamma (phi . h) phi')
        h <- W h + b (rho delta - phi . h) phi

    rho is the importance ratio of the joint action, passed to `update` as `ratios`. With traces
    this is GTD(lam). It is the scheme of `ConsensusTD` on w and h together, with the direction
    that `terms.add_correction` gives.

    Attributes:
        aux_step_size: b, a number or a schedule. By default twice the step size.
    """

    aux_step_size: float | Schedule | None = None

    def __post_init__(self) -> None:
        if self.average_reward:
            raise ValueError(
                "ConsensusTDC learns discounted or episodic values only: leave out average_reward, "
                "or use ConsensusTD on samples of the policy itself"
            )
        super().__post_init__()
        check_step_size("aux_step_size", self.aux_step_size)
        if self.aux_step_size is not None and self.step_size is None:
            raise ValueError("aux_step_size needs a step_size: give both, or neither")

    def _automatic_step(self) -> float:
        return super()._automatic_step() / _PACE

    def _step_sizes(self, first: int, count: int) -> Floats:
        sizes = np.empty((count, 2))
        a, b = sizes.T
        a[:] = super()._step_sizes(first, count)[:, 0]
        if callable(self.aux_step_size):
            b[:] = step_sizes("aux_step_size", self.aux_step_size, first, count)
        else:
            b[:] = _PACE * a if self.aux_step_size is None else self.aux_step_size
        return sizes

    def _remedy(self) -> str:
        if self.step_size is None:
            return super()._remedy()
        return "lower step_size and aux_step_size, keeping the second larger, or scale the features"

    @cached_property
    def _direction(self) -> Direction:
        return Direction(float(self.gamma), float(self.lam), has_correction=True)
