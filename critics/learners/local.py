"""TD with several local steps between rounds."""

from dataclasses import dataclass

from marlpe._core import checks
from marlpe._core.numerics.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors


@rule
def learn(kept: Vectors, g: Vector, step: Step) -> Vectors:
    (w,) = kept
    return (w + step.size * g,)


@rule
def merge(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    return heard


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LocalTD(TDCritic):
    """TD learning that takes K local steps between rounds of communication.

        w_i <- w_i + a delta_i phi      every sample
        w   <- W w                      every K samples

    Agents drift apart in proportion to a K. This is algorithm 1 of "Achieving communication-
    efficient policy evaluation for multi-agent reinforcement learning: local TD-steps or batching?"

    Attributes:
        local_steps: K. With `None` agents mix only in `agree`, which in the shared view then
            gives all of them the weights of centralized TD.
    """

    local_steps: int | None = 20
    scheme = Scheme(keeps=("weights",), learn=learn, merge=merge)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.local_steps is not None:
            checks.integer("local_steps", self.local_steps)

    def _period(self) -> int:
        return self.local_steps or 0
