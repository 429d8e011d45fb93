"""What a learner needs of a network to learn the team's value, and the remedy where it lacks it."""

from collections.abc import Hashable, Sequence
from enum import Flag, auto

import numpy as np

from marlpe.critics.graphs.mixing import COLUMNS, ROWS, SUM_TOLERANCE
from marlpe.critics.graphs.server import Server
from marlpe.critics.graphs.topology import Topology

_ROBUST = "use ConsensusLSTD or PushSumTD"


class Guarantee(Flag):
    """What holds in every round. Each learner needs `MASS`, and a connected network."""

    MASS = auto()  # what an agent sends and keeps sums to what it had
    MEAN = auto()  # the weights are doubly stochastic, so mixing keeps the agents' mean
    SYMMETRY = auto()  # each link works both ways, with one weight
    CONSTANCY = auto()  # the weights are the same as in every other round


def why_biased(topology: Topology, agents: Sequence[Hashable], needs: Guarantee) -> str | None:
    """Why a learner with these needs would not bring all agents to the plain mean, if it is so."""
    if isinstance(topology, Server):
        return _why_biased_on_server(topology, needs)
    if not topology.is_connected:
        parts = topology.parts
        stranger = agents[int(np.argmax(parts != parts[0]))]
        return (
            f"the network is disconnected: it has {parts.max() + 1} parts, and agents "
            f"{agents[0]!r} and {stranger!r} cannot both reach each other, so they would "
            "learn different values. Add links between the parts"
        )
    for guarantee, why_lacking in _CHECKS.items():
        if guarantee in needs | Guarantee.MASS and (cause := why_lacking(topology)):
            return cause
    return _why_unsettled(topology)


def _why_biased_on_server(server: Server, needs: Guarantee) -> str | None:
    """A sample's mean is right on average, which is enough for learners that only mix."""
    if server.hears_all or not needs & (Guarantee.SYMMETRY | Guarantee.CONSTANCY):
        return None
    return (
        "this critic keeps a sum over all agents, which a server that hears only some would "
        "shift. Leave share at 1, or use LocalTD, BatchTD, ConsensusTD or ConsensusLSTD"
    )


def _why_no_mass(topology: Topology) -> str | None:
    if fault := topology.wrong_sum(COLUMNS):
        column, total = fault
        return (
            f"the weights are not doubly stochastic: column {column} sums to {total:.6g}, so "
            "some agents' rewards would count more than others'. Use Network(graph), which sets "
            "weights that suit the graph"
        )
    return None


def _why_no_mean(topology: Topology) -> str | None:
    if fault := topology.wrong_sum(ROWS):
        row, total = fault
        return (
            f"the network is directed and unbalanced, so its weights are not doubly stochastic "
            f"(row {row} sums to {total:.6g}), and some agents' rewards would count more "
            f"than others'. With such a graph, {_ROBUST}"
        )
    if not topology.is_balanced:
        return (
            "messages on this network can be lost in one direction only, which shifts the average "
            f"that the agents reach. With such losses, {_ROBUST}"
        )
    return None


def _why_no_symmetry(topology: Topology) -> str | None:
    if topology.is_symmetric:
        return None
    return (
        "the network has links that work one way only, or with unlike weights, and this "
        f"critic can diverge there. Make the links symmetric, or {_ROBUST}"
    )


def _why_no_constancy(topology: Topology) -> str | None:
    if topology.rounds().are_alike:
        return None
    return (
        "the network's links differ from round to round, and this critic can diverge there. "
        "Use TrackingTD or PrimalDualTD"
    )


def _why_unsettled(topology: Topology) -> str | None:
    weights = topology.weights
    surely_settles = weights.data.min() >= 0 and weights.diagonal().max() > 1e-3
    if surely_settles or topology.spectral_gap >= SUM_TOLERANCE:
        return None
    return (
        "gossip with these weights never settles: W has a second eigenvalue of size "
        f"{1 - topology.spectral_gap:.6g}. Give agents more weight on themselves"
    )


_CHECKS = {
    Guarantee.MASS: _why_no_mass,
    Guarantee.MEAN: _why_no_mean,
    Guarantee.SYMMETRY: _why_no_symmetry,
    Guarantee.CONSTANCY: _why_no_constancy,
}
