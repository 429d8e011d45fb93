"""One round on the per-edge path: the stages, in order from sender to receiver."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import kernel, rule, unchecked
from marlpe.critics.boxes import Box
from marlpe.critics.graphs.rounds import LOST
from marlpe.critics.kernels.simd import next_index, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, load, store
from marlpe.critics.kernels.stages.compression import Compression, compress
from marlpe.critics.kernels.stages.delays import Inboxes
from marlpe.critics.kernels.stages.edges import Edges
from marlpe.critics.kernels.stages.lying import Lying, lie
from marlpe.critics.kernels.stages.mixing import post_differences
from marlpe.critics.kernels.stages.pushing import Pushing, divide_by_mass, post_shares
from marlpe.critics.kernels.stages.trimming import Trimming, trim_furthest


class Stages(NamedTuple):
    """The settings and the state of every stage of one channel."""

    edges: Edges
    lying: Lying
    compression: Compression
    trimming: Trimming
    pushing: Pushing
    inboxes: Inboxes
    pushes: bool
    compresses_ratios: bool  # of the other vectors to the last, which is push-sum's mass
    own_weight: float  # of an agent's own message in what it hears: 1, or 0 for a Laplacian
    pace: float  # what all other weights are multiplied by


class Chances(NamedTuple):
    """What has been drawn for R rounds. Each array has a row for each, or one for all."""

    first: int  # the number of the first round
    weights: Floats  # (R, L)
    fates: NDArray[np.int16]  # (R, L)
    offsets: Floats  # (R, liars, k)


@rule
def hold_round(stages: Stages, chances: Chances, r: int, outbox: Floats) -> None:
    """Round r of `chances`. What agents hear takes the place of their messages in the `outbox`.

    That is (vectors, rows, padded entries), with the agents here first and then their neighbours.
    """
    edges, inboxes = stages.edges, stages.inboxes
    _collect(outbox, edges.table)
    _open_edges(stages, chances, r)
    if stages.compresses_ratios:
        divide_by_mass(stages.pushing, edges.table, edges.table.shape[1] - outbox.shape[2])
    if len(stages.lying.true_rows):
        lie(stages.lying, edges.table, chances.offsets[min(r, len(chances.offsets) - 1)])
    if len(stages.compression.edges):
        compress(stages.compression, edges)
    if stages.trimming.trim:
        trim_furthest(stages.trimming, edges)
    slot_now = (chances.first + r) % inboxes.n_slots
    if stages.pushes:
        post_shares(stages.pushing, edges, inboxes, slot_now)
    else:
        post_differences(edges, inboxes, slot_now)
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
def _open_edges(stages: Stages, chances: Chances, r: int) -> None:
    edges = stages.edges
    weights = chances.weights[min(r, len(chances.weights) - 1)]
    fates = chances.fates[min(r, len(chances.fates) - 1)]
    for e in range(len(edges.links)):
        fate = fates[edges.links[e]]
        counts = stages.pushes | (fate != LOST)  # a pushed share is given up even if it is lost
        edges.fates[e] = fate
        edges.weights[e] = stages.pace * weights[edges.links[e]] * counts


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
