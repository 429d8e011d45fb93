"""Raw experience, and the protocols of what supplies it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Floats, Integers


class Steps(NamedTuple):
    """T consecutive steps. In the own view, the marked fields have an agent axis.

    Once the flags are settled, a time limit that counts is both `terminated` and `truncated`.
    An agent that is not present is `terminated`, unless it joins with the next state.
    """

    states: NDArray[Any]  # (T, [N], *state)
    rewards: Floats  # (T, N)
    next_states: NDArray[Any]  # (T, [N], *state)
    terminated: Flags  # (T, [N]): the task itself ended
    truncated: Flags  # (T, [N]): a time limit ended it
    present: Flags  # (T, [N])
    times: Integers  # (T,): the steps already taken in the episode
    ends: Flags  # (T,): the last step of an episode, for whatever reason

    def rows(self, rows: slice | Flags | Integers) -> "Steps":
        return Steps._make(field[rows] for field in self)

    def timed_out(self) -> Flags:
        """(T,): where a time limit that counts ended an episode. For settled flags."""
        return self.ends & (self.truncated & self.terminated).reshape(len(self.ends), -1).any(1)

    def cut_short(self) -> Flags:
        """(T,): where an episode stopped although its future counts. For settled flags."""
        return self.ends & (self.truncated & ~self.terminated).reshape(len(self.ends), -1).any(1)

    def for_each(self, n_agents: int) -> "Steps":
        """These shared steps in the own view of agents that all observe the state."""
        names = ("states", "next_states", "terminated", "truncated", "present")
        return self._replace(
            **{name: getattr(self, name)[:, None].repeat(n_agents, 1) for name in names}
        )


def join(parts: Sequence[Steps]) -> Steps:
    """One stretch of steps from several."""
    return parts[0] if len(parts) == 1 else Steps(*map(np.concatenate, zip(*parts, strict=True)))


class Source(Protocol):
    """The episodes 0, 1, 2, ... of one policy. Each depends only on the seed and its number."""

    def seek(self, episode: int) -> None:
        """Go to the start of an episode."""

    def take(self, count: int, episodes: int) -> Steps:
        """The next `count` steps, or fewer if `episodes` episodes end before that."""


class BatchActor(Protocol):
    """A policy that acts in the episodes `episode`, `episode + 1`, ... at once."""

    def __call__(self, observations: NDArray[Any], episode: int, time: int) -> NDArray[Any]:
        """Checked actions, (B, N, *action), for observations, (B, N, *observation)."""


class Plan(NamedTuple):
    """What is asked of a compiled source."""

    view: str
    limit: int | None  # where episodes are cut, in place of the environment's own limit
    iid: bool  # every step starts afresh, from the policy's stationary distribution
    env_seeds: Callable[[range], list[int]]  # what `reset` would be given for these episodes
    policy_seed: int
    actor: BatchActor | None  # the policy, if it takes batches


@runtime_checkable
class RollsOut(Protocol):
    """An environment that can run some policies in compiled code."""

    def compiled_source(self, policy: Any, plan: Plan) -> Source | None:
        """A source of steps, or `None` if this policy must be stepped."""
