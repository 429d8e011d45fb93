"""Choosing the placement of a network's agents, and the channel for a critic's messages."""

from collections.abc import Hashable
from typing import Any

from marlpe.critics.graphs.server import Server
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.edge_channel import EdgeChannel
from marlpe.critics.messaging.messages import MessageForm, Tally
from marlpe.critics.messaging.placement import Placement
from marlpe.critics.messaging.server import ServerChannel


def place_agents(comm: Any, topology: Topology, agents: tuple[Hashable, ...]) -> Placement:
    """All agents in this process, or with a communicator, a block of them in each of its ranks."""
    if comm is None:
        return Placement()
    if isinstance(topology, Server):
        raise ValueError("a server and its agents are in one process: with comm, use a graph")
    if not hasattr(comm, "Dup"):
        raise ValueError(f"comm must be mpi4py's, such as MPI.COMM_WORLD, got {comm!r:.80}")
    from marlpe.critics.messaging.mpi import Ranks  # importing mpi4py starts MPI

    return Ranks(comm, topology, agents)


def open_channel(
    topology: Topology, placement: Placement, tally: Tally, form: MessageForm
) -> Channel:
    """The channel for such messages: on the per-edge path only if they have a stage to pass."""
    if isinstance(topology, Server):
        return ServerChannel(topology, placement, tally, form)
    conditions = topology.conditions
    loses_shares = form.weighting == "push" and conditions.message_loss
    changes_messages = conditions.compresses or conditions.liars or conditions.trim
    if form.width and (loses_shares or changes_messages or conditions.delay):
        return EdgeChannel(topology, placement, tally, form)
    return Channel(topology, placement, tally, form)
