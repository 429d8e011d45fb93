"""Graphs from files, which may be compressed or in an archive."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import IO, Any

import networkx as nx

from marlpe._core.storage import FilePath
from marlpe.critics.graphs.reading.formats import GRAPH_ENDINGS, parse_graph

_MOST_BYTES = 2**28
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def read_graph(path: FilePath, directed: bool | None) -> nx.Graph:
    """The graph in a file. With `directed=None` it is directed if the file says so."""
    path = Path(path)
    with path.open("rb") as file:
        try:
            name, content = _unpacked(PurePath(path.name.lower()), file)
            graph = parse_graph(name.suffix, content, directed)
            if not len(graph):
                raise ValueError("it holds no agents")
            if directed and not graph.is_directed():
                raise ValueError("its edges have no direction: leave out directed=True")
        except Exception as error:  # each reader has ways of its own to say that a file is bad
            raise ValueError(f"cannot read the network in {path}: {_cause(error):.400}") from None
    return graph.to_undirected() if directed is False else graph


def _cause(error: Exception) -> str:
    match error:
        case UnicodeDecodeError():
            return "save it as UTF-8 text, or if it is compressed, name it .gz, .bz2, .xz or .zip"
        case RecursionError():
            return "it is nested too deeply"
        case KeyError():
            return f"it lacks {error}"
    return str(error)


def _unpacked(name: PurePath, file: IO[bytes]) -> tuple[PurePath, bytes]:
    """The name and the content of the graph's own file. Nothing is written to disk."""
    if name.suffix == ".tgz":
        name = name.with_suffix(".tar.gz")
    if name.suffix in _DECOMPRESSORS:
        file = _DECOMPRESSORS[name.suffix](file)
        name = name.with_suffix("")
    content = _read(file)
    if name.suffix == ".zip":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            member = _graph_among(archive.namelist(), name)
            return PurePath(member.lower()), _read(archive.open(member))
    if name.suffix == ".tar":
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
            member = _graph_among([each.name for each in tar if each.isfile()], name)
            return PurePath(member.lower()), _read(tar.extractfile(member))
    return name, content


def _read(file: Any) -> bytes:
    with file:
        content: bytes = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ValueError(f"it is larger than the limit of {_MOST_BYTES >> 20} MiB")
    return content


def _graph_among(members: list[str], archive: PurePath) -> str:
    """The member that holds the graph. Collections pack it with notes and tables of attributes."""
    names = {member: PurePath(member.lower()) for member in members}
    graphs = [
        member
        for member, name in names.items()
        if (name.suffix in GRAPH_ENDINGS or name.stem == "out")  # KONECT's is out.NAME
        and not re.match(r"readme|\.", name.name)
    ]
    namesakes = [member for member in graphs if archive.stem == names[member].stem]
    # A .txt file beside a graph in another format describes it.
    formatted = [member for member in graphs if names[member].suffix != ".txt"]
    for candidates in (graphs, formatted, namesakes):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(f"expected one graph among {members!r:.200}: unpack the one that you mean")
