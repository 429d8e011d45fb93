"""TD that enforces agreement with dual variables."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.graphs.guarantees import Guarantee
from marlpe.critics.graphs.rounds import Weighting
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors


class PrimalDualConstants(NamedTuple):
    eta: float


@rule
def merge(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    w, u = kept
    lw, lu = heard  # L w and L u
    a, eta = step.size, step.constants.eta
    return w + a * (g - eta * lw - eta * lu), u + a * eta * lw


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrimalDualTD(TDCritic):
    """TD learning in which a dual vector u absorbs the differences between agents' rewards.

        w <- w + a (g - eta L w - eta L u)
        u <- u + a eta L w

    L is the graph Laplacian, and each message holds both vectors. The method is stable while
    a eta lambda_max(L) < 1. From Lim and Lee, "A primal-dual perspective for distributed
    TD-learning", equations 6 to 8.

    Attributes:
        eta: the strength of the coupling. By default 0.5 / (a lambda_max(L)) at the first step.
    """

    eta: float | None = None
    scheme = Scheme(keeps=("weights", "dual"), n_sent=2, merge=merge)
    _needs = Guarantee.MEAN | Guarantee.SYMMETRY

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("eta", self._eta)

    def _weighting(self) -> Weighting:
        return "laplacian"

    def _constants(self) -> PrimalDualConstants:
        return PrimalDualConstants(self._eta)

    def _step_sizes(self, first: int, count: int) -> Floats:
        sizes = super()._step_sizes(first, count)
        is_at_risk = self.eta is None and callable(self.step_size)
        if is_at_risk and sizes.max(initial=0) * self._eta >= self._stability_limit:
            raise ValueError(
                f"step_size rises to {sizes.max():.3g}, but the default eta is set from the first "
                f"step: pass an eta below {self._stability_limit:.3g} / the largest step"
            )
        return sizes

    def _remedy(self) -> str:
        product = self._step_sizes(0, 1)[0, 0] * self._eta
        if product < self._stability_limit:
            return super()._remedy()
        return (
            f"bring step_size * eta from {product:.3g} to below {self._stability_limit:.3g}, "
            "which is 1 / lambda_max of the Laplacian, or leave eta out"
        )

    @cached_property
    def _eta(self) -> float:
        if self.eta is not None:
            return self.eta
        first = super()._step_sizes(0, 1)[0, 0]
        if first == 0:
            raise ValueError("step_size(0) is 0, so eta cannot be derived from it: pass eta")
        return 0.5 * self._stability_limit / first

    @cached_property
    def _stability_limit(self) -> float:
        """The bound on step_size * eta."""
        return 1 / (self._topology.laplacian_spectrum.largest or 1.0)
