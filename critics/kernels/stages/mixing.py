"""Mixing by differences, which keeps the agents' mean however late or coarse the messages are.

    x_i <- x_i + pace * the sum over j of W_ij (what j told i - what i told j)

Both terms are of the round in which they were sent. So j adds just what i takes away, each when the
other's message reaches it. With exact and punctual messages, and a pace of 1, this is W x.
"""

from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.simd import next_index
from marlpe.critics.kernels.simd_arrays import WIDTH, load, store
from marlpe.critics.kernels.stages.delays import Inboxes, inbox_row
from marlpe.critics.kernels.stages.edges import Edges, Heard, difference


@rule
def post_differences(edges: Edges, heard: Heard, inboxes: Inboxes, slot_now: int) -> None:
    """Add each message's weighted difference to its receiver's inbox."""
    table, sums = edges.table, inboxes.sums
    for m in range(len(heard.edges)):
        e, weight = heard.edges[m], heard.weights[m]
        if weight == 0:
            continue
        row = inbox_row(inboxes, slot_now, heard.fates[m], edges.receivers[e])
        j = 0
        while j < table.shape[1]:
            term = weight * difference(table, edges.carried[e], edges.given[e], j)
            store(sums, (row, j), load(sums, (row, j), WIDTH) + term)
            j = next_index(j, WIDTH)
