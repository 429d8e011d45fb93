"""Time limits: telling them from other ends, and running past them."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from marlpe._core.quantity import frame_skip, layers, limit_holders, own_limit
from marlpe.wrappers.environments.dialects.probing import any_action
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.environments.inner_copies import ask_copies, has_copies, in_each_copy

# Of the wrappers in these, `frame_skip` knows all that take several steps for one.
_LIBRARIES = ("gymnasium", "marlpe", "pettingzoo", "sb3_contrib", "stable_baselines3", "supersuit")
_NUMBERS = (int, float, np.integer, np.floating)
_COMPARISONS = (np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal)
_TRIAL_ROUNDS = 3


def observed_limit(truncations: Counter[int], longest: int) -> int | None:
    """The length of the longest episode, if most truncated episodes had that length.

    `truncations` counts those by length. Environments also truncate for causes other than a time
    limit, such as leaving the bounds, but at no fixed step.
    """
    return longest if 2 * truncations[longest] > truncations.total() else None


class TimeLimits:
    """All the time limits in an environment and in its copies, which can be lifted for a while.

    Args:
        spares_max_steps: the attribute `max_steps` is no time limit here, and is never lifted.

    Attributes:
        stated: the step at which they end an episode, if the environment tells.
        moved_to: what they stand for in comparisons, or `None` for their own values.
        was_met: one of them would have ended the episode by now.
    """

    def __init__(self, env: Any, spares_max_steps: bool = False) -> None:
        self._env = env
        self._spares_max_steps = spares_max_steps
        self._has_copies = has_copies(env)
        self.stated = own_limit(env)
        self._may_come_sooner = _may_skip_frames(env)
        if self._has_copies and (surveys := ask_copies(env, _survey)):
            limits, may_skip = zip(*surveys, strict=True)
            self._may_come_sooner |= any(may_skip) or _has_skipping_layer(layers(env))
            if self.stated is None and len(set(limits)) == 1:
                self.stated = limits[0]
        self.moved_to: float | None = None
        self.was_met = False

    def may_end_before(self, horizon: int) -> bool:
        """Whether episodes could stop short of this step, unless the limits are lifted."""
        if self._has_copies and horizon == self.stated:  # their limits cannot act at the last step
            return False
        return self._may_come_sooner or horizon > (self.stated or 0)

    def try_max_steps(self) -> bool:
        """Whether `max_steps` has some other use than as a time limit. It is then never lifted.

        It may as well bound a stride, or a solver's loop. A time limit is told by its effect: if it
        is moved to the first step, a trial episode ends at once.
        """
        if self._has_copies:
            self._spares_max_steps = any(ask_copies(self._env, _try_max_steps))
            return self._spares_max_steps
        holders = limit_holders(self._env)
        certain = [getattr(holder, name) for holder, name in holders if name != "max_steps"]
        doubtful = [place for place in holders if getattr(*place) not in certain]
        if doubtful:
            # An environment that raises may only dislike the trial's actions, which tells nothing.
            with self._moved(doubtful, 1), suppress(Exception):
                self._spares_max_steps = _goes_on(self._env)
        return self._spares_max_steps

    def of_twin(self, env: Any) -> "TimeLimits":
        """Those of another environment that was made in the same way."""
        return TimeLimits(env, self._spares_max_steps)

    def begin_episode(self) -> None:
        """No limit has been met in it."""
        self.was_met = False

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Lift them all. They keep their values in arithmetic, as when one scales a reward."""
        holders = limit_holders(self._env)
        if self._spares_max_steps:
            holders = [(holder, name) for holder, name in holders if name != "max_steps"]
        of_copy = partial(_lifted, self._spares_max_steps)
        in_copies = in_each_copy(self._env, of_copy) if self._has_copies else nullcontext()
        try:
            with self._moved(holders, math.inf), in_copies:
                yield
        except LookupError as error:
            if not self.was_met:
                raise
            raise ValueError(
                f"past its time limit of {self.stated} steps the environment failed with "
                f"{error!r}, as if its data end there: leave out horizon and continuing"
            ) from error

    def before_last_step(self) -> None:
        """Let a limit that falls on the horizon act, since it may pay a bonus or cut a skip."""
        if not (self.was_met or self._has_copies):
            self.moved_to = None

    @contextmanager
    def _moved(self, holders: list[tuple[Any, str]], to: float) -> Iterator[None]:
        limits = [(holder, name, getattr(holder, name)) for holder, name in holders]
        self.moved_to = to
        try:
            for holder, name, limit in limits:
                setattr(holder, name, _Movable.of(limit, self))
            yield
        finally:
            self.moved_to = None
            for holder, name, limit in limits:
                if isinstance(getattr(holder, name), _Movable):  # or else it has set a new one
                    setattr(holder, name, limit)


class _Movable(int):
    """A limit that compares as the `moved_to` of its `TimeLimits`, and is otherwise unchanged."""

    _limits: TimeLimits

    @classmethod
    def of(cls, limit: int, limits: TimeLimits) -> "_Movable":
        movable = cls(limit)
        movable._limits = limits
        return movable

    def _compare(self, relation: Callable[[Any, Any], Any], count: Any) -> Any:
        if self._limits.moved_to is None:
            return relation(int(self), count)
        if isinstance(count, _NUMBERS) and count >= int(self):
            self._limits.was_met = True
        return relation(self._limits.moved_to, count)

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
        if ufunc not in _COMPARISONS or self._limits.moved_to is None:
            return getattr(ufunc, method)(*plain, **options)
        count = plain[1] if inputs[0] is self else plain[0]
        self._limits.was_met |= bool(np.any(count >= int(self)))
        moved = [self._limits.moved_to if each is self else each for each in inputs]
        return getattr(ufunc, method)(*moved, **options)

    __hash__ = int.__hash__


def _goes_on(env: Any) -> bool:
    """Whether an episode of a parallel environment outlasts a few moves by each agent."""
    env.reset(seed=0)
    moves = 0
    while env.agents and moves < _TRIAL_ROUNDS * len(env.possible_agents):
        acting = getattr(env, "agents_to_act", env.agents)
        actions = {agent: any_action(env.action_space(agent)) for agent in acting}
        _, _, terminated, truncated, _ = env.step(actions)
        if any(terminated.values()) or any(truncated.values()):
            return False
        moves += max(len(actions), 1)
    return bool(env.agents)


def _try_max_steps(copy: Any) -> bool:
    return TimeLimits(GymnasiumTeam(copy)).try_max_steps()


def _lifted(spares_max_steps: bool, copy: Any) -> AbstractContextManager[None]:
    return TimeLimits(copy, spares_max_steps).lifted()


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
