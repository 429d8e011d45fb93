"""Whatever users pass to a critic, checked and turned into arrays of one form."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from marlpe._core.arrays import Flags, Floats, Reals, as_finite, as_flags, as_floats, as_reals
from marlpe._core.labels import columns
from marlpe._core.transitions import Transitions
from marlpe.critics.inputs.dicts import DictReader, is_list_of_dicts
from marlpe.critics.inputs.single_step import WORTH_COPYING, SingleStep
from marlpe.critics.kernels.finite import require_finite
from marlpe.critics.rules.samples import NO_FLAGS, NO_RATIOS, Samples

Convert = Callable[[str, Any], Reals]


class Adapter:
    """Checks and converts the arguments of one critic.

    Args:
        holder: what has these agents, in the words of an error message.

    Attributes:
        state_shape: that of one state's features: (d,), or (N, d) in the own view.
        trace_shape: (B, V, d), as in `Samples`.
        is_beside_torch: whether the program is known to run torch, as when features are tensors.
    """

    def __init__(
        self,
        agents: tuple[Hashable, ...],
        n_features: int,
        view: str,
        n_copies: int | None,
        holder: str,
    ) -> None:
        n_agents = len(agents)
        copies = () if n_copies is None else (n_copies,)
        self.agents = agents
        self.dicts = DictReader(agents, holder)
        self.is_beside_torch = False
        self._holder = holder
        self._is_own_view = view == "own"
        self._n_copies = n_copies
        self._viewers = (n_agents,) if self._is_own_view else ()
        self._reward_shape = (*copies, n_agents)  # of one time step
        self.state_shape = (*self._viewers, n_features)
        self.trace_shape = (n_copies or 1, n_agents if self._is_own_view else 1, n_features)
        self._as_rewards = (-1, n_copies or 1, n_agents)
        self._as_features = (-1, *self.trace_shape)
        self._single_step = SingleStep(copies, self._viewers, n_agents, n_features)
        self._spare_step = SingleStep(copies, self._viewers, n_agents, n_features)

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
        `convert` is for the features. The kernels that learn take only float64.
        """
        if not type(features) is type(rewards) is type(next_features) is np.ndarray:
            if isinstance(features, Transitions):
                if any(x is not None for x in (rewards, next_features, terminated, truncated)):
                    raise ValueError("pass either one Transitions or the arrays, not both")
                return self._from_transitions(features, ratios, convert)
            if rewards is None or next_features is None:
                raise ValueError(
                    "a critic needs features, rewards and next_features, or a Transitions"
                )
            rewards = self.dicts.stacked("rewards", rewards, 0.0)
            if not type(features) is type(next_features) is np.ndarray:
                features = self._features("features", features, convert)
                next_features = self._features("next_features", next_features, convert)
            if rewards.ndim == 1 and self.dicts.are_all_false(terminated, truncated):
                terminated = truncated = None
        step = self._single_step.fill(
            features, rewards, next_features, terminated, truncated, ratios
        )
        if step is not None:
            return step

        rewards = as_floats("rewards", rewards)
        shape = self._leading_axes(rewards.shape, features) + self.state_shape
        features = self._shaped("features", convert("features", features), shape, rewards)
        next_features = convert("next_features", next_features)
        next_features = self._shaped("next_features", next_features, shape, rewards)
        if terminated is None and truncated is None:
            terminated = truncated = NO_FLAGS
        else:
            terminated, truncated = self._flags(terminated, truncated, rewards)
        return Samples(
            features.reshape(self._as_features),
            rewards.reshape(self._as_rewards),
            next_features.reshape(self._as_features),
            terminated,
            truncated,
            NO_RATIOS if ratios is None else self._ratios(ratios, rewards),
        )

    def keep(self, samples: Samples) -> Samples | None:
        """The samples in arrays that last until more are kept, or `None` if they are too many."""
        if self._single_step.holds(samples):
            self._single_step, self._spare_step = self._spare_step, self._single_step
            return samples
        if max(samples.features.size, samples.rewards.size) > WORTH_COPYING:
            return None
        return Samples._make(map(np.ndarray.copy, samples))

    def require_finite(self, samples: Samples) -> None:
        """Refuse a NaN or an infinity, naming its place as (time step, ...)."""
        shape = (-1, *self._reward_shape[:-1], *self.state_shape)
        shapes = {"rewards": (-1, *self._reward_shape), "features": shape, "next_features": shape}
        for name, its_shape in shapes.items():
            require_finite(name, getattr(samples, name).reshape(its_shape))

    def states(self, features: Any) -> Reals:
        """The argument of `value`: (..., d), or (..., N, d) in the own view."""
        array = self._features("features", features, as_reals)
        require_finite("features", array)
        if array.shape[-len(self.state_shape) :] != self.state_shape:
            wanted = ", ".join(map(str, self.state_shape))
            raise ValueError(
                f"features has shape {array.shape}, but {self._describe()}: "
                f"expected (..., {wanted})"
            )
        return array

    def _from_transitions(self, batch: Transitions, ratios: Any, convert: Convert) -> Samples:
        if ratios is not None and batch.ratios is not None:
            raise ValueError("the Transitions has ratios of its own: leave out ratios")
        arrays = batch.features, batch.rewards, batch.next_features, batch.terminated
        ratios = batch.ratios if ratios is None else ratios
        samples = self.samples(*arrays, batch.truncated, ratios, convert)
        if batch.agents is None or tuple(batch.agents) == self.agents:
            return samples
        order = columns(self.agents, tuple(batch.agents))
        return Samples._make(
            array.take(order, axis=2) if array.shape[2] == len(order) else array
            for array in samples
        )

    def _leading_axes(self, shape: tuple[int, ...], features: Any) -> tuple[int, ...]:
        """Those of rewards of this shape, which the other arguments must have too."""
        one = self._reward_shape
        if shape == one or shape[1:] == one:
            return shape[:-1]
        remedy = ""
        if features.shape == shape + self.state_shape and one[:-1] in (shape, shape[1:]):
            wanted = str((*shape, one[-1]))
            remedy = ". If that is the team's reward, repeat it for each agent along a last axis"
        elif len(shape) - len(one) in (0, 1) and shape[-1] != one[-1]:
            wanted = str(shape[: -len(one)] + one)
        else:
            wanted = f"{one} or (T, {', '.join(map(str, one))})"
        cause = f"{self._holder} has {one[-1]} agents"
        if self._n_copies is not None or len(shape) > 2:
            cause += f" and n_copies is {self._n_copies}"
        raise ValueError(f"rewards has shape {shape}, but {cause}: expected {wanted}{remedy}")

    def _shaped(self, name: str, array: Any, shape: tuple[int, ...], rewards: Floats) -> Any:
        if array.shape != shape:
            raise ValueError(
                f"{name} has shape {array.shape}, but rewards has shape {rewards.shape} and "
                f"{self._describe()}: expected {shape}"
            )
        return array

    def _describe(self) -> str:
        view = "own" if self._is_own_view else "shared"
        return f"the critic has {self.state_shape[-1]} features in the {view} view"

    def _features(self, name: str, value: Any, convert: Convert) -> Reals:
        if type(value) is np.ndarray:
            return convert(name, value)
        if hasattr(value, "detach"):
            self.is_beside_torch = True
            return convert(name, value)
        if self._is_own_view:
            return self.dicts.stacked(name, value, 0.0, axis=-2)
        return self.dicts.common(name, value)

    def _flags(self, terminated: Any, truncated: Any, rewards: Floats) -> tuple[Flags, Flags]:
        """Both flags, as `Samples` has them. An agent that has left counts as terminated."""
        stopped = self._flag("terminated", terminated, True, rewards)
        cut = self._flag("truncated", truncated, False, rewards)
        if terminated is None and isinstance(truncated, Mapping):
            stopped = self._flag("truncated", truncated, True, rewards) & ~cut
        came_by_agent = stopped.shape[2] > 1 or cut.shape[2] > 1
        if came_by_agent and not self._is_own_view:  # the team's episode ends when everyone's has
            cut = np.asarray((stopped | cut).all(2, keepdims=True) & cut.any(2, keepdims=True))
            stopped = np.asarray(stopped.all(2, keepdims=True))
        return stopped, cut

    def _flag(self, name: str, value: Any, absent: bool, rewards: Floats) -> Flags:
        shape = rewards.shape[:-1] + self._viewers
        kernel_shape = self._as_features[:-1]
        if value is None:
            value = np.zeros(shape, dtype=bool)
        elif isinstance(value, Mapping) or is_list_of_dicts(value):
            value = self.dicts.stacked(name, value, absent)
            shape, kernel_shape = rewards.shape, self._as_rewards
        return self._shaped(name, as_flags(name, value), shape, rewards).reshape(kernel_shape)

    def _ratios(self, value: Any, rewards: Floats) -> Floats:
        """One for each sample, of the joint action, in either view."""
        ratios = as_finite("ratios", value)
        lead = rewards.shape[:-1]
        if ratios.shape != lead:
            raise ValueError(
                f"ratios has shape {ratios.shape}, but rewards has shape {rewards.shape}: expected "
                f"{lead}, the ratio of each joint action, which is the product of the agents' own"
            )
        if ratios.min(initial=0) < 0:
            raise ValueError(f"ratios must be at least 0, got {ratios.min():g}. Is it a logarithm?")
        return ratios.reshape(*self._as_rewards[:2], 1).repeat(self.trace_shape[1], axis=2)
