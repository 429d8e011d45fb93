"""TD on directed graphs, and where messages are lost."""

import numpy as np

from marlpe._core.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.graphs.guarantees import Needs
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors

_TINY = 1e-100


@rule
def send(kept: Vectors, step: Step) -> Vectors:
    _, x, y = kept
    return x, y


@rule
def learn(kept: Vectors, g: Vector, step: Step) -> Vectors:
    w, x, y = kept
    return w, x + step.size * g, y


@rule
def merge(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    (w, _, _), (x, y), least_mass = kept, heard, step.constant
    enough = np.maximum(y, least_mass)
    return w + (x - y * w) * y / (enough * enough), x, y


class PushSumTD(TDCritic):
    """TD learning by push-sum, which needs no link to work both ways.

        x <- C (x + a g);   y <- C y;   w = x / y

    Each agent splits its sum x and its mass y among those that hear it, so the columns of C sum
    to 1. Where messages can be lost, it sends running sums, and nothing is lost for good.

    An agent's own step is in effect a / y. A run of bad rounds can leave it almost no mass, and
    w then moves only part of the way to x / y.
    """

    scheme = Scheme(
        keeps=("weights", "sums", "mass"),
        n_sent=2,
        learn=learn,
        send=send,
        merge=merge,
        pushes=True,
    )
    _needs = Needs.SHARES

    def __post_init__(self) -> None:
        if self.radius is not None:
            raise ValueError("PushSumTD takes no radius: its sums would leave any ball")
        super().__post_init__()
        kept = self._memory.kept
        kept[1] = kept[0]

    def _constant(self) -> float:
        return _TINY if self._rounds.are_alike else 0.25 * self._topology.least_mass

    def _automatic_step(self) -> float:
        room = 3 * self._topology.least_mass * min(1, 3 * self._rounds.least_activity)
        return super()._automatic_step() * min(1, room)

    def _remedy(self) -> str:
        if self._topology.least_mass > 0.2:
            return super()._remedy()
        return (
            f"{super()._remedy()}. This graph leaves an agent a mass of only "
            f"{self._topology.least_mass:.2g}, by which its steps are divided: add links to it"
        )

    def _agree(self, tol: float) -> None:
        memory, width = self._memory, self._n_entries
        (w, x, y), pending = memory.kept[..., :width], memory.pending[..., :width]
        if self._topology.is_balanced:  # every mass is 1, so the usual averaging serves
            super()._agree(tol)
            x[:] = w
            return
        # Go on pushing: the sums, with what is pending, hold all that was learned.
        means = memory.mean[..., :width]  # the averaged iterate rides along, on the same masses
        (owed_x, owed_y), rounds, home = pending, self._rounds, self._channel.placement
        receivers = rounds.receivers[home.links][: len(owed_x)] - (home.agents.start or 0)
        held, owed = self._channel.push(
            np.hstack([x, *(means * y), y[:, :1]]),
            np.hstack([owed_x, *(means[:, receivers] * owed_y), owed_y[:, :1]]),
            tol,
            floats_a_message=(1 + len(means)) * width + 1,
        )
        x[:], y[:] = held[:, :width], held[:, -1:]
        owed_x[:], owed_y[:] = owed[:, :width], owed[:, -1:]
        w[:], means[:] = x / y, held[:, -1 - width : -1] / y
