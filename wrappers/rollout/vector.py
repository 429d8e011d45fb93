"""Steps from a Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from marlpe._core.steps import Steps, join
from marlpe.wrappers.environments.states import to_array
from marlpe.wrappers.policies import forms as policies
from marlpe.wrappers.policies.actions import find_mask
from marlpe.wrappers.policies.actor import Actor
from marlpe.wrappers.rollout.stepping import Run, as_reward, as_steps

AGENT = "agent_0"
LONGEST_WAVE = 10_000  # steps, when nothing else cuts an episode


class Copy:
    """The spaces of one copy, as those of a team of one."""

    possible_agents = (AGENT,)

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env = env

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.env.single_observation_space

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.env.single_action_space


class Waves:
    """The `Source` that resets all B copies together, and keeps one episode of each.

    What a copy does after its episode is ignored. So no autoreset mode can slip in a false step,
    and short episodes are no more likely to be kept than long ones.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], policy: Any, run: Run) -> None:
        self._env, self._policy, self._run = env, policy, run
        self._is_batched = isinstance(policy, policies.BatchPolicy)
        if env.num_envs > 1 and not self._is_batched and policies.reset_hooks(policy):
            raise ValueError(
                "a policy with reset() remembers one episode, but a vector environment runs "
                f"{env.num_envs} at once: pass a single environment, or a BatchPolicy"
            )
        if not env.single_observation_space.is_np_flattenable:
            raise ValueError(f"the observations {env.single_observation_space} have no fixed size")
        self._actors = [Actor(policy, Copy(env), run.masks_bind) for _ in range(env.num_envs)]
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._wave: tuple[int, list[Steps]] = (-1, [])
        self.seek(0)

    def seek(self, episode: int) -> None:
        self._episode, self._time = episode, 0

    def take(self, count: int, episodes: int) -> Steps:
        parts, last = [], self._episode + episodes
        while count and self._episode < last:
            wave, copy = divmod(self._episode, self._env.num_envs)
            if wave != self._wave[0]:
                self._wave = wave, self._play(wave)
            parts.append(part := self._wave[1][copy].rows(slice(self._time, self._time + count)))
            count, self._time = count - len(part.ends), self._time + len(part.ends)
            if part.ends[-1]:
                self.seek(self._episode + 1)
        steps = join(parts)
        return steps.for_each(1) if self._run.view == "own" else steps

    def _play(self, wave: int) -> list[Steps]:
        env, space, n = self._env, self._env.single_observation_space, self._env.num_envs
        env_seed, policy_seed = self._run.begin(wave)
        batch, infos = env.reset(seed=env_seed)
        for copy, actor in enumerate(self._actors[:1] if self._is_batched else self._actors):
            actor.reset(wave * n + copy, (policy_seed + copy) % 2**31)
        rows: list[list[tuple[Any, ...]]] = [[] for _ in range(n)]
        live, actions = list(range(n)), [None] * n
        states = [to_array(space, each) for each in iterate(env.observation_space, batch)]
        for time in range(limit := self._run.limit or LONGEST_WAVE):
            self._choose(batch, infos, live, time, actions)
            empty: Any = create_empty_array(env.single_action_space, n)
            joint = concatenate(env.single_action_space, actions, empty)
            batch, rewards, stopped, cut, infos = env.step(joint)
            done = np.logical_or(stopped, cut)
            observations = list(iterate(env.observation_space, batch))
            for copy in live:
                was_reset = done[copy] and self._mode == AutoresetMode.SAME_STEP
                seen = _info(infos, copy)["final_obs"] if was_reset else observations[copy]
                state, states[copy] = states[copy], to_array(space, seen)
                flags = bool(stopped[copy]), bool(cut[copy] and not stopped[copy]), True
                ends = bool(done[copy]) or time + 1 == limit
                rows[copy].append(
                    (state, [as_reward(rewards[copy])], states[copy], *flags, time, ends)
                )
            if not (live := [copy for copy in live if not done[copy]]):
                break
            if self._mode == AutoresetMode.DISABLED and done.any():
                batch, _ = env.reset(options={"reset_mask": done})
        return [as_steps(episode) for episode in rows]

    def _choose(
        self, batch: Any, infos: Any, live: list[int], time: int, actions: list[Any]
    ) -> None:
        """Set the actions of the live copies. The others repeat their last."""
        observations = list(iterate(self._env.observation_space, batch))
        if self._is_batched:
            ask, who = self._actors[0].ask, f"agent {AGENT!r}"
            result = ask(who, time, self._policy.function, _with_agent_axis(batch))
            chosen = ask(who, time, policies.batch_actions, result, (len(actions), 1))
        for copy in live:
            actor, seen, info = self._actors[copy], observations[copy], _info(infos, copy)
            if self._is_batched:
                actions[copy] = actor.check(AGENT, chosen[copy, 0], find_mask(seen, info), time)
            else:
                actions[copy] = actor.act({AGENT: seen}, {AGENT: info}, time)[AGENT]


def _info(infos: Any, copy: int) -> dict[str, Any]:
    """The entries that we need of one copy's info."""
    if isinstance(infos, list):
        return infos[copy]
    return {key: infos[key][copy] for key in ("action_mask", "final_obs") if key in infos}


def _with_agent_axis(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _with_agent_axis(part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        batch = np.stack(batch, axis=1)
    return batch[:, None]
