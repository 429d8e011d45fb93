"""The environments of an evaluation: the first, and further ones that are made when needed."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from time import perf_counter
from typing import Any

import gymnasium

from marlpe._core.quantity import layers
from marlpe.wrappers.environments.dialects.smac import SmacEnv
from marlpe.wrappers.environments.opening import close, opened, steppable
from marlpe.wrappers.environments.states import checksum
from marlpe.wrappers.rollout.borrowing import Borrowed, borrowed, preserved
from marlpe.wrappers.rollout.scoring import scored

# What further environments may cost in all, unless the user has asked for them.
_MOST_SECONDS = 0.5
_MOST_BYTES = 2**29


class Environments:
    """Each is steppable, borrowed and scored until the stack closes, which closes those we made.

    Args:
        env_or_maker: an environment, or what `env_maker` gave.

    Attributes:
        can_make: whether there is a function to make further ones.
        score: what `scored` says of the rewards.
    """

    def __init__(self, env_or_maker: Any, stack: ExitStack) -> None:
        self.can_make = isinstance(env_or_maker, partial)
        self._make: Callable[[], Any] = env_or_maker
        self._stack = stack
        self._made = [stack.enter_context(opened(env_or_maker))]
        self.first, self.score = self._borrow(self._made[0])
        self._all = [self.first]
        self._start: int | None = None  # the checksum of what all show after one seed
        self._seconds = 0.0
        self._bytes = 0
        self._has_failed = False

    def exactly(self, count: int) -> Sequence[Borrowed]:
        """So many, whatever they cost. A `ValueError` tells why they cannot be had."""
        while len(self._all) < count:
            self._add()
        return self._all[:count]

    def at_most(self, count: int) -> Sequence[Borrowed]:
        """So many, or fewer if they are dear or cannot be had."""
        while len(self._all) < count and self._can_afford_another():
            try:
                self._add()
            except ValueError:
                self._has_failed = True
        return self._all[:count]

    def includes(self, env: Any) -> bool:
        """Whether it is one of these environments, or wraps one, or lies inside one."""
        known = {id(layer) for made in self._made for layer in layers(made)}
        return not known.isdisjoint(map(id, layers(env)))

    def _can_afford_another(self) -> bool:
        return self._seconds < _MOST_SECONDS and self._bytes < _MOST_BYTES and not self._has_failed

    def _add(self) -> None:
        time_before = perf_counter()
        memory_before = _peak_memory()
        try:
            further = self._make_another()
            further.seed_others(0)
            start = checksum(further.env.reset(seed=0)[0])  # some simulators launch only now
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"environment {len(self._all) + 1} failed ({cause:.300})") from error
        if self._start not in (None, start):
            raise ValueError("the environments that are made start differently from one seed")
        self._start = start
        self._all.append(further)
        self._seconds += perf_counter() - time_before
        self._bytes += _peak_memory() - memory_before

    def _make_another(self) -> Borrowed:
        made = self._make()
        if self.includes(made):  # and to close it would close that one twice
            raise ValueError("it is not new, but an earlier one again, or a wrapper of one")
        self._stack.callback(close, made)
        self._made.append(made)
        return self._borrow(made)[0]

    def _borrow(self, made: Any) -> tuple[Borrowed, str | None]:
        may_be_tried = isinstance(made, gymnasium.Env | SmacEnv)  # to tell what form it has
        with preserved(made) if may_be_tried else nullcontext():
            env = steppable(made)
        seed_others = self._stack.enter_context(borrowed(env))
        return Borrowed(env, seed_others), self._stack.enter_context(scored(env))


def _peak_memory() -> int:
    """The most bytes that this process has held, or 0 where the system does not tell."""
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
