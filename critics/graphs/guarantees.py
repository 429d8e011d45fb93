"""What a learner needs of a network to learn the team's value, and the remedy where it lacks it."""

from collections.abc import Hashable, Sequence
from enum import Flag, auto

import numpy as np
from scipy.sparse.csgraph import connected_components

from marlpe._core.arrays import Integers
from marlpe.critics.graphs.mixing import COLUMNS, ROWS, SUM_TOLERANCE, links_of
from marlpe.critics.graphs.server import Server
from marlpe.critics.graphs.topology import Topology

_ANYWHERE = "use ConsensusLSTD or PushSumTD"
_NOT_WITH_TRIMMING = (
    "this critic keeps a sum over all agents, from which every message that robust() leaves out "
    "would be missing. Use ConsensusLSTD, ConsensusTD, LocalTD or BatchTD"
)


class Guarantee(Flag):
    """What a learner needs of every round, besides a connected network and no lies."""

    NONE = 0  # for a learner that talks only to agree, which is exact with any weights
    MEAN = auto()  # the weights are doubly stochastic, so mixing keeps the agents' mean
    SYMMETRY = auto()  # each link works both ways, with one weight
    CONSTANCY = auto()  # the weights are the same as in every other round
    SHARES = auto()  # each pushed share reaches its receiver in the end, just as it was given up
    MEMBERSHIP = auto()  # no agent leaves


def why_biased(topology: Topology, agents: Sequence[Hashable], needs: Guarantee) -> str | None:
    """Why a learner with these needs would not bring all agents to the plain mean, if it is so."""
    if isinstance(topology, Server):
        return _why_biased_on_server(topology, needs)
    if cause := why_too_few_links(topology, agents) or _why_misled(topology, agents):
        return cause
    if not needs:
        return None
    checks = (check for guarantee, check in _CHECKS.items() if guarantee in needs)
    for why_lacking in (_why_no_mass, *checks, _why_unsettled):
        if cause := why_lacking(topology):
            return cause
    return None


def _why_biased_on_server(server: Server, needs: Guarantee) -> str | None:
    """A sample's mean is right on average, which is enough for learners that only mix."""
    if server.hears_all or not needs & (Guarantee.SYMMETRY | Guarantee.CONSTANCY):
        return None
    return (
        "this critic keeps a sum over all agents, which a server that hears only some would "
        "shift. Leave share at 1, or use LocalTD, BatchTD, ConsensusTD or ConsensusLSTD"
    )


def is_exposed(topology: Topology) -> bool:
    """Whether some honest agent hears more liars than it trims."""
    conditions = topology.conditions
    return bool(conditions.liars) and _liars_heard(topology).max() > conditions.trim


def why_too_few_links(topology: Topology, agents: Sequence[Hashable]) -> str | None:
    """Why the honest agents that do not crash cannot agree, if it is so."""
    if not topology.is_connected:
        parts = topology.parts
        stranger = agents[int(np.argmax(parts != parts[0]))]
        return (
            f"the network is disconnected: it has {parts.max() + 1} parts, and agents "
            f"{agents[0]!r} and {stranger!r} cannot both reach each other, so they would "
            "learn different values. Add links between the parts"
        )
    return _why_cut_off(topology, agents) or _why_too_sparse(topology, agents)


def _why_cut_off(topology: Topology, agents: Sequence[Hashable]) -> str | None:
    conditions = topology.conditions
    if not (conditions.crashes or conditions.liars):
        return None
    for when in sorted({0, *conditions.crash_rounds}):
        left = np.flatnonzero(~topology.faulty(when))
        n_parts, parts = connected_components(topology.weights[left][:, left], connection="strong")
        if n_parts > 1:
            one, other = agents[left[0]], agents[left[np.argmax(parts != parts[0])]]
            return (
                f"without the agents that crash or lie, the network is disconnected from round "
                f"{when} on: agents {one!r} and {other!r} cannot both reach each other, so they "
                "would learn different values. Add links between the parts"
            )
    return None


def _why_too_sparse(topology: Topology, agents: Sequence[Hashable]) -> str | None:
    trim = topology.conditions.trim
    if not trim:
        return None
    heard = _most_heard(topology)
    if heard.min() <= 2 * trim:
        return (
            f"robust(trim={trim}) needs each agent to hear at least {2 * trim + 1} others in a "
            f"round, or they may never agree, but agent {agents[int(heard.argmin())]!r} is left "
            f"with {heard.min()}. Use a graph with more links, such as Network.k_regular(agents, "
            f"{2 * trim + 2}), and no gossip"
        )
    return None


def _why_misled(topology: Topology, agents: Sequence[Hashable]) -> str | None:
    trim = topology.conditions.trim
    if is_exposed(topology):
        heard = _liars_heard(topology)
        return (
            f"agent {agents[int(heard.argmax())]!r} hears {heard.max()} of the liars, and "
            f"leaves out {trim} of its messages, so lies can take the agents to any value. Use "
            f"network.robust(trim={heard.max()}), on a graph where each agent hears at least "
            f"{2 * heard.max() + 1} others"
        )
    if trim and not topology.conditions.attack:
        return (
            "the network is robust, but no agent lies, so it would leave out honest agents whose "
            "rewards are unusual, and miss the team's value. Leave out robust(), or add "
            "attacked([]) for a run with no liars"
        )
    return None


def _liars_heard(topology: Topology) -> Integers:
    """(N,), and 0 for the liars themselves."""
    heard = links_of(topology.weights) @ topology.is_liar
    return np.where(topology.is_liar, 0, heard).astype(int)


def _most_heard(topology: Topology) -> Integers:
    """(N,): the most messages that each agent can hear in a round, after all crashes."""
    if topology.conditions.gossip_seed is not None:
        return np.ones(topology.n_agents, int)
    last = max(topology.conditions.crash_rounds, default=0)
    is_alive = np.tile(topology.alive(last), len(topology.matrices))
    heard = (links_of(topology.blocks) @ is_alive).reshape(-1, topology.n_agents).max(axis=0)
    return np.where(topology.faulty(last), topology.n_agents, heard).astype(int)


def _why_no_mass(topology: Topology) -> str | None:
    if fault := topology.wrong_sum(COLUMNS):
        column, total = fault
        return (
            f"the weights are not doubly stochastic: column {column} sums to {total:.6g}, so "
            "some agents' rewards would count more than others'. Use Network(graph), which sets "
            "weights that suit the graph, or ConsensusLSTD"
        )
    return None


def _why_no_mean(topology: Topology) -> str | None:
    if fault := topology.wrong_sum(ROWS):
        row, total = fault
        return (
            f"the network is directed and unbalanced, so its weights are not doubly stochastic "
            f"(row {row} sums to {total:.6g}), and some agents' rewards would count more "
            f"than others'. With such a graph, {_ANYWHERE}"
        )
    if not topology.is_balanced:
        return (
            "messages on this network can be lost in one direction only, which shifts the average "
            f"that the agents reach. With such losses, {_ANYWHERE}"
        )
    if topology.conditions.compresses and len(topology.matrices) > 1 and not topology.is_symmetric:
        return (
            "on one-way links that change, the hearers of a compressed message come to differ on "
            f"what it says, which shifts the average. Leave out compressed(), or {_ANYWHERE}"
        )
    return None


def _why_no_symmetry(topology: Topology) -> str | None:
    if topology.conditions.trim:
        return _NOT_WITH_TRIMMING
    if topology.is_symmetric:
        return None
    return (
        "the network has links that work one way only, or with unlike weights, and this "
        f"critic can diverge there. Make the links symmetric, or {_ANYWHERE}"
    )


def _why_no_constancy(topology: Topology) -> str | None:
    if topology.conditions.keep:
        return (
            "each message on this network has only some of its entries, and this critic can "
            "diverge there. Compress by bits alone, or use TrackingTD or PrimalDualTD"
        )
    if topology.rounds().are_alike:
        return None
    return (
        "the network's links differ from round to round, or its messages are late, and this "
        "critic can diverge there. Use TrackingTD or PrimalDualTD"
    )


def _why_no_shares(topology: Topology) -> str | None:
    conditions = topology.conditions
    if conditions.trim:
        return _NOT_WITH_TRIMMING
    if conditions.compresses and conditions.message_loss:
        return (
            "a compressed message builds on the last, and its sender does not know if that was "
            "lost. Leave out compressed(), or use ConsensusLSTD"
        )
    return None


def _why_no_membership(topology: Topology) -> str | None:
    if not topology.conditions.crashes:
        return None
    return (
        "an agent that crashes leaves its last direction in what the others track, for good. With "
        "crashes, use PrimalDualTD, ConsensusTD or ConsensusLSTD"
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
    Guarantee.MEAN: _why_no_mean,
    Guarantee.SYMMETRY: _why_no_symmetry,
    Guarantee.CONSTANCY: _why_no_constancy,
    Guarantee.SHARES: _why_no_shares,
    Guarantee.MEMBERSHIP: _why_no_membership,
}
