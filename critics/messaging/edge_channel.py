"""The per-edge path, on which each message passes stages: it may be false, coarse or late."""

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe.critics.boxes import boxed
from marlpe.critics.graphs.links import Messages
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.kernels.stages.compression import Compression
from marlpe.critics.kernels.stages.delays import Inboxes
from marlpe.critics.kernels.stages.edges import Edges, Heard, Indices, MessageRows
from marlpe.critics.kernels.stages.lying import Lying
from marlpe.critics.kernels.stages.pushing import Pushing
from marlpe.critics.kernels.stages.round import Chances, Stages, hold_one_round
from marlpe.critics.kernels.stages.trimming import Trimming
from marlpe.critics.messaging import attacks
from marlpe.critics.messaging.channel import ESTIMATES, IN_FLIGHT, PENDING, Channel, SavePart
from marlpe.critics.messaging.messages import FLOAT_BITS, MessageForm, Tally
from marlpe.critics.messaging.neighbourhood import Neighbourhood
from marlpe.critics.messaging.placement import Placement

_MOST_OFFSETS = 2**20  # of liars, over all the rounds of one draw
_MANY_NUMBERS = 2**15  # on links. Saving fewer takes no longer than finding those that change.


class EdgeChannel(Channel):
    """A channel whose rounds are those of `kernels/stages/round.py`, whose arrays it lays out.

    Args:
        averages: serve one agreement. Its messages are not compressed, and the furthest are
            clipped and not left out.

    Attributes:
        stages: their settings and state, as kernels take them.
        is_compiled: whether a kernel may `take_chances`, and hold those rounds itself.
    """

    def __init__(
        self,
        topology: Topology,
        placement: Placement,
        tally: Tally,
        form: MessageForm,
        averages: bool = False,
    ) -> None:
        super().__init__(topology, placement, tally, form)
        conditions = topology.conditions
        if averages:
            conditions = conditions._replace(bits=None, keep=None)
        self._conditions = conditions
        self._near = Neighbourhood(topology, placement)
        self._rows = MessageRows(form.n_vectors, form.length)
        self._outbox = self._rows.outbox(self._near.n_rows)
        self._first_round = self._rounds.messages(0, 1)

        self.stages = boxed(self._stages(clips=averages))
        self._save: SavePart | None = None  # while a call has saved only some links' state
        self._n_savable = 0  # the messages for which it may go on so
        self.has_weights = False
        self.is_compiled = placement.has_all_agents and not callable(conditions.attack)
        if self.most_rounds and placement.has_all_agents:
            self.most_rounds = self._rounds.most_for_messages
        if conditions.liars and conditions.attack == "noise":
            most = max(1, _MOST_OFFSETS // (len(conditions.liars) * form.width))
            self.most_rounds = min(self.most_rounds or most, most)

    def begin_call(self, save: SavePart) -> None:
        """Where a round has few of the links, a short call saves only those that it uses."""
        n_edges = len(self._near.edges)
        self._n_savable = n_edges // 8
        uses_few_links = self._rounds.most_messages < self._n_savable
        holds_much = n_edges * self.form.width > _MANY_NUMBERS
        if not (uses_few_links and holds_much):
            super().begin_call(save)
            return
        if IN_FLIGHT in self.held:
            save(self.held[IN_FLIGHT], ...)
        self._save = save

    def exchange(self, sent: Floats) -> Floats:
        messages = self.placement.with_neighbours(sent)
        chances = self.take_chances(1)
        if callable(attack := self._conditions.attack):
            true_messages = messages[self._near.row_of[self._near.liars]]
            chances = chances._replace(offsets=attacks.users_offsets(attack, true_messages))
        vectors = self._outbox[..., : self.form.length].swapaxes(0, 1)
        vectors[...] = messages.reshape(vectors.shape)
        hold_one_round(self.stages, chances, self._outbox)
        return vectors[: len(sent)].copy().reshape(sent.shape)

    def take_chances(self, n_rounds: int) -> Chances:
        """Count the next rounds, and return what is drawn for them."""
        first = self.next_round
        if self._rounds.are_alike:
            messages, n_messages = self._first_round, n_rounds * self.topology.n_edges
        else:
            messages = self._rounds.messages(first, n_rounds)
            n_messages = sum((messages.stops - messages.firsts).tolist())
        self._count(n_rounds, n_messages)
        if self._save and n_messages:
            self._save_used_links(self._save, messages, n_messages)
        width, liars = self.form.width, self._near.liars
        offsets = attacks.named_offsets(self._conditions, liars, first, n_rounds, width)
        return Chances(first, messages, offsets)

    def shrink_held(self, factor: float) -> None:
        self._save_all_links()
        super().shrink_held(factor)

    def claim_shares(self, shares: Floats) -> None:
        self._save_all_links()
        if PENDING in self.held:
            rows = self._near.rows_here(self.topology.links.receivers[self._near.links])
            ends_here = rows < len(self._near.agents)
            for vector, pending in zip(shares, self.held[PENDING], strict=True):
                np.add.at(vector, rows[ends_here], pending[ends_here])
            self.held[PENDING][...] = 0
        if IN_FLIGHT in self.held:
            shares += self.held[IN_FLIGHT].sum(axis=2)
            self.held[IN_FLIGHT][...] = 0

    def _save_used_links(self, save: SavePart, messages: Messages, n_messages: int) -> None:
        """Save what these messages will change, or all links once the call has used many."""
        self._n_savable -= n_messages
        if self._n_savable < 0:
            self._save_all_links()
            return
        stages = self.stages.content
        rounds = map(slice, messages.firsts, messages.stops)
        entries = np.concatenate([messages.entries[each] for each in rounds])
        edges = stages.edge_of[entries]
        edges = edges[edges < len(self._near.edges)]  # the rest are between other processes
        if ESTIMATES in self.held:  # on links that change, each edge has its own
            save(self.held[ESTIMATES], np.s_[:, edges])
        if PENDING in self.held:
            save(self.held[PENDING], np.s_[:, stages.pushing.pending_rows[edges]])

    def _save_all_links(self) -> None:
        if self._save:
            for name in self.held.keys() - {IN_FLIGHT}:
                self._save(self.held[name], ...)
            self._save = None

    def _stages(self, clips: bool) -> Stages:
        conditions, form = self._conditions, self.form
        edges, shared_edges = self._edges()
        n_masses = int(form.has_mass)
        n_vectors = form.n_vectors - n_masses
        compression = Compression.of(
            conditions.bits, conditions.keep, form.length, n_vectors, shared_edges
        )
        self.floats = n_vectors * compression.keep + n_masses
        self._bits = n_vectors * compression.bits_a_vector(FLOAT_BITS) + n_masses * FLOAT_BITS
        pushes = form.weighting == "push"
        # Agents act on stale news for many rounds, and overshoot unless each move is smaller.
        pace = compression.fidelity / (1 + 2 * conditions.mean_wait)
        entries, most = self._rounds.entries, self._rounds.most_messages
        edge_of_link = np.full(len(self.topology.links.senders), len(edges.senders))
        edge_of_link[self._near.edges] = np.arange(len(edges.senders))
        return Stages(
            edges,
            _unsigned(edge_of_link[entries.links]),
            pace * entries.weights,
            Heard(np.zeros(most, np.uint32), np.zeros(most), np.zeros(most, np.int16)),
            np.zeros(1, np.int64),
            self._lying(),
            compression,
            Trimming(conditions.trim, clips, np.zeros(most)),
            self._pushing(),
            self._inboxes(),
            pushes=pushes,
            compresses_ratios=pushes and conditions.compresses,
            own_weight=0.0 if form.weighting == "laplacian" else 1.0,
        )

    def _edges(self) -> tuple[Edges, Indices]:
        """Also one edge for each estimate that compression keeps, if edges share those."""
        near = self._near
        senders, receivers = near.row_of[near.senders], near.rows_here(near.receivers)
        lies = near.n_rows + np.searchsorted(near.liars, near.senders)
        carried = told = np.where(near.is_lie(), lies, senders)

        first_estimate = near.n_rows + len(near.liars)
        histories = near.histories() if self._conditions.compresses else np.zeros(0, int)
        places, firsts, estimates = np.unique(histories, return_index=True, return_inverse=True)
        table = self._rows.zeros(first_estimate + len(places))
        if self._conditions.compresses:
            carried = first_estimate + estimates
            self._hold(ESTIMATES, self._rows.vectors(table[first_estimate:]), places)

        given = np.where(near.is_lie(), senders, carried)  # a liar gives up its true message
        if self.form.weighting != "push":  # the receiver gives up its answer, or its own message
            answers = near.answers()
            given = np.where(answers >= 0, given[answers], np.minimum(receivers, near.n_rows - 1))

        indices = map(_unsigned, (senders, receivers, told, carried, given))
        are_shared = len(firsts) < len(histories)
        return Edges(table, *indices), _unsigned(firsts if are_shared else firsts[:0])

    def _lying(self) -> Lying:
        attack = self._conditions.attack
        return Lying(
            true_rows=_unsigned(self._near.row_of[self._near.liars]),
            first_lie=self._near.n_rows,
            columns=_unsigned(self._rows.columns()),
            gain=attacks.GAINS[attack] if isinstance(attack, str) else 0.0,
        )

    def _pushing(self) -> Pushing:
        near = self._near
        loses_shares = self.form.weighting == "push" and self._conditions.message_loss
        pending = self._rows.zeros(len(near.links) if loses_shares else 0)
        if loses_shares:
            self._hold(PENDING, self._rows.vectors(pending), near.links)
        pending_rows = _unsigned(np.searchsorted(near.links, near.edges))
        return Pushing(pending, pending_rows, units=np.ones(near.n_rows))

    def _inboxes(self) -> Inboxes:
        conditions, form = self._conditions, self.form
        n_slots, n_rows = conditions.delay + 1, len(self._near.agents) + 1
        sums = self._rows.zeros(n_slots * n_rows)
        if conditions.delay:
            by_slot = self._rows.vectors(sums).reshape(form.n_vectors, n_slots, n_rows, form.length)
            self._hold(IN_FLIGHT, by_slot[:, :, :-1].swapaxes(1, 2), self._near.agents)
        return Inboxes(sums, n_slots, n_rows, conditions.least_wait)

    def _hold(self, name: str, array: Floats, places: Integers) -> None:
        self.held[name] = array
        self.held_places[name] = places


def _unsigned(indices: Integers) -> Indices:
    return indices.astype(np.uint32)
