"""Files: a tree of plain values and arrays in one `.npz`, with no pickle.

The entry `header` is JSON: the kind of file, its format number and the tree. In the tree,
`{"$array": name}` stands for another entry, and `{"$tuple": [...]}` for a tuple.
"""

import json
import os
import shutil
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

FilePath = str | os.PathLike[str]

FORMAT = 1

_MOST_HEADER_BYTES = 2**28


@contextmanager
def replacing(path: FilePath, draft_name: str | None = None) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of any at `path` only once it is complete.

    Args:
        draft_name: its name until then, by default a new one. A sole writer can give the same each
            time, so that the drafts of killed processes do not pile up.
    """
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # a pipe or a device must stay what it is
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        draft = target.with_name(draft_name or f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:  # name the user's path, not the draft's
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def write(path: FilePath, kind: str, tree: dict[str, Any]) -> None:
    """Write `tree` to exactly `path`. A file already there is replaced only by a complete one."""
    arrays: dict[str, Any] = {}
    header = json.dumps({"kind": kind, "format": FORMAT, "tree": _pack(tree, arrays)})
    with replacing(path) as file:
        np.savez(file, header=np.bytes_(header), **arrays)


@contextmanager
def read(path: FilePath, kind: str) -> Iterator[dict[str, Any]]:
    """The tree in a file. Errors in the `with` block, which makes sense of it, name the file."""
    damaged = f"{os.fspath(path)} is not a marlpe {kind} file, or is damaged"
    with Path(path).open("rb") as file:
        try:
            entries: Any = np.lib.npyio.NpzFile(file)
            if entries.zip.getinfo("header.npy").file_size > _MOST_HEADER_BYTES:
                raise ValueError(f"its header is larger than {_MOST_HEADER_BYTES >> 20} MiB")
            header = json.loads(entries["header"].item())
            found = header["kind"]
            newer = header["format"] > FORMAT
            # Each array is read once, however often the tree names it.
            tree = {} if newer else _unpack(header["tree"], dict(entries))
        except Exception as error:  # zipfile, NumPy and json each have several ways to say so
            raise ValueError(f"{damaged}: {error!s:.200}") from None
    if found != kind:
        raise ValueError(f"{os.fspath(path)} holds a {found!s:.40}, not a {kind}")
    if newer:
        raise ValueError(
            f"{os.fspath(path)} has format {header['format']}, and this marlpe reads formats up "
            f"to {FORMAT}: upgrade marlpe"
        )
    try:
        yield tree
    except KeyError as error:
        raise ValueError(f"{damaged}: it lacks {error!s:.80}") from None
    except (TypeError, IndexError, AttributeError, RecursionError) as error:
        raise ValueError(f"{damaged}: {error!s:.200}") from error
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from error


def storable_label(label: Hashable) -> Any:
    """An agent's label as files hold it: numbers, text and tuples as they are, others as text."""
    if isinstance(label, tuple):
        return tuple(map(storable_label, label))
    if isinstance(label, int | float | str | np.number):
        return json.loads(
            json.dumps(_pack(label, {}))
        )  # as a built-in type, not NumPy's or an enum
    return str(label)


def _pack(value: Any, arrays: dict[str, Any]) -> Any:
    match value:
        case np.ndarray():
            if value.dtype.hasobject:  # NumPy would pickle them
                raise ValueError(f"a file cannot hold an array of objects, got {value!r:.80}")
            name = f"array_{len(arrays)}"
            arrays[name] = value
            return {"$array": name}
        case np.generic():
            return value.item()
        case tuple():
            return {"$tuple": _pack(list(value), arrays)}
        case list():
            return [_pack(item, arrays) for item in value]
        case dict():
            if odd := [key for key in value if not isinstance(key, str)]:
                raise ValueError(
                    f"a file can hold only dicts with text as keys, got {odd[0]!r:.80}"
                )
            return {key: _pack(item, arrays) for key, item in value.items()}
    return value


def _unpack(value: Any, entries: Any) -> Any:
    match value:
        case {"$array": name}:
            return entries[name]
        case {"$tuple": items}:
            return tuple(_unpack(items, entries))
        case list():
            return [_unpack(item, entries) for item in value]
        case dict():
            return {key: _unpack(item, entries) for key, item in value.items()}
    return value
