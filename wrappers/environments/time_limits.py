"""Time limits: telling them from other ends, and running past them."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from marlpe._core.quantity import frame_skip, layers, limit_holders, own_limit
from marlpe.wrappers.environments.inner_copies import ask_copies, in_each_copy

# Of the wrappers in these, `frame_skip` knows all that take several steps for one.
_LIBRARIES = ("gymnasium", "marlpe", "pettingzoo", "sb3_contrib", "stable_baselines3", "supersuit")
_NUMBERS = (int, float, np.integer, np.floating)
_COMPARISONS = (np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal)


def observed_limit(truncations: Counter[int], longest: int) -> int | None:
    """The length of the longest episode, if most truncated episodes had that length.

    `truncations` counts those by length. Environments also truncate for causes other than a time
    limit, such as leaving the bounds, but at no fixed step.
    """
    return longest if 2 * truncations[longest] > truncations.total() else None


class TimeLimits:
    """All the time limits in an environment and in its copies, which can be lifted for a while.

    Attributes:
        stated: the step at which they end an episode, if the environment tells.
        is_lifted: no count of steps reaches them now.
        was_met: one of them would have ended the episode by now.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._has_copies = isinstance(env, VectorEnv)
        self.stated = own_limit(env)
        self._may_come_sooner = _may_skip_frames(env)
        if self._has_copies and (surveys := ask_copies(env, _survey)):
            limits, may_skip = zip(*surveys, strict=True)
            self._may_come_sooner |= any(may_skip) or _has_skipping_layer(layers(env))
            if self.stated is None and len(set(limits)) == 1:
                self.stated = limits[0]
        self.is_lifted = False
        self.was_met = False

    def may_end_before(self, horizon: int) -> bool:
        """Whether episodes could stop short of this step, unless the limits are lifted."""
        if self._has_copies and horizon == self.stated:  # their limits cannot act at the last step
            return False
        return self._may_come_sooner or horizon > (self.stated or 0)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Lift them all. They keep their values in arithmetic, as when one scales a reward."""
        holders = limit_holders(self._env)
        limits = [(holder, name, getattr(holder, name)) for holder, name in holders]
        self.is_lifted = True
        try:
            for holder, name, limit in limits:
                setattr(holder, name, _Unreachable.of(limit, self))
            with in_each_copy(self._env, _lifted) if self._has_copies else nullcontext():
                yield
        except LookupError as error:
            if not self.was_met:
                raise
            raise ValueError(
                f"past its time limit of {self.stated} steps the environment failed with "
                f"{error!r}, as if its data end there: leave out horizon and continuing"
            ) from error
        finally:
            self.is_lifted = False
            for holder, name, limit in limits:
                if isinstance(getattr(holder, name), _Unreachable):  # or else it has set a new one
                    setattr(holder, name, limit)

    def before_last_step(self) -> None:
        """Let a limit that falls on the horizon act, since it may pay a bonus or cut a skip."""
        self.is_lifted = self.was_met or self._has_copies


class _Unreachable(int):
    """A limit that no count of steps reaches while its `TimeLimits` are lifted."""

    _limits: TimeLimits

    @classmethod
    def of(cls, limit: int, limits: TimeLimits) -> "_Unreachable":
        unreachable = cls(limit)
        unreachable._limits = limits
        return unreachable

    def _compare(self, relation: Callable[[Any, Any], Any], count: Any) -> Any:
        if not self._limits.is_lifted:
            return relation(int(self), count)
        if isinstance(count, _NUMBERS) and count >= int(self):
            self._limits.was_met = True
        return relation(1, 0)  # as for a limit that is greater

    def __gt__(self, other: Any) -> Any:
        return self._compare(operator.gt, other)

    def __ge__(self, other: Any) -> Any:
        return self._compare(operator.ge, other)

    def __lt__(self, other: Any) -> Any:
        return self._compare(operator.lt, other)

    def __le__(self, other: Any) -> Any:
        return self._compare(operator.le, other)

    def __eq__(self, other: Any) -> Any:
        return self._compare(operator.eq, other)

    def __ne__(self, other: Any) -> Any:
        return self._compare(operator.ne, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy would otherwise compare its counts of steps with the plain value."""
        plain = [int(each) if each is self else each for each in inputs]
        if ufunc not in _COMPARISONS or not self._limits.is_lifted:
            return getattr(ufunc, method)(*plain, **options)
        count = plain[1] if inputs[0] is self else plain[0]
        self._limits.was_met |= bool(np.any(count >= int(self)))
        unlimited = [np.inf if each is self else each for each in inputs]
        return getattr(ufunc, method)(*unlimited, **options)

    __hash__ = int.__hash__


def _lifted(copy: Any) -> AbstractContextManager[None]:
    return TimeLimits(copy).lifted()


def _survey(copy: Any) -> tuple[int | None, bool]:
    return own_limit(copy), _may_skip_frames(copy)


def _may_skip_frames(env: Any) -> bool:
    """Whether a wrapper above a time limit may skip frames that `own_limit` cannot count."""
    holders = limit_holders(env)
    if not holders:
        return False
    every = layers(env)
    depth = next(depth for depth, layer in enumerate(every) if layer is holders[-1][0])
    return _has_skipping_layer(every[:depth])


def _has_skipping_layer(wrappers: list[Any]) -> bool:
    for wrapper in wrappers:
        step = getattr(type(wrapper), "step", None)
        library = str(getattr(step, "__module__", None)).partition(".")[0]
        if library not in _LIBRARIES or frame_skip(wrapper) is None:
            return True
    return False
