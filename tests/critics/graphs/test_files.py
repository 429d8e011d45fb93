from itertools import permutations

import networkx as nx
import numpy as np
import pytest

from marlpe.critics import Network

EDGES = [(0, 1), (1, 2), (2, 10), (10, 1)]


def edges(network):
    rows, columns = network.laplacian.nonzero()
    return {
        (network.agents[j], network.agents[i]) for i, j in zip(rows, columns, strict=True) if i != j
    }


def read(tmp_path, text, name="edges.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Network.from_file(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n2 10\n10 1\n",
        "10  1\n\n2\t10\n 1 2 # a comment, with a comma\n# another\n0 1",
        "\ufeffSource,Target\r\n0,1\r\n1,2\r\n2,10\r\n10,1\r\n,\r\n",
        'sep=;\nOur robots\n\n"from";"to";"weight"\n0;1;0,5\n1;2;1,5\n2;10;1\n10;1;1\n',
        "Id,Target,Source,Type\n7,1,0,Directed\n8,2,1,Directed\n9,10,2,\n5,1,10,Directed\n",
        ",source,target\n0,0,1\n1,1,2\n2,2,10\n3,10,1\n",
        "speaker, listener\n0, 1\n1, 2\n2, 10\n10, 1\n",
        "0 1 {'weight': 2, 'colour': 'red'}\n1 2 {}\n2 10 {}\n10 1 {}\n",
        "0.0e+00 1.0e+00\n1.0e+00 2.0e+00\n2.0e+00 1.0e+01\n1.0e+01 1\n",
        "0 1 0.5\n0 1 0.5\n1 1 1\n1 2 1\n2 10 3\n10 1 1\n",
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, text):
    directed = read(tmp_path, text, directed=True)
    assert directed.agents == (0, 1, 2, 10)
    assert edges(directed) == set(EDGES)
    assert edges(read(tmp_path, text)) == {*EDGES, *(edge[::-1] for edge in EDGES)}


@pytest.mark.parametrize(
    "header", ["source_id,target_id", "From Node,To Node", "id1,id2", "u,v", ""]
)
def test_headers_over_names(tmp_path, header):
    network = read(tmp_path, f"{header}\nnode1,node2\nnode3,node2\n", directed=True)
    assert edges(network) == {("node1", "node2"), ("node3", "node2")}


@pytest.mark.parametrize(
    "names",
    ["agent_0 agent_1 agent_2 agent_3", "agent_a agent_b agent_c", "mid start end", "t u v w"],
)
def test_no_edge_is_taken_for_a_header(tmp_path, names):
    ring = nx.cycle_graph(names.split(), nx.DiGraph)
    for lines in permutations(nx.generate_edgelist(ring, data=False)):
        assert edges(read(tmp_path, "\n".join(lines), directed=True)) == set(ring.edges)


def test_graphml_ids_stay_apart(tmp_path):
    nx.write_graphml(nx.path_graph(["1", "01", "1.1"]), tmp_path / "net.xml")
    assert set(Network.from_file(tmp_path / "net.xml").agents) == {"1", "01", "1.1"}


def test_names_stay_text_and_sort_naturally(tmp_path):
    text = 'agent_10,agent_2\n"Ann, Jr.",agent_2\nZoë #1,NA\nNA,agent_10\n'
    assert read(tmp_path, text).agents == ("Ann, Jr.", "NA", "Zoë #1", "agent_2", "agent_10")
    assert read(tmp_path, 'a;b,c\n"c\nd",c\nc,e\n').agents == ("a;b", "c", "c d", "e")
    assert read(tmp_path, '"red one" blue\nblue u\n').agents == ("blue", "red one", "u")
    assert len(edges(read(tmp_path, "a b\nc d\n", directed=True))) == 2
    assert len(edges(read(tmp_path, "1 2\n3 4\n", directed=True))) == 2
    assert len(edges(read(tmp_path, "u v\nv w\n", directed=True))) == 2


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
def test_graphml_keeps_its_direction_and_lone_agents(tmp_path, kind):
    graph = kind(EDGES)
    graph.add_node(3, colour="red")
    nx.write_graphml(graph, path := tmp_path / "net.GraphML")
    network = Network.from_file(path)
    assert network.agents == (0, 1, 2, 3, 10)
    assert edges(network) == set(graph.to_directed().edges())
    assert len(edges(Network.from_file(path, directed=False))) == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no agents"),
        ("source,target\n", "holds no agents"),
        ("0 1\n2\n", r"line 2 has the fields \['2'\]"),
        ("0,1\n,2\n", "line 2"),
        ("0 1 2 3\n1 0\n", "add a header with source and target"),
        ("a b c\nb c\n", "line 1 has the weight 'c'"),
        ("0 1 1\n0 2 0\n", "line 2 has the weight '0'"),
        ("(0, 0) (1, 0) {}\n", "tuples as agents"),
        ("0 1\n1 2.5\n", "2.5"),
        ("scout guard\nGuard medic\n", "'guard' and 'Guard' look like one agent"),
        ("source,weight\na,1\n", "lacks the columns source and target"),
        ("é f\n".encode("cp1252"), "save it as UTF-8"),
        ("0 1\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_doubtful_edge_lists_are_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"edges.csv: .*{message}"):
        read(tmp_path, text)


def test_broken_graphml(tmp_path):
    with pytest.raises(ValueError, match="net.graphml: no element found"):
        read(tmp_path, "<graphml>", "net.graphml")


def test_the_order_of_lines_does_not_matter(tmp_path):
    lines = ["a b", "b c", "c d", "b d"]
    first, second = (read(tmp_path, "\n".join(each)) for each in (lines, lines[::-1]))
    np.testing.assert_array_equal(first.weights.toarray(), second.weights.toarray())
