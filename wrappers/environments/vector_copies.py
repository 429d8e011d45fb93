"""The copies in a Gymnasium vector environment, each as a team of one."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from marlpe._core.arrays import ByAgent, Flags
from marlpe._core.policy import Copies, Observed, StepResult
from marlpe.wrappers.environments.mask_methods import VectorMasks, holds_mask, with_mask
from marlpe.wrappers.environments.states import as_reward, checksum, to_array

_AGENT = "agent_0"
_MOST_ATTEMPTS = 100


class VectorCopies(Copies):
    """Resets all copies together, and follows one episode in each.

    What a copy does after its episode is ignored. So no autoreset mode can slip in a false step,
    and short episodes are no more likely to be kept than long ones.

    Attributes:
        lingers_at_ends: a copy whose episode has ended stays in its last state until the next step.
    """

    n_copies: int
    agents = (_AGENT,)

    def __init__(self, env: VectorEnv[Any, Any, Any], view: str, for_critic: bool = True) -> None:
        self._space = env.single_observation_space
        if not self._space.is_np_flattenable:
            raise ValueError(f"the observations {self._space} have no fixed size")
        self.env = env
        self.n_copies = env.num_envs
        self.action_spaces = {_AGENT: env.single_action_space}
        if for_critic and isinstance(self._space, spaces.Discrete):
            self.state_space = self._space
        self._for_critic = for_critic
        self._view = view
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.lingers_at_ends = self._mode == AutoresetMode.NEXT_STEP
        self._masks: VectorMasks | None = None
        self._has_masks = False
        self._actions: list[Any] = [None] * self.n_copies  # the last that each copy was given

    def observation_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self._space

    def reset(self, seeds: Sequence[int]) -> Any:
        is_unshared = getattr(self.env.unwrapped, "shared_memory", True) is False
        if is_unshared and self._mode == AutoresetMode.NEXT_STEP:
            self._clear_autoresets(seeds[0])
        self._batch, self._infos = self.env.reset(seed=seeds[0])
        self._own_infos: dict[int, Any] = {}  # each copy's part of those, once it was asked for
        self._live = list(range(self.n_copies))
        self._acting = self._live
        self._latest = {copy: self._info(copy) for copy in self._live}
        observations = self._observations()
        if self._masks is None:
            are_held = holds_mask(observations[0], self._info(0))
            self._masks = VectorMasks(self.env, are_held)
            self._has_masks = are_held or self._masks.are_offered
        return [self._state(observation) for observation in observations]

    def observe(self) -> Observed:
        observations = self._observations()
        assert self._masks is not None
        masks = self._masks()
        by_copy: dict[int, tuple[ByAgent, ByAgent]] = {}
        for copy in self._acting:
            info = self._info(copy) if masks is None else with_mask(self._info(copy), masks[copy])
            by_copy[copy] = ({_AGENT: observations[copy]}, {_AGENT: info})
        return Observed(by_copy, partial(_with_agent_axis, self._batch), (self.n_copies,))

    def step(self, actions: dict[int, ByAgent]) -> StepResult:
        for copy in self._acting:  # the others repeat their last action
            self._actions[copy] = actions[copy][_AGENT]
        self._batch, paid, terminations, truncations, self._infos = self._step_all()
        self._own_infos = {}
        terminated = np.array(terminations, dtype=bool)
        truncated = np.logical_and(truncations, ~terminated)
        is_done = terminated | truncated

        observations = self._observations()
        next_states: list[Any] = [None] * self.n_copies
        rewards: list[Any] = [None] * self.n_copies
        ended = [True] * self.n_copies
        self._latest = {}
        for copy in self._live:
            info = self._info(copy)
            was_reset = is_done[copy] and self._mode == AutoresetMode.SAME_STEP
            reached = info["final_obs"] if was_reset else observations[copy]
            self._latest[copy] = info.get("final_info", info) if was_reset else info
            next_states[copy] = self._state(reached)
            rewards[copy] = [as_reward(paid[copy])]
            ended[copy] = bool(is_done[copy])
        self._live = [copy for copy in self._live if not ended[copy]]
        if self._live:
            self._keep_copies_going(is_done)

        flags = np.array([terminated, truncated, np.ones_like(terminated)])
        if self._view == "own":
            flags = flags[..., None]
        return StepResult._make((next_states, rewards, *flags, ended))

    def latest_infos(self) -> dict[int, ByAgent]:
        """Those of the last reset or step, for each copy whose episode it belonged to."""
        return {copy: {_AGENT: info} for copy, info in self._latest.items()}

    def _step_all(self) -> tuple[Any, ...]:
        space = self.action_spaces[_AGENT]
        empty: Any = create_empty_array(space, self.n_copies)
        return self.env.step(concatenate(space, self._actions, empty))

    def _keep_copies_going(self, is_done: Flags) -> None:
        """Copies whose episodes have ended must step on, until the last one ends."""
        if self._mode == AutoresetMode.DISABLED and is_done.any():
            self._batch, infos = self.env.reset(options={"reset_mask": is_done})
            for copy in np.flatnonzero(is_done).tolist():
                self._own_infos[copy] = _own_info(infos, copy)
        if not self._has_masks:
            self._acting = self._live
        elif self._mode == AutoresetMode.NEXT_STEP:  # one that has just ended ignores its action
            self._acting = np.flatnonzero(~is_done).tolist()
        else:  # a repeated action may be illegal, so the policy plays on
            self._acting = list(range(self.n_copies))

    def _clear_autoresets(self, seed: int) -> None:
        """An `AsyncVectorEnv` without shared memory still resets a copy in the step after `reset`.

        It does so if the copy's last step ended an episode, so we take a step that ends none.
        """
        for attempt in range(_MOST_ATTEMPTS):
            self.env.reset(seed=seed + attempt)
            space = self.action_spaces[_AGENT]
            self._actions = [space.sample() if last is None else last for last in self._actions]
            _, _, terminations, truncations, _ = self._step_all()
            if not np.any(terminations | truncations):
                return
        raise ValueError(
            "with shared_memory=False, an AsyncVectorEnv adds a false step after episodes of one "
            "step: give it shared memory, or autoreset_mode='SameStep'"
        )

    def _observations(self) -> list[Any]:
        return list(iterate(self.env.observation_space, self._batch))

    def _state(self, observation: Any) -> Any:
        state = (
            to_array(self._space, observation)
            if self._for_critic
            else np.array(checksum(observation))
        )
        return state[None] if self._view == "own" else state

    def _info(self, copy: int) -> dict[str, Any]:
        if copy not in self._own_infos:
            self._own_infos[copy] = _own_info(self._infos, copy)
        return self._own_infos[copy]


def _own_info(infos: Any, copy: int) -> dict[str, Any]:
    """One copy's part of a list of infos, or of arrays by key, where `_key` tells who has one."""
    if isinstance(infos, list):
        return infos[copy]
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
