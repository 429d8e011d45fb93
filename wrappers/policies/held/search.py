"""The search for what a policy holds: in attributes, containers, closures and globals."""

import site
import sys
from argparse import Namespace
from collections import ChainMap, Counter, UserDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import islice
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from marlpe.wrappers.environments.dialects import stable_baselines
from marlpe.wrappers.environments.opening import ENV_TYPES

CONTAINERS = (list, tuple, deque, set, frozenset)
SB3_PACKAGES = ("stable_baselines3", "sb3_contrib")
_PLAIN = (type(None), int, float, str, bytes, np.ndarray, np.generic, type, ModuleType)
_NAMESPACES = (SimpleNamespace, Namespace, UserDict, ChainMap)
_DEEPEST = 24
# Replay buffers, tables and search trees hold much that is alike, so a sample stands for the rest.
_SAMPLE = 64
_LONG = 256


def find_held(roots: Iterable[Any], is_wanted: Callable[[Any], bool]) -> list[Any]:
    """The wanted things among `roots` and all that they hold, each once, in a fixed order.

    An environment may be wanted, but what it holds is not the policy's.
    """
    search = _Search(is_wanted)
    for root in roots:
        search.visit(root, 0)
    return search.found


def is_environment(thing: Any) -> bool:
    """Whether it is one of PettingZoo, Gymnasium or Stable-Baselines3."""
    return isinstance(thing, ENV_TYPES) or stable_baselines.accepts(thing)


def is_torch(thing: Any, kind: str) -> bool:
    """Whether it is of this class of torch, such as a "Module". This never imports torch."""
    return "torch" in sys.modules and isinstance(thing, _torch_class(kind))


def package_of(definition: Any) -> str:
    """The top package of a class or a function."""
    package = str(definition.__module__).partition(".")[0]
    is_from_exec = package == "builtins" and "__module__" in vars(definition)
    return "__main__" if is_from_exec else package


@cache
def is_library(package: str) -> bool:
    """Whether this top package is Python's own or an installed one, and so not the user's code."""
    if package == "__main__":  # which in a worker is a library's file
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    folders = (*site.getsitepackages(), site.getusersitepackages())
    return package in sys.stdlib_module_names or file.startswith(folders)


def attributes(thing: Any) -> dict[str, Any]:
    """An object's own attributes. Of a torch module's bookkeeping, only its submodules."""
    found = dict(getattr(thing, "__dict__", ()))
    if is_torch(thing, "Module"):
        found = {name: found[name] for name in found if name not in _module_bookkeeping()}
        found.update(thing.named_children())
    for name in slots_of(thing):
        found[name] = getattr(thing, name, None)
    return found


def slots_of(thing: Any) -> list[str]:
    """The names of the attributes that an object keeps in `__slots__`."""
    if not hasattr(type(thing), "__slots__"):
        return []
    members = [vars(base).items() for base in type(thing).__mro__ if "__slots__" in vars(base)]
    return [name for each in members for name, slot in each if type(slot) is MemberDescriptorType]


def code_within(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_within(constant)


def variables_of(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, and the variables of its closure."""
    scope = function.__globals__
    found = {name: scope[name] for name in names_in(function.__code__) if name in scope}
    found = {name: each for name, each in found.items() if not _is_others_function(each, function)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            found[name] = cell.cell_contents
    return found


def named_by(function: FunctionType) -> list[Any]:
    """What a function can reach by a name: its variables, its defaults, and their members."""
    names = names_in(function.__code__)
    found = [*variables_of(function).values(), *(function.__defaults__ or ())]
    found += (function.__kwdefaults__ or {}).values()
    for each in found:  # as in `models.actor`. The list grows, so `project.models.actor` is found
        if _is_users_namespace(each):
            members = [vars(each)[name] for name in names if name in vars(each)]
            found += [member for member in members if all(member is not seen for seen in found)]
    return found


def functions_in(member: Any) -> list[FunctionType]:
    """The functions behind a member of a class, such as a method or a property."""
    inner = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    return [inner] if type(inner) is FunctionType else []


class _Search:
    def __init__(self, is_wanted: Callable[[Any], bool]) -> None:
        self.found: list[Any] = []
        self._is_wanted = is_wanted
        self._seen: dict[int, Any] = {}  # which keeps each alive, so that no id is used twice
        self._barren: Counter[type] = Counter()

    def visit(self, thing: Any, depth: int) -> None:
        kind = type(thing)
        if isinstance(thing, _PLAIN) or id(thing) in self._seen or depth > _DEEPEST:
            return
        if self._barren[kind] > _LONG and not callable(thing):
            return
        self._seen[id(thing)] = thing
        n_found = len(self.found)
        if self._is_wanted(thing):
            self.found.append(thing)
        if isinstance(thing, (*CONTAINERS, dict)):
            self._visit_items(thing.values() if isinstance(thing, dict) else thing, depth + 1)
            return
        for part in self._parts(thing):
            self.visit(part, depth + 1)
        if len(self.found) == n_found:
            self._barren[kind] += 1

    def _visit_items(self, items: Any, depth: int) -> None:
        n_found = len(self.found)
        for item in list(islice(items, _SAMPLE)):
            self.visit(item, depth)
        if len(items) <= _LONG or len(self.found) > n_found:
            for item in list(items)[_SAMPLE:]:
                self.visit(item, depth)

    def _parts(self, thing: Any) -> list[Any]:
        if type(thing) is FunctionType:
            return [*named_by(thing), *vars(thing).values()]
        if isinstance(thing, partial):
            return [thing.func, *thing.args, *thing.keywords.values()]
        if isinstance(thing, MethodType):
            if is_environment(thing.__self__):  # an expert, which may be a part of it
                names = names_in(thing.__func__.__code__)
                used = [part for name, part in attributes(thing.__self__).items() if name in names]
                return [thing.__self__, *(part for part in used if is_torch(part, "Module"))]
            return [thing.__self__, thing.__func__]
        if is_environment(thing) or is_torch(thing, "Tensor"):
            return []
        package = package_of(type(thing))
        # A stream searches at every `take`, so these libraries' bookkeeping is passed over.
        if package in ("torch", *SB3_PACKAGES) and is_torch(thing, "Module"):
            return [*thing.children(), vars(thing).get("action_space")]
        if package in SB3_PACKAGES and hasattr(thing, "policy"):
            return [thing.policy, thing.action_space]
        if package in sys.stdlib_module_names:
            if isinstance(thing, MappingProxyType):
                return [dict(thing)]
            if not isinstance(thing, _NAMESPACES):  # such as a logger, or a compiled method
                return [getattr(thing, name, None) for name in ("__self__", "__wrapped__")]
        return [*attributes(thing).values(), *self._class_members(type(thing))]

    def _class_members(self, kind: type) -> Iterator[Any]:
        for base in kind.__mro__:
            if id(base) not in self._seen and not is_library(package_of(base)):
                self._seen[id(base)] = base
                for name, member in vars(base).items():
                    yield from functions_in(member) or ([] if name.startswith("__") else [member])


@lru_cache(1024)
def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that some code names, in its order."""
    return list(dict.fromkeys(name for each in code_within(code) for name in each.co_names))


def _is_others_function(thing: Any, caller: FunctionType) -> bool:
    """Whether it is a library's function, other than one of the caller's own module."""
    if type(thing) is not FunctionType or thing.__module__ == caller.__module__:
        return False
    return is_library(package_of(thing)) and not hasattr(thing, "__wrapped__")


def _is_users_namespace(thing: Any) -> bool:
    if isinstance(thing, ModuleType):
        return not is_library(thing.__name__.partition(".")[0])
    return isinstance(thing, type) and not is_library(package_of(thing))


@cache
def _torch_class(name: str) -> Any:
    torch = sys.modules["torch"]
    modules = (torch.jit, torch.nn, torch, torch.distributions)
    return next(vars(each)[name] for each in modules if name in vars(each))


@cache
def _module_bookkeeping() -> frozenset[str]:
    return frozenset(vars(sys.modules["torch"].nn.Module()))
