"""The places in an object where it could keep a memory, each to be read and written in place."""

import sys
from abc import ABC, abstractmethod
from collections import UserDict, deque
from collections.abc import Collection, Iterator, MutableMapping
from copy import copy
from operator import is_
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from marlpe.wrappers.policies.held.search import (
    CONTAINERS,
    attributes,
    is_environment,
    is_library,
    is_torch,
    package_of,
    slots_of,
)
from marlpe.wrappers.policies.held.usage import usage_of_function

_MISSING = object()
_MOST_ITEMS = 256  # in a container that is quick to copy
_MOST_BYTES = 2**16  # in an array that is quick to copy
_WEIGHTS_BYTES = 2**24  # a larger array is taken for weights, and never copied
_MOST_STORES = 2000  # of one object. They are found level by level, so a large tree is cut short


class Store(ABC):
    """Something that a call may change in place. A key picks a part that changes by itself.

    Attributes:
        target: the user's object.
        home: the store and key of the attribute that holds the target, if one does.
    """

    home: "tuple[Store, Any] | None" = None

    def __init__(self, target: Any) -> None:
        self.target = target

    @property
    def is_large(self) -> bool:
        """Whether it takes too long to copy at every step."""
        return False

    @abstractmethod
    def get(self, key: Any) -> Any:
        """The present content, which later changes leave alone."""

    @abstractmethod
    def put(self, key: Any, content: Any) -> None:
        """Set the content to what `get` gave."""

    @abstractmethod
    def holds(self, key: Any, content: Any) -> bool:
        """Whether the content is still what `get` gave."""

    def duplicate(self, content: Any) -> Any:
        """A shallow copy of the target, or of the like of it."""
        return copy(content)

    def snapshot(self) -> Any:
        """All the content, for `changes`."""
        return self.get(None)

    def changes(self, snapshot: Any) -> list[tuple[Any, Any]]:
        """The keys that have changed since the snapshot, each with its old content."""
        return [] if self.holds(None, snapshot) else [(None, snapshot)]


class Attributes(Store):
    """The dict of an object's attributes, except for the `ignored`."""

    def __init__(self, target: Any, ignored: Collection[str]) -> None:
        super().__init__(target)
        self._ignored = ignored

    def get(self, key: Any) -> Any:
        return self.target.get(key, _MISSING)

    def put(self, key: Any, content: Any) -> None:
        if content is _MISSING:
            self.target.pop(key, None)
        else:
            self.target[key] = content

    def holds(self, key: Any, content: Any) -> bool:
        return self.get(key) is content

    def snapshot(self) -> Any:
        return self.target.copy()

    def changes(self, snapshot: Any) -> list[tuple[Any, Any]]:
        now = self.target
        changes = []
        for key in now if now.keys() == snapshot.keys() else now | snapshot:
            if key not in self._ignored:
                content = snapshot.get(key, _MISSING)
                if now.get(key, _MISSING) is not content:
                    changes.append((key, content))
        return changes


class Slots(Store):
    """These attributes of an object that has no dict for them, such as a variable of a closure."""

    def __init__(self, target: Any, names: list[str]) -> None:
        super().__init__(target)
        self._names = names

    def get(self, key: Any) -> Any:
        try:
            return getattr(self.target, key)
        except (AttributeError, ValueError):  # the latter is an empty variable's
            return _MISSING

    def put(self, key: Any, content: Any) -> None:
        if content is not _MISSING:
            object.__setattr__(self.target, key, content)
        elif self.get(key) is not _MISSING:
            object.__delattr__(self.target, key)

    def holds(self, key: Any, content: Any) -> bool:
        return self.get(key) is content

    def snapshot(self) -> Any:
        return [(name, self.get(name)) for name in self._names]

    def changes(self, snapshot: Any) -> list[tuple[Any, Any]]:
        return [(name, content) for name, content in snapshot if not self.holds(name, content)]


class ScriptBuffers(Slots):
    """Those of a TorchScript module."""

    def put(self, key: Any, content: Any) -> None:
        setattr(self.target, key, content)


class Items(Store):
    """A list, a deque, a dict or a set."""

    @property
    def is_large(self) -> bool:
        return len(self.target) > _MOST_ITEMS

    def get(self, key: Any) -> Any:
        return copy(self.target)

    def put(self, key: Any, content: Any) -> None:
        self.target.clear()
        if isinstance(content, dict | set):
            self.target.update(content)
        else:
            self.target.extend(content)

    def holds(self, key: Any, content: Any) -> bool:
        if isinstance(content, set):
            return bool(self.target == content)
        if len(self.target) != len(content) or not all(map(is_, self.target, content)):
            return False
        return not isinstance(content, dict) or all(
            map(is_, self.target.values(), content.values())
        )


class Numbers(Store):
    """A NumPy array."""

    @property
    def is_large(self) -> bool:
        return bool(self.target.nbytes > _MOST_BYTES)

    def get(self, key: Any) -> Any:
        return self.target.copy()

    def put(self, key: Any, content: Any) -> None:
        self.target[...] = content

    def holds(self, key: Any, content: Any) -> bool:
        return bool(self.target.tobytes() == content.tobytes())


class TensorNumbers(Numbers):
    """A torch tensor."""

    def get(self, key: Any) -> Any:
        return self.target.clone()

    def duplicate(self, content: Any) -> Any:
        return content.clone()

    def put(self, key: Any, content: Any) -> None:
        self.target.data.copy_(content)

    def holds(self, key: Any, content: Any) -> bool:
        is_equal = self.target.equal(content)  # which is quick, but fails on NaN
        return bool(is_equal or self.target.allclose(content, rtol=0, atol=0, equal_nan=True))


class Inventory:
    """The stores of an object and of its parts.

    Args:
        records: attributes to leave out, with all that they hold.
        others: the ids of objects that are no part of this one, although it may hold them.

    Attributes:
        holders: the object, and those among its parts that have attributes.
        has_hidden_code: some stores belong to code that is not Python.
    """

    def __init__(self, owner: Any, records: Collection[str], others: Collection[int]) -> None:
        self.stores: list[Store] = []
        self.holders: list[Any] = []
        self.has_hidden_code = False
        self._owner = owner
        self._records = records
        seen: set[int] = set()
        waiting: deque[tuple[Any, Any]] = deque([(owner, None)])
        while waiting and len(self.stores) < _MOST_STORES:
            thing, home = waiting.popleft()
            if id(thing) not in seen and (thing is owner or id(thing) not in others):
                seen.add(id(thing))
                waiting.extend(self._add(thing, home))

    def _add(self, thing: Any, home: Any) -> Iterator[tuple[Any, Any]]:
        """Note the thing's stores, and give its parts, each with its home."""
        store = store_of_contents(thing)
        if store is not None:
            store.home = home
            self.stores.append(store)
        if isinstance(thing, (*CONTAINERS, dict)):
            items = thing.values() if isinstance(thing, dict) else thing
            if len(items) <= _MOST_ITEMS:  # or else it is a table or a buffer
                yield from ((item, None) for item in items)
        elif isinstance(thing, CellType):
            variable = Slots(thing, ["cell_contents"])
            self.stores.append(variable)
            yield variable.get("cell_contents"), None
        elif is_torch(thing, "Module") and package_of(type(thing)) == "torch":
            yield from ((child, None) for child in thing.children())  # its layers remember nothing
            if is_torch(thing, "ScriptModule"):
                yield from self._add_script(thing)
        elif thing is self._owner or self._is_part(thing):
            yield from self._add_holder(thing)

    def _add_holder(self, holder: Any) -> Iterator[tuple[Any, Any]]:
        self.holders.append(holder)
        parts = _class_attributes(type(holder)) | attributes(holder)
        dicts = [vars(holder)] if hasattr(holder, "__dict__") else []
        if is_torch(holder, "Module"):
            dicts.append(vars(holder)["_buffers"])
            parts |= dicts[-1]
        homes: dict[str, tuple[Store, str]] = {}
        for each in dicts:
            store = Attributes(each, self._records)
            self.stores.append(store)
            homes |= {name: (store, name) for name in each}
        if slots := [name for name in slots_of(holder) if name not in self._records]:
            self.stores.append(Slots(holder, slots))
        for name, part in parts.items():
            if name not in self._records:
                yield part, homes.get(name)
        if type(holder) is FunctionType:
            used = usage_of_function(holder).variables  # what it only adds to is a record
            cells = zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True)
            yield from ((cell, None) for name, cell in cells if name in used)

    def _add_script(self, module: Any) -> Iterator[tuple[Any, Any]]:
        buffers = dict(module.named_buffers(recurse=False))
        if buffers:
            self.has_hidden_code = True
            self.stores.append(ScriptBuffers(module, list(buffers)))
            yield from ((tensor, None) for tensor in buffers.values())

    def _is_part(self, thing: Any) -> bool:
        """A library's objects are left alone, since much of their state is for its own use."""
        package = package_of(type(thing))
        if package in sys.stdlib_module_names:
            return isinstance(thing, SimpleNamespace | UserDict)
        if is_environment(thing) or package == "tqdm":  # whose resets begin no episode of ours
            return False
        is_of_owners_package = package == package_of(type(self._owner))
        if not is_library(package) or (is_of_owners_package and hasattr(self._owner, "reset")):
            return True
        has_state = hasattr(type(thing), "reset") or type(thing).__name__ == "RunningMeanStd"
        is_tensor_dict = package == "tensordict" and isinstance(thing, MutableMapping)
        return has_state or is_tensor_dict or is_torch(thing, "Module")


def store_of_contents(thing: Any) -> Store | None:
    """That of a container, an array or a tensor."""
    if isinstance(thing, list | deque | dict | set):
        return Items(thing)
    if isinstance(thing, np.ndarray) and thing.flags.writeable:
        return Numbers(thing) if thing.nbytes <= _WEIGHTS_BYTES else None
    if is_torch(thing, "Tensor") and not is_torch(thing, "Parameter"):
        if sys.modules["torch"].func.debug_unwrap(thing) is not thing:
            return None  # a `vmap` has left it behind, as in TorchRL's networks for several agents
        is_plain = str(thing.layout) == "torch.strided" and not thing.requires_grad
        return TensorNumbers(thing) if is_plain and thing.nbytes <= _WEIGHTS_BYTES else None
    return None


def _class_attributes(kind: type) -> dict[str, Any]:
    bases = [base for base in kind.__mro__[::-1] if not is_library(package_of(base))]
    members = {name: member for base in bases for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if not name.startswith("__")}
