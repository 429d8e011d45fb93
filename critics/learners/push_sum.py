"""TD on directed graphs, and where messages are lost."""

from typing import NamedTuple

import numpy as np

from marlpe._core.numerics.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.graphs.guarantees import Guarantee
from marlpe.critics.messaging.agreement import average
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors

_TINY = 1e-100


class PushSumConstants(NamedTuple):
    least_mass: float  # with less, an agent moves only part of the way to x / y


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
    w, _, _ = kept
    x, y = heard
    enough = np.maximum(y, step.constants.least_mass)
    return w + (x - y * w) * y / (enough * enough), x, y  # where y is enough, w = x / y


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
    _needs = Guarantee.SHARES

    def __post_init__(self) -> None:
        if self.radius is not None:
            raise ValueError("PushSumTD takes no radius: its sums would leave any ball")
        super().__post_init__()
        w, x, _ = self._kept
        x[:] = w

    def _constants(self) -> PushSumConstants:
        are_alike = self._topology.rounds().are_alike
        return PushSumConstants(least_mass=_TINY if are_alike else 0.25 * self._topology.least_mass)

    def _automatic_step(self) -> float:
        activity = min(1, 3 * self._topology.rounds().least_activity)
        return super()._automatic_step() * min(1, 3 * self._topology.least_mass * activity)

    def _remedy(self) -> str:
        if self._topology.least_mass > 0.2:
            return super()._remedy()
        return (
            f"{super()._remedy()}. This graph leaves an agent a mass of only "
            f"{self._topology.least_mass:.2g}, by which its steps are divided: add links to it"
        )

    def _agree(self, tol: float, minimize: str) -> None:
        w, x, y = self._kept
        topology = self._topology
        if topology.is_balanced and not topology.conditions.delay:  # every mass is 1
            super()._agree(tol, minimize)
            x[:] = w
            return
        self._channel.claim_shares(self._kept[1:])
        mean_w = w[:, :0] if self.average_from is None else self._entries()
        amounts = np.hstack([x, mean_w * y[:, :1], y[:, :1]])
        agreed = average(self._channel, amounts, tol, minimize)
        x[:], mean_sums, y[:] = np.hsplit(agreed, [x.shape[1], -1])
        w[:] = x / y
        mean_w[:] = mean_sums / y[:, :1]
