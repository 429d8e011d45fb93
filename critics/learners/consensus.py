"""TD with a round of communication after every sample."""

from marlpe._core.numerics.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.rules.scheme import Scheme, Step, Vector, Vectors


@rule
def merge(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    (mixed,) = heard
    return (mixed + step.size * g,)


class ConsensusTD(TDCritic):
    """TD learning in which agents mix their weights at every sample.

        w <- W w + a g

    Here g_i = delta_i phi is agent i's TD direction, from its own reward and its old weights.
    """

    scheme = Scheme(keeps=("weights",), merge=merge)

    def _automatic_step(self) -> float:
        # Mixing and stepping add up, so a W that almost oscillates leaves little room for a step.
        return min(super()._automatic_step(), self._topology.room_to_oscillate(0.4) / 4)
