"""Local TD with a correction that cancels each agent's drift."""

from dataclasses import dataclass

from marlpe._core import checks
from marlpe._core.numerics.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.graphs.guarantees import Guarantee
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors


@rule
def learn(kept: Vectors, g: Vector, step: Step) -> Vectors:
    v, c = kept
    return v + step.size * (g + c), c


@rule
def merge(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    v, c = kept
    (mixed,) = heard
    stride = step.size * step.period  # a K
    w = (v + mixed) / 2
    return w, c + (w - v) * (1 / stride if stride else 0.0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CorrectedLocalTD(TDCritic):
    """Local TD in which each agent learns how its own direction differs from the team's.

        v <- v + a (g + c)                               every sample
        w  = (v + W v) / 2;  c <- c + (w - v) / (a K)    every K samples, and v goes on from w

    It sends no more than `LocalTD`. Half of W is taken because with all of it the method diverges
    on a grid. It adapts Local Exact-Diffusion to TD.

    Attributes:
        local_steps: K.
    """

    local_steps: int = 20
    scheme = Scheme(keeps=("weights", "correction"), learn=learn, merge=merge)
    _needs = Guarantee.MEAN | Guarantee.SYMMETRY | Guarantee.CONSTANCY

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("local_steps", self.local_steps)

    def _period(self) -> int:
        return self.local_steps
