"""How much experience an evaluation gathers. It always stops at the end of an episode."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from marlpe._core import checks
from marlpe._core.steps import ALL, Steps
from marlpe.wrappers.rollout.log import Log

TRAINING_SHARE = 0.8
MOST_EPISODES = 10**8
MOST_STEPS = 10**11
DEFAULT_STEPS = 20_000
MOST_DEFAULT_STEPS = 200_000


@dataclass
class Count:
    """The experience so far."""

    steps: int = 0
    episodes: int = 0

    def add(self, steps: Steps) -> None:
        self.steps += len(steps.ends)
        self.episodes += int(steps.ends.sum())


@dataclass(frozen=True)
class Budget:
    """Met by `episodes` episodes and `steps` steps together, or by `most_steps` alone."""

    episodes: int = 0
    steps: int = 0
    most_steps: int = ALL

    @classmethod
    def of(cls, episodes: int | None, steps: int | None, is_cap: bool = False) -> Self:
        """The budget that `evaluate` was given, or its default. That of a cap is the limit."""
        if episodes is not None and steps is not None:
            raise ValueError("episodes and steps are both the whole budget: give only one")
        if episodes is not None:
            return cls(episodes=checks.integer("episodes", episodes, 1, MOST_EPISODES))
        if steps is not None:
            return cls(steps=checks.integer("steps", steps, 1, MOST_STEPS))
        if is_cap:
            return cls(episodes=MOST_EPISODES)
        return cls(episodes=20, steps=DEFAULT_STEPS, most_steps=MOST_DEFAULT_STEPS)

    @classmethod
    def of_log(cls, log: Log, episodes: int | None, steps: int | None) -> Self:
        """The part of a log that was asked for; by default all of it."""
        if steps is not None:
            return cls(steps=checks.integer("steps, for this log,", steps, 1, log.n_steps))
        most = log.n_episodes
        return cls(episodes=checks.integer("episodes, for this log,", episodes or most, 1, most))

    def training(self) -> Self:
        """The part that the critic learns from. The rest is held out."""
        amounts = (self.episodes, self.steps, self.most_steps)
        return type(self)(*(math.floor(TRAINING_SHARE * amount) for amount in amounts))

    def extended(self, done: Count) -> Self | None:
        """Twice as much, or `None` if the budget is the user's own or has no room left."""
        steps = max(self.steps, done.steps)
        if self.most_steps == ALL or steps >= self.most_steps:
            return None
        return replace(self, steps=min(2 * steps, self.most_steps))

    def is_met(self, steps: Any, episodes: Any) -> Any:
        """Whether an episode that ends at these counts is the last. They may be arrays."""
        return ((steps >= self.steps) & (episodes >= self.episodes)) | (steps >= self.most_steps)

    def rows_until_met(self, done: Count, steps: Steps) -> int | None:
        """How many of these further steps meet the budget, if they do."""
        stops = np.flatnonzero(steps.ends) + 1  # the row after each episode
        met = self.is_met(done.steps + stops, done.episodes + 1 + np.arange(len(stops)))
        return int(stops[met.argmax()]) if met.any() else None

    def allowance(self, done: Count) -> tuple[int, int]:
        """Steps and episodes to take next, whichever come first, that cannot overspend."""
        if done.steps < self.steps:
            return self.steps - done.steps, ALL
        if done.episodes < self.episodes and done.steps < self.most_steps:
            return self.most_steps - done.steps, self.episodes - done.episodes
        return ALL, 1  # all that is left is to finish an episode

    def share(self, done: Count) -> float:
        """How far along a run is, from 0 to 1."""
        wanted = ((done.steps, self.steps), (done.episodes, self.episodes))
        share = min(have / need for have, need in wanted if need)
        return min(1.0, max(share, done.steps / self.most_steps))
