"""The per-edge path: each message is a row of its own, and passes through stages."""

from collections.abc import Sequence

import numpy as np

from marlpe._core.arrays import Floats, limited_zeros
from marlpe.critics.graphs.rounds import LOST
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.kernels.weighted_sum import add_weighted_rows
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.messages import MessageForm, Messages, Stage, Tally
from marlpe.critics.messaging.placement import Placement
from marlpe.critics.messaging.stages import RunningSums


class EdgeChannel(Channel):
    """A channel that copies each message to its link, applies the stages, counts and aggregates."""

    def __init__(
        self,
        topology: Topology,
        placement: Placement,
        tally: Tally,
        form: MessageForm,
        stages: Sequence[Stage],
    ) -> None:
        super().__init__(topology, placement, tally, form)
        self.stages = stages
        shape = len(self.links.senders), form.width
        self.held = {name: limited_zeros(shape) for stage in stages for name in stage.holds}
        self.has_weights = False
        # Running sums belong to the protocol. Any other stage must see the real messages.
        self.can_skip = all(isinstance(stage, RunningSums) for stage in stages)
        self._rounds = topology.rounds(form.weighting, marks_losses=True)
        self._senders = topology.links.senders[placement.links].astype(np.int64)
        self._receivers = topology.links.receivers[placement.links]
        self._is_edge = ~self.links.is_own

    def exchange(self, sent: Floats, floats: int | None = None) -> Floats:
        return self._aggregate(sent, self.deliver(sent, floats))

    def deliver(self, sent: Floats, floats: int | None = None) -> Messages:
        """One round, as the messages that come out of the last stage."""
        drawn = self._rounds.draw(self.next_round, 1)
        weights = drawn.weights[0, self.placement.links]
        up = np.flatnonzero(self._is_edge & (weights != 0))
        messages = Messages(
            round=self.next_round,
            links=up,
            senders=self._senders[up],
            receivers=self._receivers[up],
            payload=self.placement.with_neighbours(sent).take(self.links.senders[up], axis=0),
            is_lost=drawn.fates[0, self.placement.links][up] == LOST,
            weights=weights[up],
            own_weights=weights[self.links.is_own],
            floats=self.form.floats if floats is None else floats,
        )
        for stage in self.stages:
            messages = stage(messages, self.held)
        self._count(1, drawn, messages.floats)
        return messages

    def _aggregate(self, sent: Floats, messages: Messages) -> Floats:
        """Each agent's weighted sum of its own message and those that it got."""
        rows = self.links.receivers[messages.links]
        weights = np.where(messages.is_lost, 0.0, messages.weights)
        own_weights = messages.own_weights
        if self.form.weighting != "push":  # a receiver's own message stands in for a lost one
            own_weights = own_weights + np.bincount(rows, messages.weights - weights, len(sent))
        heard = own_weights[:, None] * sent
        add_weighted_rows(heard, rows, weights, messages.payload)
        return heard
