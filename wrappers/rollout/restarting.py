"""The loop of a federation's stream, in which no agent waits for the others' episodes to end."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlpe._core.policy import Actor, Policy
from marlpe._core.steps import Source, Steps
from marlpe.wrappers.environments.parallel_copy import ParallelCopy
from marlpe.wrappers.environments.time_limits import TimeLimits
from marlpe.wrappers.policies.forms import carries_memory
from marlpe.wrappers.rollout.runner import Claim


def require_restartable(env: Any, policy: Policy, info: Sequence[str]) -> None:
    """Refuse a stream that needs the episodes of all agents to begin together."""
    if env.unwrapped is not env:
        raise ValueError(
            f"the wrapper {type(env).__name__} would not see one agent start again: wrap each "
            "agent's environment, and not the Federation"
        )
    if carries_memory(policy):
        raise ValueError(
            "the policy has a memory or a reset, and a stream cannot clear those for one agent of "
            "a Federation alone: put the memory in the observations, as FrameStackObservation "
            "does, or use evaluate or FeatureWrapper, in which all agents start together"
        )
    if info:
        raise ValueError(
            "info has one value for each step, but each agent of a Federation has its own: leave "
            "it out, or use evaluate or FeatureWrapper"
        )


@dataclass(eq=False)
class RestartingRunner(Source):
    """Gives one endless episode of the whole, within which each agent has episodes of its own.

    So `ends` is never true, and `times` is (T, N).

    Attributes:
        copy: the federation, in the own view.
        horizon: where an agent's episode is cut, if anywhere.
        seed_batch, lifts: as in `Runner`.
    """

    copy: ParallelCopy
    actor: Actor
    seed_batch: Callable[[range], tuple[Sequence[int], int]]
    horizon: int | None
    lifts: TimeLimits | None

    def __post_init__(self) -> None:
        self._claim = Claim(self.copy.env)

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        with self.actor.acting(), self.lifts.lifted() if self.lifts else nullcontext():
            if time == 0:
                self._reset(range(episode, episode + 1))
            self._claim.require_undisturbed()
            rows = [self._step() for _ in range(count)]
        states, rewards, next_states, terminated, truncated, times = map(
            np.array, zip(*rows, strict=True)
        )
        present = np.ones_like(terminated)
        ends = np.zeros(count, dtype=bool)
        return Steps(states, rewards, next_states, terminated, truncated, present, times, ends)

    def _reset(self, episodes: range) -> None:
        self._claim.begin_episode()
        env_seeds, policy_seed = self.seed_batch(episodes)
        (self._states,) = self.copy.reset(env_seeds)
        self.actor.reset(episodes, policy_seed)
        self._n_steps = 0
        self._times = np.zeros(len(self.copy.agents), int)

    def _step(self) -> tuple[Any, ...]:
        """Step all agents, and then restart those whose episodes have ended."""
        states, times = self._states, self._times
        actions = self.actor.act(self.copy.observe(), self._n_steps)
        next_states, rewards, terminated, truncated, _, _ = self.copy.advance(actions[0])
        truncated = np.logical_or(truncated, times + 1 == self.horizon)
        has_ended = truncated | terminated

        self._states = self.copy.restart(has_ended) if has_ended.any() else next_states
        self._times = np.where(has_ended, 0, times + 1)
        self._n_steps += 1
        return states, rewards, next_states, terminated, truncated, times
