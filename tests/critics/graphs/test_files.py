import bz2
import gzip
import json
import lzma
import shutil
from itertools import permutations

import networkx as nx
import numpy as np
import pytest
import scipy.io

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
        "Id,Target,Source,Type\n7,1,0,radio\n8,2,1,radio\n9,10,2,\n5,1,10,cable\n",
        ",source,target\n0,0,1\n1,1,2\n2,2,10\n3,10,1\n",
        "speaker, listener\n0, 1\n1, 2\n2, 10\n10, 1\n",
        "0 1 {'weight': 2, 'colour': 'red'}\n1 2 {}\n2 10 {}\n10 1 {}\n",
        "0.0e+00 1.0e+00\n1.0e+00 2.0e+00\n2.0e+00 1.0e+01\n1.0e+01 1\n",
        "0 1 0.5\n0 1 0.5\n1 1 1\n1 2 1\n2 10 3\n10 1 1\n",
        "# time,target,source\n5,1,0\n6,2,1\n7,10,2\n8,1,10\n",
        "4 4\n0 1\n1 2\n2 10\n10 1\n",
        "% counts\n4 4 4\n0 1\n1 2\n2 10\n10 1\n",
        "nodes edges\n4.0 4.0\n0 1\n1 2\n2 10\n10 1\n",
        "4\n0 1\n1 2\n2 10\n10 1\n",
        "0,1,4,1289241911.7\n1,2,-2,1289241941\n2,10,1,1289243140\n10,1,7,1289245277\n",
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


@pytest.mark.parametrize(
    "text",
    ["1 2;2 3;3 1", "2 3;1 2;3 1", "3 1;1 2;2 3", "3 4;1 2;2 3;4 1", "2 1;3 1", "4 1;2 1;3 1"],
)
def test_a_first_edge_is_not_taken_for_counts(tmp_path, text):
    expected = {tuple(map(int, line.split())) for line in text.split(";")}
    assert edges(read(tmp_path, text.replace(";", "\n"), directed=True)) == expected


def test_gephi_gives_each_edge_its_direction(tmp_path):
    text = "Source,Target,Type,Id,Label,Weight\n0,1,Directed,0,,1.0\n1,2,Undirected,1,,8.0\n"
    assert edges(read(tmp_path, text)) == {(0, 1), (1, 2), (2, 1)}
    assert len(edges(read(tmp_path, text, directed=False))) == 4


@pytest.mark.parametrize("namespace", ["www.gexf.net/1.3", "gexf.net/1.3", "www.gephi.org/gexf"])
def test_gexf_from_any_version_of_gephi(tmp_path, namespace):
    (tmp_path / "net.gexf").write_text(
        f'<gexf xmlns="http://{namespace}"><graph defaultedgetype="directed">'
        '<nodes><node id="0" label="scout"/><node id="1" label="guard"/></nodes>'
        '<edges><edge id="0" source="1" target="0"/></edges></graph></gexf>'
    )
    assert edges(Network.from_file(tmp_path / "net.gexf")) == {("guard", "scout")}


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
        ("scout guard\nguard\u200b medic\n", "look like one agent"),
        ("agent_1 agent_2\nagent2 agent_3\n", "look like one agent"),
        ("4 3\n0 1\n1 2\n2 3\n", "first line, '4 3', may be an edge or may count"),
        ("5 4\n1 2\n2 3\n3 4\n4 1\n1 3\n", "first line"),
        ("0 -> 1\n1 -> 2\n", "line 1 has '->' between its agents"),
        ("5 5 2\n1 2\n2 3\n", "counts 5 agents, but only 3 have an edge"),
        ("4 4\n2 4\n1 3\n2 4\n1 3\n", "as METIS does"),
        ("% sym dynamic\n1 2 +1 5\n1 2 -1 6\n", "come and go"),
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


def write_node_link(key):
    return lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph, edges=key)))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("names", [[7, 3, 0, 12], ["scout", "Ann Lee", "agent_2", "Zoë"]])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("g.gml", nx.write_gml),
        ("g.gml.gz", nx.write_gml),
        ("g.graphml.bz2", nx.write_graphml),
        ("g.gexf", nx.write_gexf),
        ("g.net", nx.write_pajek),
        ("g.json", write_node_link("links")),
        ("g.json", write_node_link("edges")),
    ],
)
def test_what_networkx_writes_comes_back(tmp_path, name, write, names, kind):
    a, b, c, lone = names
    graph = kind([(a, b), (b, c), (b, c), (c, c)])
    graph.add_node(lone)
    write(graph, tmp_path / name)
    network = Network.from_file(tmp_path / name)
    assert set(network.agents) == set(names)
    assert edges(network) == set(graph.to_directed().edges()) - {(c, c)}


@pytest.mark.parametrize("dense", [False, True])
def test_what_scipy_writes_comes_back(tmp_path, dense):
    matrix = np.array([[4, 2.5, 0], [0, 0, -1], [0, 0, 0]])
    scipy.io.mmwrite(tmp_path / "g.mtx", matrix if dense else scipy.sparse.coo_array(matrix))
    assert edges(Network.from_file(tmp_path / "g.mtx")) == {(0, 1), (1, 2)}
    for symmetric in (matrix + matrix.T, matrix - matrix.T):
        scipy.io.mmwrite(
            tmp_path / "g.mtx", symmetric if dense else scipy.sparse.coo_array(symmetric)
        )
        assert edges(Network.from_file(tmp_path / "g.mtx")) == both_ways((0, 1), (1, 2))


def both_ways(*links):
    return {*links, *(link[::-1] for link in links)}


ZOO = """graph [
  label "A zoo's graph"
  node [ id 0 label "None" ] node [ id 1 label "Tromsø" ] node [ id 2 label "None" ]
  edge [ source 0 target 1 ] edge [ source 0 target 1 id "e1" ] edge [ source 1 target 2 ]
]"""
IGRAPH = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="v" for="node" attr.name="name" attr.type="string"/><graph edgedefault="directed">
<node id="n0"><data key="v">scout</data></node><node id="n1"><data key="v">guard</data></node>
<edge source="n0" target="n1"/></graph></graphml>"""
D3 = '{"nodes": [{"name": "b"}, {"name": "a"}], "links": [{"source": 1, "target": 0}]}'
MATRIX = "%MatrixMarket matrix coordinate"


@pytest.mark.parametrize(
    ("name", "text", "agents", "links"),
    [
        ("snap.txt", "# Directed graph: a\n# From\tTo\n3\t5\n", (3, 5), {(3, 5)}),
        ("snap.txt", "# Undirected graph: a\n# Nodes: 2\n3\t5\n", (3, 5), both_ways((3, 5))),
        ("out.net", "% asym multiweighted\n% 2 2 2\n1 2 0 7\n1 2 1 8\n", (1, 2), {(1, 2)}),
        (
            "out.women",
            "% bip unweighted\n1 1 \n2 1 \n",
            ("left_1", "left_2", "right_1"),
            both_ways(("left_1", "right_1"), ("left_2", "right_1")),
        ),
        ("a.mtx", f"{MATRIX} pattern symmetric \n3 3 1\n2 1 ", (0, 1, 2), both_ways((0, 1))),
        ("a.txt", f"%{MATRIX} real general\n%\n2 2 2\n2 1 0\n1 2 .5\n", (0, 1), {(0, 1)}),
        ("zoo.gml", ZOO, (0, 1, 2), both_ways((0, 1), (1, 2))),
        ("igraph.graphml", IGRAPH, ("scout", "guard"), {("scout", "guard")}),
        ("d3.json", D3, ("b", "a"), both_ways(("a", "b"))),
        ("a.adjlist", "# by hand\n0 1 2\n\n3\n", (0, 1, 2, 3), both_ways((0, 1), (0, 2))),
        ("a.net", "*Vertices 3\r\n*Arcs\r\n*Edges\r\n1 2 1\r\n", (1, 2, 3), both_ways((1, 2))),
        ("a.net", "*vertices 3\n*arcslist\n1 2 3\n", (1, 2, 3), {(1, 2), (1, 3)}),
        ("a.net", '*Vertices 2\n1 "x"\n2 "x"\n*Matrix\n0 0.5\n0 0\n', (1, 2), {(1, 2)}),
        (
            "a.net",
            '% mine\n*Vertices 3 1\n1 "c c"\n2 "b"\n3 "a"\n*Arcs\n1 2\n*Edges\n2 3\n',
            ("c c", "b", "a"),
            {("c c", "b"), ("b", "a"), ("a", "b")},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_files_in_the_collections_forms(tmp_path, name, text, agents, links):
    network = read(tmp_path, text, name)
    assert (network.agents, edges(network)) == (agents, links)


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files(tmp_path, ending, module, monkeypatch):
    content = module.compress(b"0 1\n" * 100)
    assert read(tmp_path, content, f"g.txt.{ending}").agents == (0, 1)
    with pytest.raises(ValueError, match=f"g.txt.{ending}: Compressed file ended"):
        read(tmp_path, content[:-9], f"g.txt.{ending}")
    monkeypatch.setattr("marlpe.critics.graphs.reading.files._MOST_BYTES", 399)
    with pytest.raises(ValueError, match="larger than the limit"):
        read(tmp_path, content, f"g.txt.{ending}")


@pytest.mark.parametrize(
    ("form", "graph", "others"),
    [
        ("zip", "karate.edges", ["readme.html", "karate.txt", "._karate.edges"]),
        ("gztar", "karate.mtx", ["karate_coord.mtx"]),
        ("bztar", "out.zachary", ["meta.zachary", "README.zachary"]),
    ],
)
def test_archives_give_their_graph(tmp_path, form, graph, others):
    (folder := tmp_path / "packed").mkdir()
    for name in others:
        (folder / name).write_text("8 9\n")
    (folder / graph).write_text("1 2\n")
    assert Network.from_file(shutil.make_archive(tmp_path / "karate", form, folder)).agents == (
        1,
        2,
    )
    (folder / "second.gml").touch()
    with pytest.raises(ValueError, match="expected one graph among"):
        Network.from_file(shutil.make_archive(tmp_path / "other", form, folder))


BAD_FILES = {
    "deep.gml": ("graph [ " + "a [ " * 100_000, "nested too deeply"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "braces.txt": ("a" + " {" * 200_000, "line 1"),
    "rows.mtx": (f"{MATRIX} pattern general\n{10**12} {10**12} 0\n", "at most 1,000,000"),
    "entries.mtx": (f"{MATRIX} pattern general\n3 3 {10**12}\n", "but lists 0"),
    "cut.mtx": (f"{MATRIX} pattern general\n3 3 2\n1 2\n", "announces 2 entries, but lists 1"),
    "nul.mtx": (f"{MATRIX} pattern general\n3 3 1\n1 2\0", "NUL byte"),
    "long.mtx": ("%%MatrixMarket matrix array real skew-symmetric\n1 1\n1\n", "lists 1"),
    "wide.mtx": (f"{MATRIX} pattern general\n2 3 1\n1 2\n", "2 by 3"),
    "many.net": (f"*Vertices {10**12}\n", "at most 1,000,000"),
    "stranger.net": ("*Vertices 2\n*Edges\n0 1\n", "the vertex 0"),
    "stranger.json": (D3.replace('"name"', '"id"'), "lists 2 nodes"),
    "other.json": ('{"a": ["b"]}', "expected node-link JSON"),
    "two.graphml": (IGRAPH.replace("</graph>", "</graph><graph></graph>"), "several graphs"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_and_absurd_files_are_refused_by_name(tmp_path, name):
    text, message = BAD_FILES[name]
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(tmp_path, text, name)
