"""A digest of any object, the user's code included, that is the same in every process.

Pickles will not serve: they name the user's functions without their code, and vary between runs.
"""

import copyreg
import dis
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import networkx as nx
import numpy as np

from marlpe._core.arrays import as_array
from marlpe.parallel.user_code import is_own

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# What Python notes on modules and classes, and which says where they are or who has used them.
_INCIDENTAL = {
    *("__builtins__", "__cached__", "__doc__", "__file__", "__loader__", "__module__", "__name__"),
    *("__package__", "__path__", "__spec__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__warningregistry__"),
}


def digest(thing: Any, files: Iterable[Path] = ()) -> str:
    """A digest of `thing` and all that it reaches, and of those `files` that exist."""
    hasher = hashlib.sha256()
    seen: dict[int, tuple[int, Any]] = {}  # by id: a number, and the object, which holds the id
    waiting = [thing]
    while waiting:
        each = waiting.pop()
        if type(each) in _PLAIN:
            hasher.update(each if isinstance(each, bytes) else ascii(each).encode() + b",")
        elif id(each) in seen:
            number, _ = seen[id(each)]
            hasher.update(b"#%d," % number)
        else:
            if type(each) not in (tuple, frozenset):  # Python shares equal ones as it likes
                seen[id(each)] = len(seen), each
            parts = list(_parts(each))
            waiting += [*parts, len(parts), type(each).__qualname__]
    existing = [file.resolve() for file in files if os.path.isfile(file)]  # noqa: PTH113
    for file in dict.fromkeys(existing):
        with file.open("rb") as opened:
            hasher.update(hashlib.file_digest(opened, "sha256").digest())
    return hasher.hexdigest()[:16]


def _parts(thing: Any) -> Iterable[Any]:
    """What an object is made of. A library's module, class or function counts by its name."""
    match thing:
        case dict() | MappingProxyType():
            return thing.items()
        case list() | tuple():
            return thing
        case set() | frozenset():
            return sorted(map(digest, thing))
        case np.ndarray() if not thing.dtype.hasobject:
            return str(thing.dtype), thing.shape, thing.tobytes()
        case ModuleType():
            return _members(thing) if is_own(vars(thing)) else [thing.__name__]
        case type():
            module = sys.modules.get(thing.__module__)
            if module and not is_own(vars(module)):
                return thing.__module__, thing.__qualname__
            return thing.__qualname__, thing.__bases__, *_members(thing)
        case FunctionType():
            return _function_parts(thing)
        case CodeType():
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames
        case property():
            return thing.fget, thing.fset
        case cached_property():
            return [thing.func]
        case nx.Graph():
            return thing.is_directed(), list(thing.nodes), list(thing.edges)
    if hasattr(type(thing), "detach") and hasattr(type(thing), "numpy"):  # a tensor
        return [as_array("a tensor", thing)]
    if wrapped := getattr(thing, "__dict__", {}).get("__wrapped__"):  # as by a cache, or by Numba
        return [wrapped]
    if isinstance(thing, classmethod | staticmethod):
        return [thing.__func__]
    try:  # otherwise, by what pickle would rebuild it from
        reduce = copyreg.dispatch_table.get(type(thing))
        recipe = reduce(thing) if reduce else thing.__reduce_ex__(4)
    except Exception:  # a lock or an open file, say
        return [getattr(thing, "__dict__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _members(holder: Any) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in vars(holder).items() if name not in _INCIDENTAL]


def _function_parts(function: FunctionType) -> Iterator[Any]:
    """Its name and closure; and if it is the user's, its code and all that this refers to."""
    yield function.__qualname__
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not yet assigned
            yield None
    if not is_own(function.__globals__):
        yield function.__globals__.get("__name__")
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
    for instruction in _instructions(function.__code__):
        name = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name not in _INCIDENTAL:
            yield function.__globals__.get(name)
        elif instruction.opname == "IMPORT_NAME":
            yield from _own_sources(name or function.__globals__.get("__package__"))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _own_sources(module: str | None) -> list[bytes]:
    """The code of a module, or of its whole package, that a function imports when it is called."""
    try:
        spec = importlib.util.find_spec((module or "").partition(".")[0])
    except (ImportError, ValueError):
        return []
    if not (spec and spec.origin and is_own({"__name__": spec.name, "__file__": spec.origin})):
        return []
    origin = Path(spec.origin)
    files = origin.parent.rglob("*.py") if spec.submodule_search_locations else [origin]
    return [file.read_bytes() for file in sorted(files)]
