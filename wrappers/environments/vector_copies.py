"""The copies in a Gymnasium vector environment, each as a team of one."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from marlpe._core.arrays import ByAgent
from marlpe._core.policy import Copies, Observed, StepResult
from marlpe.wrappers.environments.mask_methods import VectorMasks, holds_mask, with_mask
from marlpe.wrappers.environments.states import as_reward, to_array

_AGENT = "agent_0"


class VectorCopies(Copies):
    """Resets all copies together, and follows one episode in each.

    What a copy does after its episode is ignored. So no autoreset mode can slip in a false step,
    and short episodes are no more likely to be kept than long ones.
    """

    n_copies: int
    agents = (_AGENT,)

    def __init__(self, env: VectorEnv[Any, Any, Any], view: str) -> None:
        self._space = env.single_observation_space
        if not self._space.is_np_flattenable:
            raise ValueError(f"the observations {self._space} have no fixed size")
        self.env = env
        self.n_copies = env.num_envs
        self.action_spaces = {_AGENT: env.single_action_space}
        self.state_space = self._space if isinstance(self._space, spaces.Discrete) else None
        self._view = view
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._masks: VectorMasks | None = None

    def observation_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self._space

    def reset(self, seeds: Sequence[int]) -> Any:
        self._batch, self._infos = self.env.reset(seed=seeds[0])
        self._live = list(range(self.n_copies))
        self._actions: list[Any] = [None] * self.n_copies
        observations = self._observations()
        if self._masks is None:
            self._masks = VectorMasks(self.env, holds_mask(observations[0], self._info(0)))
        return [self._state(observation) for observation in observations]

    def observe(self) -> Observed:
        observations = self._observations()
        assert self._masks is not None
        masks = self._masks()
        by_copy: dict[int, tuple[ByAgent, ByAgent]] = {}
        for copy in self._live:
            info = self._info(copy) if masks is None else with_mask(self._info(copy), masks[copy])
            by_copy[copy] = ({_AGENT: observations[copy]}, {_AGENT: info})
        return Observed(by_copy, partial(_with_agent_axis, self._batch), (self.n_copies,))

    def step(self, actions: dict[int, ByAgent]) -> StepResult:
        for copy in self._live:  # the others repeat their last action
            self._actions[copy] = actions[copy][_AGENT]
        space = self.action_spaces[_AGENT]
        empty: Any = create_empty_array(space, self.n_copies)
        result = self.env.step(concatenate(space, self._actions, empty))
        self._batch, paid, terminations, truncations, self._infos = result
        terminated = np.array(terminations, dtype=bool)
        truncated = np.logical_and(truncations, ~terminated)
        is_done = terminated | truncated

        observations = self._observations()
        next_states: list[Any] = [None] * self.n_copies
        rewards: list[Any] = [None] * self.n_copies
        ended = [True] * self.n_copies
        for copy in self._live:
            was_reset = is_done[copy] and self._mode == AutoresetMode.SAME_STEP
            reached = self._info(copy)["final_obs"] if was_reset else observations[copy]
            next_states[copy] = self._state(reached)
            rewards[copy] = [as_reward(paid[copy])]
            ended[copy] = bool(is_done[copy])
        self._live = [copy for copy in self._live if not ended[copy]]
        if self._mode == AutoresetMode.DISABLED and self._live and is_done.any():
            self._batch, _ = self.env.reset(options={"reset_mask": is_done})

        flags = np.array([terminated, truncated, np.ones_like(terminated)])
        if self._view == "own":
            flags = flags[..., None]
        return StepResult._make((next_states, rewards, *flags, ended))

    def _observations(self) -> list[Any]:
        return list(iterate(self.env.observation_space, self._batch))

    def _state(self, observation: Any) -> Any:
        state = to_array(self._space, observation)
        return state[None] if self._view == "own" else state

    def _info(self, copy: int) -> dict[str, Any]:
        return self._infos[copy] if isinstance(self._infos, list) else _own_info(self._infos, copy)


def _own_info(infos: dict[str, Any], copy: int) -> dict[str, Any]:
    """One copy's part of infos that have an array for each key, and at `_key` who has that key."""
    info = {}
    for key, entries in infos.items():
        has_key = infos.get(f"_{key}")
        is_flags = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_flags or (has_key is not None and not has_key[copy]):
            continue
        if isinstance(entries, dict):
            info[key] = _own_info(entries, copy)
        elif has_key is not None or _has_row(entries, copy):
            info[key] = entries[copy]
    return info


def _has_row(entries: Any, copy: int) -> bool:
    """Vector environments that have no separate copies may also tell of things that all share."""
    is_batch = isinstance(entries, list | tuple) or getattr(entries, "ndim", 0) > 0
    return is_batch and copy < len(entries)


def _with_agent_axis(batch: Any) -> Any:
    """Observations, (B, *observation) or a dict of such, as those of one agent: (B, 1, ...)."""
    if isinstance(batch, dict):
        return {key: _with_agent_axis(part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        batch = np.stack(batch, axis=1)
    return batch[:, None]
