"""Whether a critic would learn the team's value on a network, and if not, the remedy."""

from collections.abc import Hashable, Sequence
from enum import Enum, auto

import numpy as np

from marlpe.critics.graphs.mixing import COLUMNS, ROWS, SUM_TOLERANCE
from marlpe.critics.graphs.topology import Topology

_ROBUST = "use ConsensusLSTD or PushSumTD"


class Needs(Enum):
    """What a critic asks of every round."""

    CONSTANCY = auto()  # symmetry, and the same weights as in every other round
    SYMMETRY = auto()  # each link works both ways, with one weight
    BALANCE = auto()  # the weights are doubly stochastic
    SHARES = auto()  # what an agent sends and keeps sums to what it had


def unfitness(topology: Topology, agents: Sequence[Hashable], needs: Needs) -> str | None:
    """Why the agents would not all reach the plain mean."""
    parts = topology.parts
    if parts.max() > 0:
        stranger = agents[int(np.argmax(parts != parts[0]))]
        return (
            f"the network is disconnected: it has {parts.max() + 1} parts, and agents "
            f"{agents[0]!r} and {stranger!r} cannot both reach each other, so they would "
            "learn different values. Add links between the parts"
        )
    if fault := topology.wrong_sum(COLUMNS):
        return (
            f"the weights are not doubly stochastic: column {fault[0]} sums to {fault[1]:.6g}, so "
            "some agents' rewards would count more than others'. Use Network(graph), which sets "
            "weights that suit the graph"
        )
    if needs is not Needs.SHARES and (fault := topology.wrong_sum(ROWS)):
        return (
            f"the network is directed and unbalanced, so its weights are not doubly stochastic "
            f"(row {fault[0]} sums to {fault[1]:.6g}), and some agents' rewards would count more "
            f"than others'. With such a graph, {_ROBUST}"
        )
    if needs is not Needs.SHARES and not topology.is_balanced:
        return (
            "messages on this network can be lost in one direction only, which shifts the average "
            f"that the agents reach. With such losses, {_ROBUST}"
        )
    if needs in (Needs.SYMMETRY, Needs.CONSTANCY) and not topology.is_symmetric:
        return (
            "the network has links that work one way only, or with unlike weights, and this "
            f"critic can diverge there. Make the links symmetric, or {_ROBUST}"
        )
    if needs is Needs.CONSTANCY and not topology.rounds("mix").are_alike:
        return (
            "the network's links differ from round to round, and this critic can diverge there. "
            "Use TrackingTD or PrimalDualTD"
        )
    weights = topology.weights
    surely_settles = weights.data.min() >= 0 and weights.diagonal().max() > 1e-3
    if not surely_settles and topology.spectral_gap < SUM_TOLERANCE:
        return (
            "gossip with these weights never settles: W has a second eigenvalue of size "
            f"{1 - topology.spectral_gap:.6g}. Give agents more weight on themselves"
        )
    return None
