"""The random generators that a policy holds, which an evaluation seeds and puts back."""

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from marlpe.wrappers.policies.held.search import find_held, is_environment, is_torch


class Generators:
    """Seeds a policy's own generators for each episode, and leaves them as they were.

    Those that were found in one state draw alike, and others do not. The state itself has no part
    in the draws, so an episode's seed replays it however the policy has been used since.
    """

    def __init__(self, parts: Iterable[Any]) -> None:
        held = find_held(parts, _is_source)
        # A space seeds itself from the system when it is first used, so its state tells nothing.
        of_spaces = _generators_of_spaces(held)
        others = [each for each in held if _is_private(each) and each not in of_spaces]
        self._generators = of_spaces + others
        found = list(map(fingerprint, others))
        self._salts = [*range(len(of_spaces)), *(len(of_spaces) + found.index(f) for f in found)]
        self._set_aside = [state_of(generator) for generator in self._generators]

    def exchange(self) -> None:
        """Exchange the user's states for the evaluation's, or those for the user's again."""
        if not self._generators:
            return
        states = [state_of(generator) for generator in self._generators]
        for generator, state in zip(self._generators, self._set_aside, strict=True):
            set_state(generator, state)
        self._set_aside = states

    def seed(self, seed: int) -> None:
        """Begin an episode."""
        for generator, salt in zip(self._generators, self._salts, strict=True):
            _seed(generator, np.random.SeedSequence([seed, salt]))


def generators_of(part: Any) -> list[Any]:
    """Those from which it may draw: the global ones, and its own."""
    return [*_global_generators(), *find_held([part], _is_private)]


@contextmanager
def draws_undone(generators: list[Any]) -> Iterator[None]:
    """Put these generators back as they were, on leaving."""
    with ExitStack() as stack:
        for generator in generators:
            stack.callback(set_state, generator, state_of(generator))
        yield


def _is_source(thing: Any) -> bool:
    return is_generator(thing) or isinstance(thing, Space) or is_environment(thing)


def is_generator(thing: Any) -> bool:
    """Whether it is one of NumPy, `random` or torch that has a state."""
    kinds = (np.random.Generator, np.random.RandomState, random.Random)
    of_torch = getattr(sys.modules.get("torch"), "Generator", ())
    # `isinstance` would ask a proxy for its class, which runs its code.
    return issubclass(type(thing), (*kinds, of_torch)) and type(thing) is not random.SystemRandom


def _is_private(thing: Any) -> bool:
    """The global generators are left out, since each episode seeds them anyway."""
    return is_generator(thing) and thing not in _global_generators()


def _global_generators() -> list[Any]:
    draws: Any = (random.choice, np.random.choice)  # methods of those generators
    found = [draw.__self__ for draw in draws]
    if torch := sys.modules.get("torch"):
        found += [torch.default_generator, *torch.cuda.default_generators]
    return found


def _generators_of_spaces(held: list[Any]) -> list[Any]:
    """Those of these spaces, and of these environments' action spaces, which policies sample."""
    roots: list[Any] = [each for each in held if isinstance(each, Space)]
    for env in filter(is_environment, held):
        space = getattr(env, "action_space", None)
        roots += map(space, getattr(env, "possible_agents", ())) if callable(space) else [space]
    every_space = find_held(roots, lambda thing: isinstance(thing, Space))
    # These draw by their parts alone, and asking for their generator would seed those anew.
    drawing = [space for space in every_space if not isinstance(space, Dict | Tuple)]
    return list(dict.fromkeys(space.np_random for space in drawing))


def fingerprint(generator: Any) -> int:
    """A number that the generator's state decides."""
    if is_torch(generator, "Generator"):
        return hash(tuple(generator.get_state().tolist())) % 2**63
    return int(deepcopy(generator).random() * 2**53)


def _seed(generator: Any, seeds: np.random.SeedSequence) -> None:
    if isinstance(generator, np.random.Generator):
        set_state(generator, type(generator.bit_generator)(seeds).state)
    elif isinstance(generator, np.random.RandomState):
        kind = getattr(np.random, state_of(generator)["bit_generator"])
        set_state(generator, kind(seeds).state)
    elif isinstance(generator, random.Random):
        generator.seed(int(seeds.generate_state(1)[0]))
    else:
        generator.manual_seed(int(seeds.generate_state(1)[0]))


def state_of(generator: Any) -> Any:
    """That of a generator of NumPy, `random` or torch."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    """Put a generator back into what `state_of` gave."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
