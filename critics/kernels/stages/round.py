"""One round on the per-edge path: the stages, in order from sender to receiver."""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import kernel, rule, unchecked
from marlpe.critics.boxes import Box
from marlpe.critics.graphs.links import LOST, Messages
from marlpe.critics.kernels.simd import next_index, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, load, store
from marlpe.critics.kernels.stages.compression import Compression, compress
from marlpe.critics.kernels.stages.delays import Inboxes
from marlpe.critics.kernels.stages.edges import Edges, Heard, Indices
from marlpe.critics.kernels.stages.lying import Lying, lie
from marlpe.critics.kernels.stages.mixing import post_differences
from marlpe.critics.kernels.stages.pushing import Pushing, divide_by_mass, post_shares
from marlpe.critics.kernels.stages.trimming import Trimming, trim_furthest


class Stages(NamedTuple):
    """The settings and the state of every stage of one channel."""

    edges: Edges
    edge_of: Indices  # for each of the rounds' `Entries`, its edge, or E if that is elsewhere
    weights: Floats  # for each of those entries, at the pace at which agents may move
    room: Heard  # for the messages of any round
    n_heard: Integers  # (1,): how many it holds
    lying: Lying
    compression: Compression
    trimming: Trimming
    pushing: Pushing
    inboxes: Inboxes
    pushes: bool
    compresses_ratios: bool  # of the other vectors to the last, which is push-sum's mass
    own_weight: float  # of an agent's own message in what it hears: 1, or 0 for a Laplacian


class Chances(NamedTuple):
    """What has been drawn for R rounds. Each field has them all, or one that stands for all."""

    first: int  # the number of the first round
    messages: Messages
    offsets: Floats  # (R, liars, k)


@rule
def hold_round(stages: Stages, chances: Chances, r: int, outbox: Floats) -> None:
    """Round r of `chances`. What agents hear takes the place of their messages in the `outbox`.

    That is (vectors, rows, padded entries), with the agents here first and then their neighbours.
    """
    edges, inboxes = stages.edges, stages.inboxes
    _collect(outbox, edges.table)
    room = stages.room
    is_as_before = r >= len(chances.messages.firsts) and not stages.trimming.trim
    if not is_as_before:
        stages.n_heard[0] = _take_messages(stages, chances.messages, r)
    n_heard = stages.n_heard[0]
    heard = Heard(room.edges[:n_heard], room.weights[:n_heard], room.fates[:n_heard])
    if stages.compresses_ratios:
        divide_by_mass(stages.pushing, edges.table, edges.table.shape[1] - outbox.shape[2])
    if len(stages.lying.true_rows):
        lie(stages.lying, edges.table, chances.offsets[min(r, len(chances.offsets) - 1)])
    if stages.compression.is_on:
        compress(stages.compression, edges, heard)
    if stages.trimming.trim:
        trim_furthest(stages.trimming, edges, heard, inboxes.n_rows - 1)
    slot_now = (chances.first + r) % inboxes.n_slots
    if stages.pushes:
        post_shares(stages.pushing, edges, heard, inboxes, slot_now)
    else:
        post_differences(edges, heard, inboxes, slot_now)
    _empty_inboxes(inboxes, slot_now, stages.own_weight, outbox)


@rule
def _collect(outbox: Floats, table: Floats) -> None:
    n_vectors, n_rows, stride = outbox.shape
    for v in range(n_vectors):
        for i in range(n_rows):
            j = 0
            while j < stride:
                store(table, (i, v * stride + j), load(outbox, (v, i, j), WIDTH))
                j = next_index(j, WIDTH)


@rule
def _take_messages(stages: Stages, messages: Messages, r: int) -> int:
    """Put those of round r that count here in `stages.room`, and return how many they are."""
    room, n_edges = stages.room, len(stages.edges.senders)
    r = min(r, len(messages.firsts) - 1)
    n_heard = 0
    for m in range(np.uint64(messages.firsts[r]), np.uint64(messages.stops[r])):
        entry, fate, place = messages.entries[m], messages.fates[m], np.uint64(n_heard)
        room.edges[place] = stages.edge_of[entry]
        room.weights[place] = stages.weights[entry]
        room.fates[place] = fate
        counts = stages.pushes | (fate != LOST)  # a pushed share is given up even if it is lost
        n_heard += counts & (stages.edge_of[entry] < n_edges)
    return n_heard


@rule
def _empty_inboxes(inboxes: Inboxes, slot_now: int, own_weight: float, outbox: Floats) -> None:
    n_vectors, _, stride = outbox.shape
    for v in range(n_vectors):
        for i in range(inboxes.n_rows - 1):
            j = 0
            while j < stride:
                place = slot_now * inboxes.n_rows + i, v * stride + j
                own = own_weight * load(outbox, (v, i, j), WIDTH)
                store(outbox, (v, i, j), own + load(inboxes.sums, place, WIDTH))
                store(inboxes.sums, place, zeros(WIDTH))
                j = next_index(j, WIDTH)


@unchecked
@kernel
def hold_one_round(stages: Box[Stages], chances: Chances, outbox: Floats) -> None:
    """`hold_round`, for callers in Python."""
    hold_round(stages.content, chances, 0, outbox)
