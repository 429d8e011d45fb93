"""TD with one step and one round for each batch of samples."""

from dataclasses import dataclass
from typing import Any

from marlpe._core import checks
from marlpe._core.numerics.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors


@rule
def learn(kept: Vectors, g: Vector, step: Step) -> Vectors:
    w, total = kept
    return w, total + g


@rule
def send(kept: Vectors, step: Step) -> Vectors:
    w, total = kept
    batch_size = step.period
    return (w + step.size / batch_size * total,)


@rule
def merge(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    (mixed,) = heard
    return mixed, 0.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BatchTD(TDCritic):
    """TD learning that holds its weights still while it gathers a batch of M samples.

        w <- W (w + a * the mean of g over the batch)

    An unfinished batch waits for the next `update`. A schedule is read at a batch's last sample.

    Attributes:
        batch_size: M.
    """

    batch_size: int = 20
    scheme = Scheme(keeps=("weights", "batch_total"), learn=learn, send=send, merge=merge)

    def __post_init__(self) -> None:
        checks.integer("batch_size", self.batch_size)
        super().__post_init__()

    def _period(self) -> int:
        return self.batch_size

    def _automatic_step(self) -> float:
        # As far as M single steps would go, up to the largest step at which the mean is stable.
        return super()._automatic_step() * min(self.batch_size, 10)

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {"batch_size": int(self.batch_size)}
