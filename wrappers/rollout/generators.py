"""The random generators in an environment, its wrappers and its spaces."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector import VectorEnv

from marlpe.wrappers.policies.held.generators import is_generator, set_state, state_of
from marlpe.wrappers.rollout.attributes import overridden

# An environment may hold a whole world. Its generators lie near the top, where resets seed them.
_DEEPEST = 3
_MOST_ENTRIES = 1000  # that are read of one dict or list
_MOST_HOLDERS = 2000


class _Place(NamedTuple):
    """Where a generator or a space is: `holder[path[-1]]`, reached from a root by `path`."""

    path: tuple[Any, ...]
    holder: Any
    value: Any


@contextmanager
def generators_restored(find_roots: Callable[[], Sequence[Any]]) -> Iterator[None]:
    """On leaving, put the generators in some objects and their spaces back as they were.

    One that was first made in between is seeded by the system, as a reset with no seed would do.
    `find_roots` gives those objects, of which a reset may have built some anew.
    """
    roots = find_roots()
    places = _places(roots)
    before = {place.path: place.value for place in places if not isinstance(place.value, Space)}
    gymnasiums = [root for root in roots if isinstance(root, gymnasium.Env | VectorEnv)]
    with ExitStack() as stack:
        for generator in before.values():
            stack.callback(set_state, generator, state_of(generator))
        for holder in gymnasiums + _spaces(roots, places):
            stack.enter_context(_own_generator_restored(holder))
        stack.callback(lambda: _put_back(find_roots(), before))
        yield


@contextmanager
def spaces_sharing(generator: np.random.Generator, roots: Sequence[Any]) -> Iterator[None]:
    """Let all spaces in these objects sample with one generator, so that no two draw alike."""
    with ExitStack() as stack:
        for space in _spaces(roots, _places(roots)):
            stack.enter_context(overridden(space, _np_random=generator))
        yield


def _put_back(roots: Sequence[Any], before: dict[tuple[Any, ...], Any]) -> None:
    """Undo the seeding of resets, which mostly replace a generator with a new one."""
    known = set(map(id, before.values()))
    for path, holder, value in _places(roots):
        if isinstance(value, Space):
            continue
        if path in before and not isinstance(holder, tuple):
            holder[path[-1]] = before[path]
        elif id(value) not in known:
            _seed_by_system(value)


@contextmanager
def _own_generator_restored(holder: Any) -> Iterator[None]:
    """Gymnasium's objects make their generator when it is first needed, and note its seed."""
    generator = getattr(holder, "_np_random", None)
    kept = {"_np_random": generator}
    if not isinstance(holder, Space):
        kept["_np_random_seed"] = getattr(holder, "_np_random_seed", None)
    with ExitStack() as stack:
        stack.enter_context(overridden(holder, **kept))
        if generator is not None:
            stack.callback(set_state, generator, state_of(generator))
        yield


def _places(roots: Sequence[Any]) -> list[_Place]:
    """The generators and spaces that these objects hold, nearest first."""
    found = []
    seen = set(map(id, roots))
    queue: deque[tuple[tuple[Any, ...], Any]]
    queue = deque(((k,), vars(root)) for k, root in enumerate(roots) if not isinstance(root, Space))
    while queue:
        path, holder = queue.popleft()
        goes_deeper = len(path) < _DEEPEST and len(seen) < _MOST_HOLDERS
        entries = holder.items() if isinstance(holder, dict) else enumerate(holder)
        for key, value in islice(entries, _MOST_ENTRIES):
            if issubclass(type(value), Space) or is_generator(value):
                found.append(_Place((*path, key), holder, value))
            elif goes_deeper and id(value) not in seen and (contents := _contents(value)):
                seen.add(id(value))
                queue.append(((*path, key), contents))
    return found


def _contents(value: Any) -> Any:
    """The dict, list or tuple in which a value holds others, if any."""
    if type(value) in (dict, list, tuple):
        return value
    if issubclass(type(value), type | ModuleType | FunctionType):
        return None
    return vars(value) if type(value).__dictoffset__ else None


def _spaces(roots: Sequence[Any], places: list[_Place]) -> list[Space[Any]]:
    """The spaces among the roots and at the places, and all their parts, each once."""
    found: dict[int, Space[Any]] = {}
    candidates = [*roots, *(place.value for place in places)]
    while candidates:
        value = candidates.pop()
        if isinstance(value, Space) and id(value) not in found:
            found[id(value)] = value
            parts = vars(value).get("spaces", ())
            candidates += parts.values() if isinstance(parts, dict) else parts
            candidates += vars(value).values()
    return list(found.values())


def _seed_by_system(generator: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)().state
    else:
        generator.seed()
