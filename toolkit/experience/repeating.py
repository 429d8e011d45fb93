"""Whether the seed alone decides a task's episodes, whatever was run before them.

Workers and copies rely on that. A curriculum breaks it, and so does a falling rate of exploration.
"""

import gc
import hashlib
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.quantity import layers
from marlpe._core.steps import Steps
from marlpe.wrappers.policies.held.search import is_library, package_of
from marlpe.wrappers.rollout.roles import Role, role
from marlpe.wrappers.rollout.task import Task

_MOST_OBJECTS = 50_000  # that are searched for counters, the nearest first


class _Number(NamedTuple):
    """A value, and where it was found: in a dict, such as that of an object, or in a class."""

    holder: dict[Any, Any] | type
    key: Any
    value: Any

    def change(self) -> Any:
        """How far it has moved since it was found."""
        now = _entries(self.holder).get(self.key)
        return now - self.value if _is_finite_number(now) else 0

    def move(self, by: Any) -> None:
        """Set it this far from the value that was found."""
        if isinstance(self.holder, type):
            setattr(self.holder, self.key, self.value + by)
        else:
            self.holder[self.key] = self.value + by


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
    try:
        for counter in counters:
            counter.move(n_replays * counter.change())
        return not counters or replay(task, 0, n_steps) == expected
    except Exception:  # so the counters do matter
        return False
    finally:
        for counter in counters:  # the holder may outlive the task
            counter.move(0)


def counts_resets(task: Task) -> bool:
    """Whether a number in the environment differs between two resets with the same seed."""
    task.starts(range(1))
    # Their clocks do, but nothing depends on those.
    recorders = [vars(layer) for layer in layers(task.env) if role(layer) is Role.RECORDER]
    numbers = list(_numbers_in(task.env))
    task.starts(range(1))
    changed = (number for number in numbers if number.change())
    return any(all(number.holder is not each for each in recorders) for number in changed)


def _numbers_in(root: Any) -> Iterator[_Number]:
    """Those of all that it holds, and of the user's classes among those, and of their modules."""
    objects = _objects_in(root)
    holders = [getattr(each, "__dict__", each) for each in objects]
    classes = {base for kind in set(map(type, objects)) for base in kind.__mro__}
    for kind in classes:
        if package_of(kind) != "marlpe" and not is_library(package_of(kind)):
            holders += [kind, getattr(sys.modules.get(kind.__module__), "__dict__", None)]
    for holder in {id(each): each for each in holders if isinstance(each, dict | type)}.values():
        for key, value in _entries(holder).items():
            if _is_finite_number(value):
                yield _Number(holder, key, value)


def _entries(holder: dict[Any, Any] | type) -> Any:
    return vars(holder) if isinstance(holder, type) else holder


def _objects_in(root: Any) -> list[Any]:
    """All that it holds at any depth, but for classes, modules and their globals."""
    found = [root]
    seen = {id(root)}
    for each in found:
        if len(found) > _MOST_OBJECTS:
            break
        for held in gc.get_referents(each.__closure__ if isinstance(each, FunctionType) else each):
            is_plain = isinstance(held, int | float | str | type | ModuleType)
            if not is_plain and id(held) not in seen:
                seen.add(id(held))
                found.append(held)
    return found


def _is_finite_number(value: Any) -> bool:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_whole or (isinstance(value, float | np.floating) and bool(np.isfinite(value)))
