"""TD along a running estimate of the team's direction."""

from dataclasses import dataclass
from typing import NamedTuple

from marlpe._core import checks
from marlpe._core.numerics.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.graphs.guarantees import Guarantee
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors

# A mode of W with eigenvalue l is stable while a * curvature < (1 + l)^2 / 2. From l = -1/3, as
# on a ring, that holds for a step of 0.1 on any features of length 1.
_ROOM = 2 / 3


class TrackingConstants(NamedTuple):
    laziness: float


@rule
def merge(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    w, y, last_g = kept
    heard_w, heard_y = heard
    laziness = step.constants.laziness
    mixed_w = laziness * w + (1 - laziness) * heard_w
    mixed_y = laziness * y + (1 - laziness) * heard_y
    return mixed_w + step.size * y, mixed_y, last_g


@rule
def learn(kept: Vectors, g: Vector, step: Step) -> Vectors:
    w, y, last_g = kept
    return w, y + g - last_g, g


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrackingTD(TDCritic):
    """TD learning with gradient tracking, which leaves unlike agents no lasting disagreement.

        w <- W w + a y
        y <- W y + g - the previous g          with g found at the new w

    The mean of y is always the mean of g, so every agent comes to step as the team would. Each
    message holds both vectors.

    Attributes:
        laziness: mix with laziness I + (1 - laziness) W. By default, as little as keeps every
            eigenvalue at -1/3 or above: with W itself it diverges on grids and bipartite graphs.
    """

    laziness: float | None = None
    scheme = Scheme(
        keeps=("weights", "tracker", "last_direction"),
        n_sent=2,
        talks_first=True,
        merge=merge,
        learn=learn,
    )
    _needs = Guarantee.MEAN | Guarantee.SYMMETRY | Guarantee.MEMBERSHIP

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.laziness is not None:
            checks.number("laziness", self.laziness, 0, 0.99)

    def _automatic_step(self) -> float:
        # An agent follows what it last heard, noise included, until it hears again.
        return super()._automatic_step() * min(1, 2 * self._topology.rounds().least_activity)

    def _constants(self) -> TrackingConstants:
        if self.laziness is not None:
            return TrackingConstants(self.laziness)
        room = self._topology.room_to_oscillate(_ROOM)
        return TrackingConstants(laziness=(_ROOM - room) / (2 - room))
