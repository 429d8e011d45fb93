"""The data files that code reads while it runs, as Python's audit events tell of them."""

import hashlib
import os
import stat
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

_CODE_ENDINGS = (".py", ".pyc", ".nbi", ".nbc")  # the last two are Numba's cache
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "__pycache__"}
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", sysconfig.get_path("stdlib"))

Stamp = tuple[int, int]  # a file's size, and the time of its last change

# For each `noting_files` under way: the stamps of files when first read, or `None` once written.
_records: list[dict[str, Stamp | None]] = []


@contextmanager
def noting_files() -> Iterator[dict[str, str]]:
    """A dict that, once the block ends, has a digest for each data file that the block only read.

    A file that compiled code opens by itself, as HDF5 and SQLite do, is not seen.
    """
    _listen()
    digests: dict[str, str] = {}
    _records.append({})
    try:
        yield digests
    finally:
        record = _records.pop()
    for path, stamp in record.items():
        if stamp and _is_data(Path(path)) and (digest := file_digest(path)):
            digests[path] = digest if _stamp(path) == stamp else "changed since it was read"


def file_digest(path: str) -> str | None:
    """A digest of the file's content, or `None` if there is no such file."""
    stamp = _stamp(path)
    return _digest(path, stamp) if stamp else None


@cache
def _listen() -> None:
    sys.addaudithook(_note_opening)  # a hook cannot be removed, so it is added once


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _records:
        return
    name, _, flags = arguments
    with suppress(TypeError, OSError):  # a file descriptor, or no working folder
        path = str(Path(os.fsdecode(name)).absolute())
        if flags & (os.O_WRONLY | os.O_RDWR):
            _records[-1][path] = None
        elif path not in _records[-1]:
            _records[-1][path] = _stamp(path)


def _is_data(file: Path) -> bool:
    is_code = file.suffix in _CODE_ENDINGS or not _LIBRARY_FOLDERS.isdisjoint(file.parts)
    return not is_code and not any(map(file.is_relative_to, _SYSTEM_FOLDERS))


def _stamp(path: str) -> Stamp | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


@lru_cache(maxsize=4096)  # every trial may read the same large file
def _digest(path: str, stamp: Stamp) -> str | None:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return None
