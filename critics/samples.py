"""The adapter at every critic's door: whatever users pass, as arrays of one form."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import (
    LARGEST,
    Flags,
    Floats,
    Reals,
    as_finite,
    as_flags,
    as_floats,
    as_reals,
)
from marlpe._core.compiling import kernel, unchecked
from marlpe._core.transitions import Transitions
from marlpe.critics.labels import columns
from marlpe.critics.lanes import sum_of_squares

Convert = Callable[[str, Any], Reals]

_NO_FLAGS = np.zeros((0, 1, 1), dtype=bool)
_NO_RATIOS = np.zeros((0, 1, 1))


class Samples(NamedTuple):
    """T time steps of B copies. V is 1 in the shared view, and N in the own view.

    Kernels rely on these dtypes, and on C order.
    """

    features: Floats  # (T, B, V, d)
    rewards: Floats  # (T, B, N)
    next_features: Floats  # (T, B, V, d)
    terminated: Flags  # (T, B, V), or empty when all are false
    truncated: Flags  # the same
    ratios: Floats  # (T, B, V), or empty when all are 1

    def steps(self, start: int, stop: int) -> "Samples":
        return Samples._make(array[start:stop] for array in self)


class Adapter:
    """Checks and converts the arguments of one critic."""

    def __init__(
        self,
        agents: tuple[Hashable, ...],
        n_features: int,
        view: str,
        n_copies: int | None,
        holder: str = "the network",
    ) -> None:
        self.agents, self.holder = agents, holder
        self.is_own = view == "own"
        self.n_copies = n_copies
        n, copies = len(agents), () if n_copies is None else (n_copies,)
        self.viewers = (n,) if self.is_own else ()
        self.state_shape = (*self.viewers, n_features)
        self.reward_shape = (*copies, n)
        self.trace_shape = (n_copies or 1, n if self.is_own else 1, n_features)
        self._as_rewards = (-1, n_copies or 1, n)
        self._as_features = (-1, *self.trace_shape)
        self._one_step = (self.state_shape, (n,), self.state_shape) if n_copies is None else None
        self._plain_flags = {type(None)} if self.is_own else {type(None), bool, np.bool_}

    def samples(
        self,
        features: Any,
        rewards: Any,
        next_features: Any,
        terminated: Any,
        truncated: Any,
        ratios: Any,
        convert: Convert = as_floats,
    ) -> Samples:
        """The arguments of `update`, with shapes checked. `require_finite` checks the numbers.

        The arrays may be the caller's, or be used again for the next call: copy what you keep.
        `convert` is for the features. Only `advantages` can do with other than float64.
        """
        # One step of plain arrays comes millions of times, and would spend most of them below.
        if (
            type(features) is type(rewards) is type(next_features) is np.ndarray
            and (features.shape, rewards.shape, next_features.shape) == self._one_step
            and features.dtype.kind == rewards.dtype.kind == next_features.dtype.kind == "f"
            and type(terminated) in self._plain_flags
            and type(truncated) in self._plain_flags
            and ratios is None
        ):
            step = self._steps[terminated, truncated]
            step[0][...], step[1][...], step[2][...] = features, rewards, next_features
            return step
        if isinstance(features, Transitions):
            if any(given is not None for given in (rewards, next_features, terminated, truncated)):
                raise ValueError("pass either one Transitions or the arrays, not both")
            return self._from_transitions(features, ratios, convert)
        if rewards is None or next_features is None:
            raise ValueError("a critic needs features, rewards and next_features, or a Transitions")

        rewards = self.by_agent("rewards", rewards, 0.0)
        lead = self._leading_axes(rewards.shape)
        shape = lead + self.state_shape
        features = self._features("features", features, convert)
        features = self._shaped("features", features, shape, rewards)
        next_features = self._features("next_features", next_features, convert)
        next_features = self._shaped("next_features", next_features, shape, rewards)
        if terminated is None and truncated is None:
            terminated = truncated = _NO_FLAGS
        else:
            terminated, truncated = self._flags(terminated, truncated, rewards)
        return Samples(
            features.reshape(self._as_features),
            rewards.reshape(self._as_rewards),
            next_features.reshape(self._as_features),
            terminated,
            truncated,
            _NO_RATIOS if ratios is None else self._ratios(ratios, rewards),
        )

    def require_finite(self, samples: Samples) -> None:
        """Refuse a NaN or an infinity, naming its place as (time step, ...)."""
        shape = (-1, *self.reward_shape[:-1], *self.state_shape)
        shapes = {"rewards": (-1, *self.reward_shape), "features": shape, "next_features": shape}
        for name, its_shape in shapes.items():
            _require_finite(name, getattr(samples, name).reshape(its_shape))

    def states(self, features: Any) -> Reals:
        """The argument of `value`: (..., d), or (..., N, d) in the own view."""
        _require_finite("features", array := self._features("features", features, as_reals))
        if array.shape[-len(self.state_shape) :] != self.state_shape:
            wanted = ", ".join(map(str, self.state_shape))
            raise ValueError(
                f"features has shape {array.shape}, but {self._describe()}: "
                f"expected (..., {wanted})"
            )
        return array

    @cached_property
    def _steps(self) -> dict[tuple[bool | None, ...], Samples]:
        """Room for one time step, for each pair of flags."""
        features, next_features = np.zeros((2, 1, *self.trace_shape))
        arrays = features, np.zeros((1, 1, len(self.agents))), next_features
        steps = {
            flags: Samples._make([*arrays, *np.array(flags, bool).reshape(2, 1, 1, 1), _NO_RATIOS])
            for flags in product((None, False, True), repeat=2)
        }
        return steps | {(None, None): Samples(*arrays, _NO_FLAGS, _NO_FLAGS, _NO_RATIOS)}

    def _from_transitions(self, batch: Transitions, ratios: Any, convert: Convert) -> Samples:
        if ratios is not None and batch.ratios is not None:
            raise ValueError("the Transitions has ratios of its own: leave out ratios")
        arrays = batch.features, batch.rewards, batch.next_features, batch.terminated
        ratios = batch.ratios if ratios is None else ratios
        samples = self.samples(*arrays, batch.truncated, ratios, convert)
        if batch.agents is None or tuple(batch.agents) == self.agents:
            return samples
        order = columns(self.agents, tuple(batch.agents))
        moved = [a.take(order, axis=2) if a.shape[2] == len(order) else a for a in samples]
        return Samples._make(moved)

    def _leading_axes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        one = self.reward_shape
        if shape == one or shape[1:] == one:
            return shape[:-1]
        if len(shape) - len(one) in (0, 1) and shape[-1] != one[-1]:
            wanted = str(shape[: -len(one)] + one)
        else:
            wanted = f"{one} or (T, {', '.join(map(str, one))})"
        cause = f"{self.holder} has {one[-1]} agents"
        if self.n_copies is not None or len(shape) > 2:
            cause += f" and n_copies is {self.n_copies}"
        raise ValueError(f"rewards has shape {shape}, but {cause}: expected {wanted}")

    def _shaped(self, name: str, array: Any, shape: tuple[int, ...], rewards: Floats) -> Any:
        if array.shape != shape:
            raise ValueError(
                f"{name} has shape {array.shape}, but rewards has shape {rewards.shape} and "
                f"{self._describe()}: expected {shape}"
            )
        return array

    def _describe(self) -> str:
        view = "own" if self.is_own else "shared"
        return f"the critic has {self.state_shape[-1]} features in the {view} view"

    def _features(self, name: str, value: Any, convert: Convert = as_floats) -> Reals:
        if type(value) is np.ndarray or hasattr(value, "detach"):
            return convert(name, value)
        if self.is_own:
            return self.by_agent(name, value, 0.0, axis=-2)
        if is_list_of_dicts(value):
            return _stack(name, [self._features(name, step) for step in value], 0)
        if not isinstance(value, Mapping):
            return as_floats(name, value)
        first, *others = self._entries(name, value).values()
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            raise ValueError(
                f"{name} differs between agents, but the critic's view is 'shared': pass "
                "features of the global state, or build the critic with view='own'"
            )
        return first

    def _flags(self, terminated: Any, truncated: Any, rewards: Floats) -> tuple[Flags, Flags]:
        # An agent that has left counts as terminated.
        stopped = self._flag("terminated", terminated, True, rewards)
        cut = self._flag("truncated", truncated, False, rewards)
        if terminated is None and isinstance(truncated, Mapping):
            stopped = self._flag("truncated", truncated, True, rewards) & ~cut
        if not self.is_own and stopped.shape[2] + cut.shape[2] > 2:
            # These came by agent. The team's episode ends when everyone's has.
            cut = np.asarray((stopped | cut).all(2, keepdims=True) & cut.any(2, keepdims=True))
            stopped = np.asarray(stopped.all(2, keepdims=True))
        return stopped, cut

    def _flag(self, name: str, value: Any, absent: bool, rewards: Floats) -> Flags:
        shape, kernel_shape = rewards.shape[:-1] + self.viewers, self._as_features[:-1]
        if value is None:
            value = np.zeros(shape, dtype=bool)
        elif isinstance(value, Mapping) or is_list_of_dicts(value):
            value = self.by_agent(name, value, absent)
            shape, kernel_shape = rewards.shape, self._as_rewards
        return self._shaped(name, as_flags(name, value), shape, rewards).reshape(kernel_shape)

    def _ratios(self, value: Any, rewards: Floats) -> Floats:
        """One for each sample, of the joint action, in either view."""
        ratios, lead = as_finite("ratios", value), rewards.shape[:-1]
        if ratios.shape != lead:
            raise ValueError(
                f"ratios has shape {ratios.shape}, but rewards has shape {rewards.shape}: expected "
                f"{lead}, the ratio of each joint action, which is the product of the agents' own"
            )
        if ratios.min(initial=0) < 0:
            raise ValueError(f"ratios must be at least 0, got {ratios.min():g}. Is it a logarithm?")
        return ratios.reshape(*self._as_rewards[:2], 1).repeat(self.trace_shape[1], axis=2)

    def by_agent(self, name: str, value: Any, absent: float, axis: int = -1) -> Floats:
        """An array as it is, or dicts by label stacked along the agent axis."""
        if type(value) is np.ndarray:
            return as_floats(name, value)
        if is_list_of_dicts(value):
            return _stack(name, [self.by_agent(name, step, absent, axis) for step in value], 0)
        if not isinstance(value, Mapping):
            return as_floats(name, value)
        entries = self._entries(name, value)
        blank = np.full_like(next(iter(entries.values())), absent)
        return _stack(name, [entries.get(agent, blank) for agent in self.agents], axis)

    def _entries(self, name: str, value: Mapping[Hashable, Any]) -> dict[Hashable, Floats]:
        if not value:
            raise ValueError(f"{name} is an empty dict: expected an entry for each live agent")
        if unknown := value.keys() - set(self.agents):
            raise ValueError(
                f"{name} has the key {unknown.pop()!r}, but {self.holder}'s agents are "
                f"{list(self.agents)!r:.200}"
            )
        return {agent: as_floats(f"{name}[{agent!r}]", entry) for agent, entry in value.items()}


def is_list_of_dicts(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


@unchecked
@kernel
def size_of_all(numbers: Floats) -> float:
    """The sum of squares. NumPy's would wake BLAS's threads, which then starve other processes."""
    return sum_of_squares(numbers)


@kernel
def _size_of_singles(numbers: Reals) -> float:
    total = np.float32(0)
    for k in range(len(numbers)):
        total += numbers[k] * numbers[k]
    return float(total)


def _require_finite(name: str, array: Reals) -> None:
    size = size_of_all if array.itemsize == 8 else _size_of_singles
    if not size(array.reshape(-1)) < LARGEST:  # one quick pass clears nearly all
        as_finite(name, array)


def _stack(name: str, arrays: list[Floats], axis: int) -> Floats:
    shapes = sorted({array.shape for array in arrays})
    if len(shapes) > 1:
        raise ValueError(f"{name} has entries of unlike shapes, {shapes[0]} and {shapes[1]}")
    return np.stack(arrays, max(axis, -len(shapes[0]) - 1))
