"""VMAS: its own `Environment`, and its Gymnasium wrappers for one copy and for many."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from marlpe._core.arrays import ByAgent
from marlpe.wrappers.environments.dialects.lists import ListAdapter, ListStep


def accepts(env: Any) -> bool:
    """Whether it is the simulator, or one of its wrappers whose agents are still apart."""
    simulator_type = getattr(sys.modules.get("vmas.simulator.environment"), "Environment", ())
    if isinstance(env, gymnasium.Env) and isinstance(env.unwrapped, simulator_type):
        return isinstance(env.action_space, spaces.Tuple | spaces.Dict)
    return isinstance(env, simulator_type)


def adapt(env: Any) -> "VmasAdapter":
    return VmasAdapter(env)


class VmasAdapter(ListAdapter):
    """The simulator in NumPy arrays. As a parallel environment it is its first copy.

    Attributes:
        max_cycles: the simulator's `max_steps`, which its Gymnasium wrappers hide.
    """

    def __init__(self, env: Any) -> None:
        simulator = getattr(env, "unwrapped", env)
        self._names = [agent.name for agent in simulator.agents]
        self._is_native = env is simulator
        self._is_batched = self._is_native or env.get_wrapper_attr("vectorized")
        self._generators = list(simulator.vmas_random_state)
        super().__init__(env, self._spaces(env, "observation"), self._spaces(env, "action"))
        self.max_cycles = simulator.max_steps
        scenario_file = Path(simulator.scenario.make_world.__code__.co_filename)
        if "vmas" in scenario_file.parts:  # its own scenarios are all called Scenario
            self.spec = self.spec or EnvSpec(f"vmas/{scenario_file.stem}")

    def close(self) -> None:
        """The simulator holds nothing to release."""

    def reset_copies(self, seed: int | None, options: Any = None) -> tuple[list[Any], ByAgent]:
        """Reset all B copies, and give the agents' observations and infos, in arrays of B rows."""
        arguments = {"return_info": True} if self._is_native else {"options": options}
        with self._in_use():
            result = self.env.reset(seed=seed, **arguments)
        observations, infos = _map_arrays(self._with_rows, result)
        return self._in_order(observations), self._by_name(infos)

    def step_copies(self, actions: list[Any]) -> ListStep:
        """Step all B copies. The agents' actions and all that comes of them have B rows."""
        with self._in_use():
            result = self.env.step(actions if self._is_batched else [each[0] for each in actions])
        observations, rewards, *flags, infos = _map_arrays(self._with_rows, result)
        if len(flags) == 1:  # by default, one flag stands for both ends
            flags.append(np.zeros_like(flags[0]))
        return ListStep(
            observations=self._in_order(observations),
            reward=self._in_order(rewards),
            terminated=flags[0],
            truncated=flags[1],
            info=self._by_name(infos),
        )

    def _reset(self, seed: int | None, options: Any) -> tuple[Sequence[Any], Mapping[Any, Any]]:
        return of_copy(0, self.reset_copies(seed, options))

    def _step(self, actions: list[Any]) -> ListStep:
        n_copies = self.unwrapped.num_envs
        outcome = self.step_copies([np.array([action] * n_copies) for action in actions])
        return ListStep(*of_copy(0, outcome))

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        """Give the simulator our time limit, and generators that no other simulator draws from."""
        simulator = self.unwrapped
        max_steps = simulator.max_steps
        shared = simulator.vmas_random_state  # by all simulators in this process
        as_found = list(shared)
        shared[:] = self._generators
        simulator.max_steps = None if self.max_cycles is None else _Limit(self.max_cycles)
        try:
            yield
        finally:
            simulator.max_steps = max_steps
            self._generators = list(shared)
            shared[:] = as_found

    def _spaces(self, env: Any, kind: str) -> ByAgent:
        """The agents' spaces in one copy. `kind` is "observation" or "action"."""
        if self._is_batched and not self._is_native:
            whole = env.get_wrapper_attr(f"single_{kind}_space")
        else:
            whole = getattr(env, f"{kind}_space")
        return dict(zip(self._names, map(_from_gym, self._in_order(whole)), strict=True))

    def _with_rows(self, value: Any) -> NDArray[Any]:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        if not self._is_batched:
            return array[None]
        # A wrapper, such as `TimeLimit`, may give one value for all copies.
        return array if array.ndim else np.full(self.unwrapped.num_envs, array)

    def _in_order(self, parts: Any) -> list[Any]:
        """The agents' parts, which `dict_spaces=True` gives by name."""
        return [parts[name] for name in self._names] if isinstance(parts, Mapping) else list(parts)

    def _by_name(self, parts: Any) -> ByAgent:
        return parts if isinstance(parts, dict) else dict(zip(self._names, parts, strict=True))


@dataclass(frozen=True)
class _Limit:
    """Compares the copies' steps with a limit in Python. Torch would not see that it is lifted."""

    limit: int

    def __le__(self, steps: Any) -> Any:
        return steps.new_tensor([self.limit <= count for count in steps.tolist()]).bool()


def of_copy(copy: int, value: Any) -> Any:
    """One copy's rows of all the arrays in lists and dicts."""
    return _map_arrays(itemgetter(copy), value)


def _map_arrays(change: Callable[[Any], Any], value: Any) -> Any:
    """Lists and dicts with `change` applied to all that they hold, at any depth."""
    if type(value) is np.ndarray:  # the usual case, in a fraction of the time
        return change(value)
    if isinstance(value, Mapping):
        return {key: _map_arrays(change, part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_map_arrays(change, part) for part in value]
    return change(value)


def _from_gym(space: Any) -> spaces.Space[Any]:
    """Gymnasium's space for one of gym's, which the simulator still uses."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(space, Mapping):
        return spaces.Dict({key: _from_gym(part) for key, part in space.items()})
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    return spaces.Box(space.low, space.high, dtype=space.dtype)
