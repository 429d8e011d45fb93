"""Exact averaging on a spanning tree.

An agent sends the sum of its own and its children's values to its parent, once it has heard all
its children. A root divides by the number of agents, which all know, and the mean goes back out.
So all end with the same bits. If an agent crashes on the way, the rest start again without it.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.graphs.trees import Tree
from marlpe.critics.messaging.agreement import masks
from marlpe.critics.messaging.agreement.offers import Offer, Request
from marlpe.critics.messaging.agreement.post import Post
from marlpe.critics.messaging.agreement.relaying import relay, without_faults
from marlpe.critics.messaging.messages import Tally, Traffic


def offer(request: Request, most_rounds: int) -> Offer | None:
    topology = request.topology
    if topology.rounds().are_alike:
        tree = topology.tree()
        return Offer(without_faults(request, tree), partial(_outcome, request, tree))

    spent = Tally()
    start = request.first_round
    limit = start + most_rounds
    crash_rounds = [when for when in topology.conditions.crash_rounds if start < when <= limit]
    for interruption in [*sorted(crash_rounds), limit + 1]:
        tree = _tree_of_survivors(topology, start)
        traffic = relay(request._replace(first_round=start), tree, interruption - start)
        spent.add(traffic.rounds, traffic.messages, traffic.floats)
        start += traffic.rounds
        if start < interruption:
            return Offer(Traffic(*spent.counts), partial(_outcome, request, tree))
    return None


def _tree_of_survivors(topology: Topology, in_round: int) -> Tree:
    tree = topology.tree(in_round)
    n_parts = len(tree.roots) - topology.n_crashed(in_round)  # who has crashed is a part alone
    if n_parts > 1 and topology.is_connected:
        raise ValueError(
            f"the crashes up to round {in_round} leave the other agents in {n_parts} parts that "
            "cannot all reach each other, so they cannot agree: add links that go round the agents "
            "that crash"
        )
    return tree


def _outcome(request: Request, tree: Tree, values: Floats) -> Floats:
    """Within one process the same sums need no messages. Masks are always really sent."""
    if request.placement.has_all_agents and not request.topology.conditions.masked:
        return (tree.totals(values) / tree.sizes[:, None])[tree.parts]
    return by_messages(request, tree, values)


def by_messages(request: Request, tree: Tree, values: Floats) -> Floats:
    """The means for the agents in this process, from messages that go level by level."""
    post = Post(request.placement, request.topology.n_agents)
    roots = np.append(tree.roots, tree.twins[1:])
    root_rows = post.rows(roots)
    if request.topology.conditions.masked:
        amounts = masks.masked(post, request.topology.links, tree, values)
        _send_sums(post, tree, amounts, masks.modulus(request.width))
        totals = masks.decoded(amounts[root_rows], request.width)
    else:
        amounts = np.array(values, dtype=float)
        _send_sums(post, tree, amounts)
        totals = amounts[root_rows]

    means = np.empty(values.shape)
    means[root_rows] = totals / tree.sizes[tree.parts[roots[post.is_here(roots)]], None]
    for children in tree.outward.levels():
        parents = tree.outward.parents[children]
        means[post.rows(children)] = post.carry(parents, children, means[post.rows(parents)])
    return means


def _send_sums(post: Post, tree: Tree, amounts: NDArray[Any], modulus: int | None = None) -> None:
    """Add up the `amounts` in place, until each root has the total of its part."""

    def send(senders: Integers, receivers: Integers) -> None:
        sums = amounts[post.rows(senders)]
        if modulus:
            sums %= modulus
        np.add.at(amounts, post.rows(receivers), post.carry(senders, receivers, sums))

    for level in reversed(tree.inward.levels()):
        children = level[::-1]  # as in `Tree.totals`, so that both round alike
        send(children, tree.inward.parents[children])
    if len(tree.twins):
        send(tree.twins, tree.twins[::-1])
