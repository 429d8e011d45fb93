"""A memory for each agent, and each copy of an environment, that one object serves.

The object is never copied, since it may hold weights or the environment, and its user may train it
meanwhile. Whatever a call changes in it is taken for memory, and is exchanged between the calls.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np

from marlpe.wrappers.policies.held.owners import (
    entry_functions,
    owner_of,
    parts_of_environment,
    remembering,
)
from marlpe.wrappers.policies.held.records import Code
from marlpe.wrappers.policies.held.stores import Inventory, Store, store_of_contents

Seat = Hashable  # one agent in one copy, or one copy for a policy that serves all its agents
_USER = None  # the seat whose memory is what the object held when it was given to us
_OPENING_CALLS = 4  # for each seat. A memory that is written in place shows within these


class Memories:
    """Those of all objects in a policy.

    Args:
        parts: the function or object that serves each seat.
        env: the environment that they act in.
        restores: leave the objects with the memory that they came with. Otherwise each is left
            with that of its first seat, as a training loop needs.
    """

    def __init__(self, parts: Mapping[Seat, Any], env: Any, restores: bool) -> None:
        by_id: dict[int, _Memory] = {}
        for seat, part in parts.items():
            for owner in remembering(part):
                memory = by_id.setdefault(id(owner), _Memory(owner, restores))
                memory.seats.append(seat)
                memory.entries.update(entry_functions(part))
        wanted = [memory for memory in by_id.values() if restores or len(memory.seats) > 1]
        changing = [memory for memory in wanted if memory.may_change()]
        policies = {id(owner_of(part)) for part in parts.values()}
        self._of_env = parts_of_environment(env, policies) if changing else {}
        self._all = [memory for memory in by_id.values() if id(memory.owner) not in self._of_env]
        self._kept = [memory for memory in changing if id(memory.owner) not in self._of_env]

    def seated(self, seat: Seat, function: Callable[..., Any], is_reset: bool = False) -> Any:
        """The function, to be called with this seat's memories in their objects."""
        for memory in self._kept:
            if len(memory.seats) > 1 and seat in memory.seats:
                function = partial(memory.call, seat, is_reset, function)
        return function

    def contents(self) -> list[Any]:
        """What is remembered for any seat."""
        return [content for memory in self._kept for content in memory.contents()]

    def enter(self, searches: bool) -> None:
        """Take in what the user has changed, with a new search of the objects if asked for."""
        if searches and self._kept:
            for memory in self._kept:
                memory.forget_what_user_set()
            others = {id(memory.owner) for memory in self._all}.union(self._of_env)
            stores = {memory: memory.stores(others) for memory in self._all}
            # What several objects hold, such as a team's blackboard, is meant to be shared.
            uses = Counter(id(store.target) for each in stores.values() for store in each)
            for memory in self._kept:
                memory.watch([store for store in stores[memory] if uses[id(store.target)] == 1])
        for memory in self._kept:
            memory.enter()

    def leave(self) -> None:
        """Hand the objects back to their user."""
        for memory in self._kept:
            memory.leave()


@dataclass
class _Cell:
    """A part of a store that calls have changed.

    Attributes:
        by_seat: its content for each seat, and for the user.
        inner: the cell of the user's array or container, if each seat has another in its place.
    """

    store: Store
    key: Any
    by_seat: dict[Seat, Any]
    inner: "_Cell | None" = None

    def is_as_left(self) -> bool:
        """Whether the user has changed nothing in it."""
        is_same = self.store.holds(self.key, self.by_seat[_USER])
        return is_same and (self.inner is None or self.inner.is_as_left())

    def show(self, seat: Seat) -> None:
        """Give the user this seat's content, or a copy of it if they could change it in place."""
        content = self.by_seat[seat]
        if self.key is None or isinstance(content, Number | str | np.generic):
            self.by_seat[_USER] = content
        elif self.inner is not None and self.inner.by_seat.get(seat) is content:
            self.inner.store.put(None, content)
            self.inner.by_seat[_USER] = self.inner.store.get(None)
        elif store := store_of_contents(content):
            store.target = store.duplicate(content)
            self.by_seat[_USER] = store.target
            self.inner = _Cell(store, None, {_USER: store.get(None)})


class _Memory:
    """That of one object.

    Attributes:
        entries: the functions through which it is called.
    """

    def __init__(self, owner: Any, restores: bool) -> None:
        self.owner = owner
        self.seats: list[Seat] = []
        self.entries: set[FunctionType] = set()
        self._restores = restores
        self._records: set[str] = set()  # attributes that all seats share
        self._changed: set[str] = set()  # attributes whose values it may change in place
        self._seat: Seat = _USER
        self._cells: dict[tuple[int, Any], _Cell] = {}  # by the id of the target, and the key
        self._small: list[Store] = []
        self._large: list[Store] = []
        self._entered_with: list[tuple[Store, Any]] = []
        self._n_calls = 0
        self._n_resets = 0

    def may_change(self) -> bool:
        """Read the object's code: find its records, and tell whether it changes anything."""
        code = Code(self.owner, self.entries)
        self._records = code.records(len(self.seats) > 1, may_learn=not self._restores)
        self._changed = code.changed
        return code.may_write

    def forget_what_user_set(self) -> None:
        """What the user has changed since `leave` counts for all seats."""
        for place, cell in list(self._cells.items()):
            if not cell.is_as_left():
                del self._cells[place]
                if (cell.inner or cell).store.is_large:
                    self._n_calls = 0  # so that it is found anew

    def stores(self, others: set[int]) -> list[Store]:
        """Where it may keep a memory, apart from the objects with these ids."""
        replaced = {id(cell.by_seat[_USER]) for cell in self._cells.values() if cell.inner}
        return Inventory(self.owner, self._records, others | replaced).stores

    def watch(self, stores: list[Store]) -> None:
        """Look for changes in these stores from now on."""
        self._small = [store for store in stores if not store.is_large]
        self._large = [store for store in stores if store.is_large]
        for store in self._large:  # these are not looked at in every call, so the code must tell
            if len(self.seats) > 1 and store.home and store.home[1] in self._changed:
                self._add_cell(store, None, store.get(None))

    def contents(self) -> Iterator[Any]:
        for cell in self._cells.values():
            yield from cell.by_seat.values()

    def enter(self) -> None:
        """A single seat keeps the object until `leave`, so its calls need no watching."""
        if len(self.seats) == 1:
            self._switch_to(self.seats[0])
            self._entered_with = [(store, store.snapshot()) for store in self._small + self._large]

    def leave(self) -> None:
        self._note_changes(self._entered_with)
        self._entered_with = []
        self._set_aside()
        if not self._restores:
            for cell in self._cells.values():
                cell.show(self.seats[0])
        self._put_in(_USER)

    def call(self, seat: Seat, is_reset: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function for a seat, and note what it changes."""
        self._switch_to(seat)
        self._n_calls += 1
        is_opening = self._n_calls <= _OPENING_CALLS * len(self.seats)
        stores = self._small
        if is_opening or (is_reset and self._is_time_to_check()):
            stores = stores + self._large
        snapshots = [(store, store.snapshot()) for store in stores]
        try:
            return function(*args, **kwargs)
        finally:
            for store in self._note_changes(snapshots):
                if not is_opening and store in self._large:
                    raise ValueError(
                        f"one {type(self.owner).__name__} serves several agents or copies, and "
                        f"they have shared a large {type(store.target).__name__} that it writes in "
                        "place: have its reset() make a new one"
                    )

    def _switch_to(self, seat: Seat) -> None:
        if seat != self._seat:
            self._set_aside()
            self._put_in(seat)

    def _set_aside(self) -> None:
        """Keep what the object remembers now, for the seat that it has been serving."""
        if self._seat is _USER:
            return
        for cell in list(self._cells.values()):
            cell.by_seat[self._seat] = cell.store.get(cell.key)
            if cell.key is None and cell.store.is_large:
                self._give_copies(cell)

    def _put_in(self, seat: Seat) -> None:
        for cell in self._cells.values():
            cell.store.put(cell.key, cell.by_seat[seat])
        self._seat = seat

    def _is_time_to_check(self) -> bool:
        """Large stores are slow to compare, so only the 1st, 2nd, 4th, ... reset looks at them."""
        if self._seat != self.seats[0]:
            return False
        self._n_resets += 1
        return self._n_resets.bit_count() == 1

    def _note_changes(self, snapshots: list[tuple[Store, Any]]) -> list[Store]:
        """Make a cell of each part that has changed for the first time, and give their stores."""
        changed = []
        for store, snapshot in snapshots:
            for key, content in store.changes(snapshot):
                if (id(store.target), key) not in self._cells:
                    self._add_cell(store, key, content)
                    changed.append(store)
        return changed

    def _add_cell(self, store: Store, key: Any, content: Any) -> None:
        by_seat = dict.fromkeys([_USER, *self.seats], content)
        self._cells.setdefault((id(store.target), key), _Cell(store, key, by_seat))

    def _give_copies(self, cell: _Cell) -> None:
        """Exchange what an attribute refers to from now on, in place of much content."""
        if cell.store.home is None:
            return
        home, name = cell.store.home
        if (id(home.target), name) in self._cells:
            return
        cell.store.put(None, cell.by_seat[_USER])
        for seat in self.seats:  # until now, those that had changed nothing shared one content
            cell.by_seat[seat] = cell.store.duplicate(cell.by_seat[seat])
        by_seat = cell.by_seat | {_USER: cell.store.target}
        del self._cells[id(cell.store.target), None]
        self._cells[id(home.target), name] = _Cell(home, name, by_seat, inner=cell)
        self._small = [store for store in self._small if store.target is not cell.store.target]
        self._large = [store for store in self._large if store.target is not cell.store.target]
