"""Whether the seed alone decides a task's episodes, whatever was run before them.

Workers and copies rely on that. A curriculum breaks it, and so does a falling rate of exploration.
"""

import gc
import hashlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.quantity import layers
from marlpe._core.steps import Steps
from marlpe.wrappers.policies.held.search import is_library, named_by, package_of
from marlpe.wrappers.rollout.roles import Role, role
from marlpe.wrappers.rollout.task import Task

_MOST_OBJECTS = 50_000  # that are searched for counters, the nearest first
_MOST_OF_LIST = 16  # entries that are taken for counters


class _Number(NamedTuple):
    """A value, and where it was found: in a dict, a list, a class, or a closure's cell."""

    holder: Any
    key: Any
    value: Any

    def change(self) -> Any:
        """How far it has moved since it was found."""
        now = _entries(self.holder).get(self.key)
        return now - self.value if _is_finite_number(now) else 0

    @contextmanager
    def moved_on(self, times: int) -> Iterator[None]:
        """As if that change had happened so many times. The holder may outlive the task."""
        self._set(self.value + times * self.change())
        try:
            yield
        finally:
            self._set(self.value)

    def _set(self, value: Any) -> None:
        if isinstance(self.holder, type | CellType):
            setattr(self.holder, self.key, value)
        else:
            with suppress(IndexError):
                self.holder[self.key] = value


class _Length(NamedTuple):
    """That which a list had when it was found. A history counts episodes as a number does."""

    holder: list[Any] | deque[Any]
    value: int

    def change(self) -> int:
        return max(len(self.holder) - self.value, 0)

    @contextmanager
    def moved_on(self, times: int) -> Iterator[None]:
        items = list(self.holder)
        self.holder.extend(islice(cycle(items[self.value :]), times))
        try:
            yield
        finally:
            self.holder.clear()
            self.holder.extend(items)


def digest(steps: Steps) -> bytes:
    """Equal for equal steps."""
    hasher = hashlib.sha256()
    for array in (steps.states, steps.rewards, steps.ends):
        hasher.update(array.tobytes())
    return hasher.digest()


def replay(task: Task, episode: int, n_steps: int) -> bytes:
    """The digest of the steps from the start of an episode on."""
    task.seek(episode)
    return digest(task.take(n_steps))


def always_repeats(task: Task, expected: bytes, n_steps: int, n_replays: int) -> bool:
    """Whether the first steps have this digest now, and `keeps_repeating`."""
    return replay(task, 0, n_steps) == expected and keeps_repeating(
        task, expected, n_steps, n_replays
    )


def keeps_repeating(task: Task, expected: bytes, n_steps: int, n_replays: int) -> bool:
    """Whether the first steps, once taken, would still have this digest after `n_replays` replays.

    Those are not run. Whatever number one replay changes is a counter, and is moved on instead.
    """
    numbers = list(_numbers_in(task))
    if replay(task, 0, n_steps) != expected:  # a fresh process gets the first time right by chance
        return False
    counters = [number for number in numbers if number.change()]
    with suppress(Exception), ExitStack() as stack:  # an error shows that the counters matter
        for counter in counters:
            stack.enter_context(counter.moved_on(n_replays))
        return not counters or replay(task, 0, n_steps) == expected
    return False


def counts_resets(task: Task) -> bool:
    """Whether a number in the environment differs between two resets with the same seed."""
    task.starts(range(1))
    # Their clocks do, but nothing depends on those.
    recorders = [vars(layer) for layer in layers(task.env) if role(layer) is Role.RECORDER]
    numbers = [each for each in _numbers_in(task.env) if isinstance(each, _Number)]
    task.starts(range(1))
    changed = (number for number in numbers if number.change())
    return any(all(number.holder is not each for each in recorders) for number in changed)


def _numbers_in(root: Any) -> Iterator[_Number | _Length]:
    """Those in all that it holds, but for marlpe's own, and in the modules of the user's code."""
    objects = _objects_in(root)
    ours = {id(getattr(each, "__dict__", None)) for each in objects if _is_ours(type(each))}
    holders: list[Any] = [*objects, *(getattr(each, "__dict__", None) for each in objects)]
    holders += [each.__globals__ for each in objects if _is_users_function(each)]
    for holder in {id(each): each for each in holders if id(each) not in ours}.values():
        if type(holder) in (list, deque):
            yield _Length(holder, len(holder))
        for key, value in _entries(holder).items():
            if _is_finite_number(value):
                yield _Number(holder, key, value)


def _entries(holder: Any) -> Any:
    """What it holds, by keys that `_Number` can set."""
    if isinstance(holder, list):
        return dict(enumerate(holder[:_MOST_OF_LIST]))
    if isinstance(holder, CellType):
        return dict(
            zip(["cell_contents"], gc.get_referents(holder), strict=False)
        )  # or it is empty
    if isinstance(holder, type):
        return vars(holder)
    return holder if isinstance(holder, dict) else {}


def _objects_in(root: Any) -> list[Any]:
    """All that it holds at any depth, with the user's classes and what the user's code names."""
    found = [root]
    seen = {id(root)}
    for each in found:
        if len(found) > _MOST_OBJECTS:
            break
        for held in _held_by(each):
            is_plain = isinstance(held, int | float | str | ModuleType)
            is_others_class = isinstance(held, type) and not _is_users(held)
            if not (is_plain or is_others_class or id(held) in seen):
                seen.add(id(held))
                found.append(held)
    return found


def _held_by(thing: Any) -> list[Any]:
    if isinstance(thing, type):
        return [*thing.__bases__, *vars(thing).values()]
    if isinstance(thing, FunctionType):
        named = named_by(thing) if _is_users(thing) else []
        return [*(thing.__closure__ or ()), *named]
    return [type(thing), *gc.get_referents(thing)]


def _is_ours(definition: Any) -> bool:
    return package_of(definition) == "marlpe"


def _is_users(definition: Any) -> bool:
    return not (_is_ours(definition) or is_library(package_of(definition)))


def _is_users_function(thing: Any) -> bool:
    return isinstance(thing, FunctionType) and _is_users(thing)


def _is_finite_number(value: Any) -> bool:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_whole or (isinstance(value, float | np.floating) and bool(np.isfinite(value)))
