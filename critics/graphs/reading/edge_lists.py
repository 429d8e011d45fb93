"""Edge lists, as people type them and as public collections hand them out.

networkx's reader would take a header or a line of counts for an edge, and skip a line that it
cannot split. So the lines are checked here before it gets them.
"""

import csv
import re
import unicodedata
from collections.abc import Collection
from itertools import compress, takewhile

import networkx as nx

from marlpe._core.labels import require_one_spelling

_SOURCES = ("source", "src", "from", "sender", "start", "u", "1", "a", "source", "src")
_TARGETS = ("target", "dst", "to", "receiver", "end", "v", "2", "b", "destination", "dest")
_HEADINGS = tuple(zip(_SOURCES, _TARGETS, strict=True))  # pairs of names for the two columns
_FILLER = re.compile(r"[\W_]|node|agent|name|id")  # as in "source_id" or "Node 1"
_COMMENT = re.compile(r"^\s*[#%].*|\s#(\s.*)?$")  # but not the name "robot #1"
_ATTRIBUTES = re.compile(r"\s\{.*")  # as networkx writes them after an edge
_ARROW = re.compile("[-<>=←→↔]+")
_KONECT = re.compile(r"%\s*(sym|asym|bip)\s+(\w+)")  # the kinds of its links and of their weights
_SNAP = re.compile(r"#\s*(Directed|Undirected) graph\b")
_EARLIEST_TIME = 1e8  # in seconds since 1970
_USUAL_COLUMNS = ["source", "target", "weight"]

Row = tuple[int, list[str]]  # a line's number and its fields


def parse_edge_list(text: str, directed: bool | None) -> nx.Graph:
    """The graph. It is directed if the file says so, or says nothing and `directed` holds."""
    konect = _KONECT.match(text)
    if stated := konect or _SNAP.match(text):
        directed = stated[1] in ("asym", "Directed")
    lines = unicodedata.normalize("NFC", text).splitlines()
    if konect:
        edges = _konect_edges(_rows(lines), *konect.groups())
    else:
        rows, names = _below_header(_rows(_with_header_uncommented(lines)))
        edges = _edges(rows, names)
        types = [dict(zip(names, row, strict=False)).get("type", "").lower() for _, row in rows]
        if set(types) & {"directed", "undirected"}:  # Gephi says it of each edge
            directed = "directed" in types
            both_ways = compress(edges, (each == "undirected" for each in types))
            edges += [(target, source) for source, target in both_ways]
    kind = nx.DiGraph if directed else nx.Graph
    graph = nx.from_edgelist(edges, create_using=kind)
    require_one_spelling([name for name in graph if _number(name) is None])
    return nx.relabel_nodes(graph, _as_numbers(graph))


def _konect_edges(rows: list[Row], links: str, weights: str) -> list[tuple[str, str]]:
    if weights == "dynamic":
        raise ValueError("its links come and go: keep the lines of those that you want")
    edges = _edges(rows, ["source", "target", "rating", "time"])
    if links == "bip":  # each side is numbered from 1
        return [(f"left_{source}", f"right_{target}") for source, target in edges]
    return edges


def _edges(rows: list[Row], names: list[str]) -> list[tuple[str, str]]:
    """The two agents in each row, whose columns have these names."""
    source, target = _headings_among(names) or names[:2]
    edges = []
    for number, fields in rows:
        entry = dict(zip(names, fields, strict=False))
        if fields[0].startswith("(") and not fields[0].endswith(")"):
            raise ValueError(f"line {number} has tuples as agents: save such a graph as GraphML")
        if _ARROW.fullmatch(entry.get(target, "")):
            raise ValueError(f"line {number} has {entry[target]!r:.40} between its agents: drop it")
        if not (entry.get(source) and entry.get(target) and len(fields) <= len(names)):
            raise ValueError(
                f"line {number} has the fields {fields!r:.80}: expected two agents and at most a "
                "weight. For other columns or a title, add a header with source and target"
            )
        if "weight" in entry and _number(entry["weight"]) in (None, 0):
            raise ValueError(
                f"line {number} has the weight {entry['weight']!r:.40}: expected a number other "
                "than 0. Weights are ignored, so leave out the line if there is no such link. If "
                "it is no weight, add a header such as: source target time"
            )
        edges.append((entry[source], entry[target]))
    return edges


def _with_header_uncommented(lines: list[str]) -> list[str]:
    """The last comment above the edges may name their columns, as `numpy.savetxt` has it."""
    n_comments = len(list(takewhile(lambda line: line.startswith(("#", "%")), lines)))
    if not 0 < n_comments < len(lines):
        return lines
    header = lines[n_comments - 1].lstrip("#% ")
    rows = _rows([header, lines[n_comments]])
    if len(rows) < 2 or len(rows[0][1]) != len(rows[1][1]):
        return lines
    pair = _headings_among(_column_names(rows[0][1]))
    if pair is None or len(pair[0]) == 1:  # "# a b" is more likely an edge that was taken out
        return lines
    return [*lines[: n_comments - 1], header, *lines[n_comments:]]


def _rows(lines: list[str]) -> list[Row]:
    """The lines that hold something, split at the mark that most of them have, or at spaces."""
    lines = [_COMMENT.sub("", line).rstrip() for line in lines]
    lines = [_ATTRIBUTES.sub("", line) if line.endswith("}") else line for line in lines]
    counts = {mark: sum(mark in line.strip() for line in lines) for mark in "\t;,|"}
    delimiter = max(counts, key=counts.__getitem__)
    if 2 * counts[delimiter] <= sum(map(bool, lines)):
        delimiter = " "
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for row in reader:
        fields = [" ".join(field.split()) for field in row]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            rows.append((reader.line_num, fields))
    return rows


def _below_header(rows: list[Row]) -> tuple[list[Row], list[str]]:
    """The rows that hold edges, and the names of their columns."""
    for place, (number, fields) in enumerate(rows[:10]):
        names = _column_names(fields)
        pair = _headings_among(names)
        rest = [row for row in rows[place + 1 :] if row[1] != fields]  # joined files repeat theirs
        if pair and _is_header([fields[names.index(name)] for name in pair], rows[:place] + rest):
            return rest, names
        if names[2:] == ["weight"]:
            return rest, _USUAL_COLUMNS
        if "weight" in names:
            raise ValueError(f"the header on line {number} lacks the columns source and target")
    is_numeric = [[_number(field) is not None for field in fields[:2]] for _, fields in rows]
    has_header = len(rows) > 1 and not any(is_numeric[0]) and all(map(all, is_numeric[1:]))
    rows = _below_counts(rows[1:] if has_header else rows)
    return rows, [*_USUAL_COLUMNS, "time"] if _has_times(rows) else _USUAL_COLUMNS


def _below_counts(rows: list[Row]) -> list[Row]:
    """The rows without a first line such as "6 9" or "6 6 9", which counts agents and edges."""
    if len(rows) < 2:
        return rows
    (_, first), *rest = rows
    counts = [int(n) for n in map(_number, first) if n is not None and n.is_integer()]
    if len(counts) < len(first):
        return rows
    if _is_metis(counts, rest):
        raise ValueError("it lists each agent's neighbours, as METIS does: write an edge a line")
    agents = {name for _, fields in rest for name in fields[:2]}
    is_square = len(counts) == 3 and counts[0] == counts[1]
    if len(counts) > 2 and not is_square:
        return rows
    if len(counts) == 1:
        return rest if counts[0] in (len(agents), len(rest)) else rows

    n_agents, n_edges = counts[0], counts[-1]
    links = {frozenset(fields[:2]) for _, fields in rest}  # an edge may be listed both ways
    counts_edges = n_edges in (len(rest), len(links))
    highest = max(_number(name) or 0 for name in agents)
    is_apart = agents.isdisjoint(first)  # as an edge, it would touch no other
    counts_agents = max(len(agents), highest) <= n_agents or (is_apart and len(agents) == n_agents)
    # Edges seldom come first, and a ring or a tree of agents often has an edge that looks so.
    is_reversed = counts == [len(rest), len(agents)] and len(rest) > len(agents) >= highest
    if not ((counts_edges and counts_agents) or is_reversed):
        return rows
    could_be_edge = (
        counts[0] != counts[1]
        and any(len(fields) == len(first) for _, fields in rest)
        and any(_number(name) is not None for name in agents)
    )
    if could_be_edge:
        raise ValueError(
            f"its first line, {' '.join(first)!r}, may be an edge or may count agents and edges: "
            "put # before it if it counts, or else a header with source and target above it"
        )
    if len(agents) < n_agents and not is_reversed:
        raise ValueError(
            f"its first line counts {n_agents} agents, but only {len(agents)} have an edge: put # "
            "before that line to leave out the others"
        )
    return rest


def _is_metis(counts: list[int], rows: list[Row]) -> bool:
    """Whether row k lists the neighbours of agent k. A triangle's edges look just like that."""
    if len(rows) != counts[0] or len(rows) <= 3:
        return False
    pairs = {(str(k), other) for k, (_, fields) in enumerate(rows, start=1) for other in fields}
    return all(agent != other and (other, agent) in pairs for agent, other in pairs)


def _has_times(rows: list[Row]) -> bool:
    """Whether each row has a fourth and last field that is a time."""
    times = (_number(fields[3]) if len(fields) == 4 else None for _, fields in rows)
    return all(time is not None and time >= _EARLIEST_TIME for time in times)


def _column_names(fields: list[str]) -> list[str]:
    return [_FILLER.sub("", field.lower()) for field in fields]


def _headings_among(names: list[str]) -> tuple[str, str] | None:
    return next((pair for pair in _HEADINGS if set(pair) <= set(names)), None)


def _is_header(words: list[str], rest: list[Row]) -> bool:
    """Whether words such as "start, end" or "node1, node2" are not the names of two agents."""
    others = {field for _, row in rest for field in row}
    if not others.isdisjoint(words):
        return False
    if len(_FILLER.sub("", words[0].lower())) > 1:
        return True
    # An edge that touches no other has names like theirs: the same but for the last character.
    stems = {name[:-1] for _, row in rest for name in row[:2] if _number(name) is None}
    return bool(rest) and _number(words[0]) is None and words[0][:-1] not in stems


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def _as_numbers(labels: Collection[str]) -> dict[str, int]:
    """Whole numbers for labels that all are, also as spreadsheets and NumPy write them: 3.0."""
    numbers = {label: n for label in labels if (n := _number(label)) is not None}
    if len(numbers) < len(labels):
        return {}
    if odd := [label for label, n in numbers.items() if not n.is_integer()]:
        raise ValueError(f"it has an agent {odd[0]!r:.40}: expected whole numbers or names")
    return {label: int(label if label.isdecimal() else n) for label, n in numbers.items()}
