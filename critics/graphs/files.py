"""Graphs from edge lists and GraphML."""

import csv
import re
import unicodedata
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx

from marlpe._core.storage import FilePath

_MOST_BYTES = 2**28
_SOURCES = ("source", "src", "from", "sender", "start", "u", "1", "a", "source", "src")
_TARGETS = ("target", "dst", "to", "receiver", "end", "v", "2", "b", "destination", "dest")
_HEADINGS = tuple(zip(_SOURCES, _TARGETS, strict=True))  # pairs of names for the two columns
_FILLER = re.compile(r"[\W_]|node|agent|name|id")  # as in "source_id" or "Node 1"
_COMMENT = re.compile(r"^\s*#.*|\s#(\s.*)?$")  # but not the name "robot #1"
_ATTRIBUTES = re.compile(r"\s\{.*\}$")  # as networkx writes them after an edge

Row = tuple[int, list[str]]  # a line's number and its fields


def read_graph(path: FilePath, directed: bool | None) -> nx.Graph:
    """The graph in a file, with its nodes in natural order whatever the order of the lines."""
    path = Path(path)
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is larger than the limit of {_MOST_BYTES >> 20} MiB")
        if path.suffix.lower() in (".graphml", ".xml"):
            graph = _graphml(path, directed)
        else:
            graph = _edge_list(unicodedata.normalize("NFC", path.read_text("utf-8-sig")), directed)
        if not len(graph):
            raise ValueError("it holds no agents")
    except UnicodeDecodeError:
        raise ValueError(
            f"cannot read the network in {path}: save it as UTF-8 text, uncompressed"
        ) from None
    except (ValueError, KeyError, ParseError, csv.Error, nx.NetworkXError) as error:
        raise ValueError(f"cannot read the network in {path}: {error}") from None
    ordered = nx.DiGraph() if graph.is_directed() else nx.Graph()
    ordered.add_nodes_from(sorted(graph, key=_natural))
    ordered.add_edges_from(graph.edges())
    return ordered


def _graphml(path: Path, directed: bool | None) -> nx.Graph:
    graph = nx.read_graphml(path)
    if directed and not graph.is_directed():
        raise ValueError("its edges have no direction: leave out directed=True")
    if directed is False:
        graph = graph.to_undirected()
    are_numbers = all(re.fullmatch("0|[1-9][0-9]{0,17}", node) for node in graph)
    return nx.relabel_nodes(graph, int) if are_numbers else graph


def _edge_list(text: str, directed: bool | None) -> nx.Graph:
    """networkx's reader would take a header for an edge, and skip a line that it cannot split."""
    rows, names = _below_header(_rows(text))
    source, target = _headings_among(names) or names[:2]
    lines = []
    for number, fields in rows:
        entry = dict(zip(names, fields, strict=False))
        if fields[0].startswith("(") and not fields[0].endswith(")"):
            raise ValueError(f"line {number} has tuples as agents: save such a graph as GraphML")
        if not (entry.get(source) and entry.get(target) and len(fields) <= len(names)):
            raise ValueError(
                f"line {number} has the fields {fields!r:.80}: expected two agents and at most a "
                "weight. For other columns or a title, add a header with source and target"
            )
        if "weight" in entry and _number(entry["weight"]) in (None, 0):
            raise ValueError(
                f"line {number} has the weight {entry['weight']!r:.40}: expected a number other "
                "than 0. Weights are ignored, so leave out the line if there is no such link"
            )
        lines.append(f"{entry[source]}\n{entry[target]}")
    kind = nx.DiGraph if directed else nx.Graph
    graph = nx.parse_edgelist(lines, comments=None, delimiter="\n", create_using=kind, data=False)
    _require_one_spelling(graph)
    return nx.relabel_nodes(graph, _as_numbers(graph))


def _require_one_spelling(names: Collection[str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        first = spellings.setdefault(plain, name)
        if first != name and len(name) > 1 and _number(name) is None:
            raise ValueError(
                f"{first!r:.40} and {name!r:.40} look like one agent: spell it one way"
            )


def _rows(text: str) -> list[Row]:
    """The lines that hold something, split at the mark that most of them have, or at spaces."""
    lines = [_ATTRIBUTES.sub("", _COMMENT.sub("", line).rstrip()) for line in text.splitlines()]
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
    usual = ["source", "target", "weight"]
    for place, (number, fields) in enumerate(rows[:10]):
        names = [_FILLER.sub("", field.lower()) for field in fields]
        pair = _headings_among(names)
        rest = [row for row in rows[place + 1 :] if row[1] != fields]  # joined files repeat theirs
        if pair and _is_header([fields[names.index(name)] for name in pair], rows[:place] + rest):
            return rest, names
        if names[2:] == ["weight"]:
            return rest, usual
        if "weight" in names:
            raise ValueError(f"the header on line {number} lacks the columns source and target")
    is_numeric = [[_number(field) is not None for field in fields[:2]] for _, fields in rows]
    has_header = len(rows) > 1 and not any(is_numeric[0]) and all(map(all, is_numeric[1:]))
    return rows[1:] if has_header else rows, usual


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


def _natural(label: Hashable) -> Any:
    """The order in which agent_2 comes before agent_10."""
    if isinstance(label, int):
        return label
    parts = re.split(r"([0-9]{1,18})", str(label))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], label
