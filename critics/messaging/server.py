"""Rounds through a server. One round is both legs: up to it, and back down to every agent."""

import math

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.critics.graphs.server import Server
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.messages import MessageForm, Tally
from marlpe.critics.messaging.placement import Placement


class ServerChannel(Channel):
    """Every agent hears the mean of the messages that the server has heard, as in FedAvg."""

    topology: Server

    def __init__(
        self, topology: Server, placement: Placement, tally: Tally, form: MessageForm
    ) -> None:
        super().__init__(topology, placement, tally, form)
        self.has_weights = False  # there would be N^2 of them

    def exchange(self, sent: Floats) -> Floats:
        server = self.topology
        mean = sent[server.heard(self.next_round)].sum(0, keepdims=True) / server.n_heard
        self.tally.add(1, server.n_edges, server.n_edges * self.floats)
        if self.form.weighting == "laplacian":
            return server.n_agents * (sent - mean)
        return mean.repeat(len(sent), axis=0)

    def next_messages(self, is_sent: Flags) -> tuple[Integers, Integers]:
        """One from each agent that is heard, and for all, each entry that any of those has sent."""
        heard = is_sent[self.topology.heard(self.next_round)]
        copies = np.append(np.ones(len(heard), int), self.topology.n_agents)
        return copies, np.append(heard.sum(1), heard.any(0).sum())

    def average(self, values: Floats) -> Floats:
        """The exact mean. The server hears each agent once, and answers after the last."""
        server = self.topology
        n_messages = 2 * server.n_agents
        n_rounds = math.ceil(server.n_agents / server.n_heard)
        self.tally.add(n_rounds, n_messages, n_messages * values.shape[1])
        return np.tile(values.mean(0), (len(values), 1))
