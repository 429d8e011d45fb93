"""Spanning trees, against networkx's distances."""

from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest

from marlpe.critics import Network
from marlpe.critics.graphs import trees
from marlpe.critics.network import topology_of


def tree_of(graph):
    return topology_of(Network(nx.convert_node_labels_to_integers(graph))).tree()


@pytest.mark.parametrize("seed", range(10))
def test_the_root_is_a_centre(seed):
    n = 12 + 6 * seed
    for graph in (
        nx.random_regular_graph(3, n, seed=seed),  # all are nearly as central
        nx.connected_watts_strogatz_graph(n, 4, 0.05, seed=seed),
        nx.random_labeled_tree(n, seed=seed),
        nx.lollipop_graph(n // 2, n // 2),
        nx.cycle_graph(n + seed % 2),
    ):
        graph = nx.convert_node_labels_to_integers(graph)
        tree = tree_of(graph)
        assert tree.roots[0] in nx.center(graph)
        assert nx.diameter(graph) <= tree.n_rounds <= 2 * nx.radius(graph)
        for child in np.concatenate(tree.inward.levels()):
            assert graph.has_edge(child, tree.inward.parents[child])


@pytest.mark.parametrize("n", range(1, 8))
def test_twin_roots_bring_a_path_down_to_its_length(n):
    assert tree_of(nx.path_graph(n)).n_rounds == n - 1


@pytest.mark.parametrize("graph", [nx.grid_2d_graph(30, 41), nx.cycle_graph(999)], ids=str)
def test_a_few_searches_find_the_centre(graph):
    with patch.object(trees, "_search", wraps=trees._search) as search:
        tree_of(graph)
    assert search.call_count < 16
