"""Pushed shares, which a sender gives up at once and its receiver gets sooner or later.

A share that is lost arrives with the next message on its link. For that, a sender sends the sum of
all its shares so far, and the receiver subtracts the last sum that it got. What is pending is their
difference, which unlike the sums stays small.
"""

from typing import NamedTuple

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.graphs.links import LOST
from marlpe.critics.kernels.simd import next_index
from marlpe.critics.kernels.simd_arrays import WIDTH, load, store
from marlpe.critics.kernels.stages.delays import Inboxes, inbox_row
from marlpe.critics.kernels.stages.edges import Edges, Heard, Indices, add_row, set_row

_LEAST_MASS = 1e-100


class Pushing(NamedTuple):
    """The state of pushed shares."""

    pending: Floats  # (links, width), or empty if no message is lost
    pending_rows: Indices  # (E,): each edge's
    units: Floats  # what each agent's row of the table has been divided by


@rule
def divide_by_mass(pushing: Pushing, table: Floats, mass_column: int) -> None:
    """For compression. Sums swing with the masses in each round, but their ratios settle."""
    for row in range(len(pushing.units)):
        pushing.units[row] = max(table[row, mass_column], _LEAST_MASS)
        set_row(table, row, 1 / pushing.units[row], table, row)


@rule
def post_shares(
    pushing: Pushing, edges: Edges, heard: Heard, inboxes: Inboxes, slot_now: int
) -> None:
    """Take each share from its sender's inbox, and add it to its receiver's."""
    table, sums, pending = edges.table, inboxes.sums, pushing.pending
    elsewhere = inboxes.n_rows - 1
    for m in range(len(heard.edges)):
        if heard.weights[m] == 0:
            continue
        e = heard.edges[m]
        weight = heard.weights[m] * pushing.units[edges.senders[e]]
        sender_row = slot_now * inboxes.n_rows + min(edges.senders[e], elsewhere)
        add_row(sums, sender_row, -weight, table, edges.given[e])

        row = inbox_row(inboxes, slot_now, heard.fates[m], edges.receivers[e])
        if not len(pending):
            add_row(sums, row, weight, table, edges.carried[e])
            continue
        arrives = 1.0 * (heard.fates[m] != LOST)  # a branch would often be mispredicted
        link = pushing.pending_rows[e]
        j = 0
        while j < table.shape[1]:
            share = weight * load(table, (edges.carried[e], j), WIDTH)
            owed = load(pending, (link, j), WIDTH) + share
            store(sums, (row, j), load(sums, (row, j), WIDTH) + arrives * owed)
            store(pending, (link, j), (1 - arrives) * owed)
            j = next_index(j, WIDTH)
