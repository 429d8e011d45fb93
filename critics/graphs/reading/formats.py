"""The formats of graph files. networkx and SciPy read them, with help where they would misread."""

import io
import json
import math
import re
from collections.abc import Hashable
from typing import Any

import networkx as nx
import numpy as np

from marlpe._core import checks
from marlpe._core.labels import MOST_AGENTS
from marlpe.critics.graphs.reading.edge_lists import parse_edge_list

GRAPH_ENDINGS = (
    *(".graphml", ".xml", ".gexf", ".gml", ".json", ".adjlist", ".mtx", ".net"),
    *(".edges", ".edgelist", ".csv", ".tsv", ".txt"),
)

_GEXF_NAMESPACE = re.compile(rb"""xmlns=["'][^"']*gexf[^"']*["']""")
_MATRIX_MARKET = re.compile(r"%%?MatrixMarket", re.IGNORECASE)  # Network Repository's has one %
_PAJEK_SECTION = re.compile(r"^[ \t]*\*([a-z]+)(.*)", re.IGNORECASE | re.MULTILINE)
_WHOLE_NUMBER = re.compile("0|[1-9][0-9]{0,17}")


def parse_graph(ending: str, content: bytes, directed: bool | None) -> nx.Graph:
    """The graph in a file with this ending, with its nodes named and sorted, and no attributes.

    `directed` is for an edge list or an adjacency list that does not say which it is.
    """
    if ending in (".graphml", ".xml", ".gexf"):
        return _named(_xml(content))
    text = content.decode("utf-8-sig")
    if ending == ".gml":
        return _named(_gml(text))
    if ending == ".json":
        return _named(_node_link(text))
    if ending == ".adjlist":
        kind = nx.DiGraph if directed else nx.Graph
        return _named(nx.parse_adjlist(filter(str.strip, text.splitlines()), create_using=kind))
    if _MATRIX_MARKET.match(text):
        return _matrix_market(text)
    section = _PAJEK_SECTION.search(text)
    if section and section[1].lower() in ("network", "vertices"):
        return _named(_pajek(text))
    return _named(parse_edge_list(text, directed))


def _xml(content: bytes) -> nx.Graph:
    if len(re.findall(rb"<graph[\s>]", content)) > 1:  # networkx would take the first
        raise ValueError("it holds several graphs, or groups of nodes: save one plain graph")
    if b"<gexf" not in content:
        return nx.read_graphml(io.BytesIO(content))
    # Gephi's versions each have a namespace, of which networkx knows few. Links are alike in all.
    content = _GEXF_NAMESPACE.sub(b'xmlns="http://www.gexf.net/1.2draft"', content, count=1)
    return nx.read_gexf(io.BytesIO(content))


def _gml(text: str) -> nx.Graph:
    """The Topology Zoo's files repeat edges and labels, which networkx refuses by default."""
    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1)
    return nx.parse_gml(text, label=None)


def _node_link(text: str) -> nx.Graph:
    data = json.loads(text)
    keys = set(data) if isinstance(data, dict) else set()
    if "nodes" not in keys or keys.isdisjoint({"links", "edges"}):
        raise ValueError('expected node-link JSON, with the keys "nodes" and "links" or "edges"')
    graph = nx.node_link_graph(data, edges="links" if "links" in keys else "edges")
    if len(graph) != len(data["nodes"]):
        raise ValueError(
            f"it lists {len(data['nodes'])} nodes, but with its links there are {len(graph)}: give "
            "each node an id of its own, and use those ids in the links"
        )
    return graph


def _matrix_market(text: str) -> nx.Graph:
    """An entry other than 0 in row i and column j is an edge i -> j, counted from 0."""
    from scipy import io as scipy_io  # here, since few programs need it
    from scipy.sparse import coo_array

    if "\0" in text:  # SciPy's reader would crash the process
        raise ValueError("it holds a NUL byte, so it is damaged or is not text")
    content = f"{_MATRIX_MARKET.sub('%%MatrixMarket', text, count=1)}\n".encode()
    n_rows, n_columns, n_entries, layout, _, symmetry = scipy_io.mminfo(io.BytesIO(content))
    if n_rows != n_columns:
        raise ValueError(f"its matrix is {n_rows} by {n_columns}: expected a square one")
    checks.integer("its number of rows", n_rows, 1, MOST_AGENTS)
    if layout == "array" and symmetry != "general":  # then only a triangle is listed
        n_entries = math.comb(n_rows if symmetry == "skew-symmetric" else n_rows + 1, 2)
    # SciPy makes room for all the announced entries at once, and may write more past its end.
    n_listed = sum(1 for line in text.splitlines() if line.strip()[:1] not in ("", "%")) - 1
    if n_listed != n_entries:
        raise ValueError(f"it announces {n_entries:,} entries, but lists {n_listed:,}")
    matrix = coo_array(scipy_io.mmread(io.BytesIO(content)))
    graph = nx.empty_graph(n_rows, nx.DiGraph if symmetry == "general" else nx.Graph)
    graph.add_edges_from(np.transpose(matrix.nonzero()).tolist())
    return graph


def _pajek(text: str) -> nx.Graph:
    """A section at a time: networkx takes all links to be of the first section's kind."""
    _, *parts = _PAJEK_SECTION.split(text)
    graph = nx.DiGraph()
    has_arcs = False
    for heading, rest, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        section = heading.lower()
        lines = [line for line in map(str.strip, body.splitlines()) if line and line[0] != "%"]
        if section == "vertices" and not graph:
            graph.add_nodes_from(_pajek_vertices(rest, lines))
        elif section != "network":
            links = _pajek_links(section, lines)
            if strangers := links.nodes - graph.nodes:
                raise ValueError(f"a link has the vertex {min(strangers)}, of {len(graph)} in all")
            has_arcs |= links.is_directed() and bool(lines)
            graph.add_edges_from(links.to_directed().edges)
    return graph if has_arcs else graph.to_undirected()


def _pajek_vertices(counts: str, lines: list[str]) -> list[tuple[int, dict[str, str]]]:
    """Each vertex with its attributes. Any or all may lack a line, and so a label."""
    count = int(counts.split()[0])
    checks.integer("its number of vertices", count, 1, MOST_AGENTS)
    labelled = [line for line in lines if not line.isdecimal()]
    listed = nx.parse_pajek([f"*vertices {len(labelled)}", *labelled])
    attributes = {int(number): {"label": label} for label, number in listed.nodes(data="id")}
    return [(vertex, attributes.get(vertex, {})) for vertex in range(1, count + 1)]


def _pajek_links(section: str, lines: list[str]) -> nx.Graph:
    kind = nx.DiGraph if section.startswith("arcs") else nx.Graph
    if section in ("arcs", "edges"):
        return nx.parse_edgelist(lines, create_using=kind, nodetype=int, data=False)
    if section in ("arcslist", "edgeslist"):
        return nx.parse_adjlist(lines, create_using=kind, nodetype=int)
    if section == "matrix":
        links = nx.from_numpy_array(np.loadtxt(lines, ndmin=2), create_using=nx.DiGraph)
        return nx.convert_node_labels_to_integers(links, first_label=1)
    raise ValueError(f"it has a section *{section}: expected one network's vertices and links")


def _named(graph: nx.Graph) -> nx.Graph:
    """A plain copy, in which the nodes are the agents' labels, in an order that the ids decide."""
    nodes = sorted(graph, key=_natural)
    labels = _labels_of(graph, nodes)
    names = dict(zip(nodes, labels, strict=True))
    if all(isinstance(label, str) and _WHOLE_NUMBER.fullmatch(label) for label in labels):
        names = {node: int(label) for node, label in names.items()}
        labels = sorted(names.values())
    plain = nx.DiGraph() if graph.is_directed() else nx.Graph()
    plain.add_nodes_from(labels)
    plain.add_edges_from((names[source], names[target]) for source, target in graph.edges())
    return plain


def _labels_of(graph: nx.Graph, nodes: list[Any]) -> list[Any]:
    """The nodes' own names, where their ids merely count them (0 or n0) and no name repeats."""
    if all(re.fullmatch("n?[0-9]+", str(node)) for node in nodes):
        for attribute in ("label", "name"):
            labels = [graph.nodes[node].get(attribute) for node in nodes]
            are_text = all(label and isinstance(label, str) for label in labels)
            if are_text and len(set(labels)) == len(labels):
                return labels
    return nodes


def _natural(label: Hashable) -> Any:
    """The order in which numbers come first, and agent_2 comes before agent_10."""
    if isinstance(label, int):
        return 0, label
    parts = re.split(r"([0-9]{1,18})", str(label))
    return 1, [int(part) if place % 2 else part for place, part in enumerate(parts)], str(label)
