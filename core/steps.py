"""Raw experience, and the sources that supply it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Floats, Integers

ALL = 2**62  # as a number of steps or episodes: no limit
OWN_VIEW = ("states", "next_states", "terminated", "truncated", "present")  # by agent there


class Steps(NamedTuple):
    """T consecutive steps. The axis `[N]` is there only in the own view.

    A `Task` or a log settles the flags: a time limit that counts is then both `terminated` and
    `truncated`. An agent that is not present is `terminated`, unless it joins with the next state.
    """

    states: NDArray[Any]  # (T, [N], *state)
    rewards: Floats  # (T, N)
    next_states: NDArray[Any]  # (T, [N], *state)
    terminated: Flags  # (T, [N]): the task itself ended
    truncated: Flags  # (T, [N]): a time limit ended it
    present: Flags  # (T, [N])
    times: Integers  # (T,): the steps already taken in the episode. (T, N) in a federation's stream
    ends: Flags  # (T,): the last step of an episode, for whatever reason
    infos: NDArray[Any] | None = None  # (T,): what each step `Told`, or `None`; `None` if none did
    deviations: NDArray[Any] | None = None  # (T, m): those of the actions; see `Actor.deviations`

    @classmethod
    def of_agents(cls, parts: Sequence["Steps"]) -> "Steps":
        """The own view of N agents, from that of each alone. Their episodes must end together."""
        by_agent = {name: np.hstack([getattr(part, name) for part in parts]) for name in OWN_VIEW}
        return parts[0]._replace(**by_agent, rewards=np.hstack([part.rewards for part in parts]))

    def rows(self, rows: slice | Flags | Integers) -> "Steps":
        """Those of the steps that a slice, a mask or indices select."""
        return Steps._make(None if field is None else field[rows] for field in self)

    def own_times(self) -> Integers:
        """`times` in the shape of the flags, (T, [N])."""
        if self.times.ndim == self.present.ndim:
            return self.times
        return np.broadcast_to(self.times[:, None], self.present.shape)

    def timed_out(self) -> Flags:
        """(T,): where a time limit that counts ended an episode. For settled flags."""
        return self.ends & (self.truncated & self.terminated).reshape(len(self.ends), -1).any(1)

    def cut_short(self) -> Flags:
        """(T,): where an episode stopped although its future counts. For settled flags."""
        return self.ends & (self.truncated & ~self.terminated).reshape(len(self.ends), -1).any(1)

    def for_each(self, n_agents: int) -> "Steps":
        """These shared steps in the own view of agents that all observe the state."""
        return self._replace(
            **{name: getattr(self, name)[:, None].repeat(n_agents, 1) for name in OWN_VIEW}
        )


def join(parts: Sequence[Steps]) -> Steps:
    """One stretch of steps from several."""
    if len(parts) == 1:
        return parts[0]
    *fields, infos, deviations = zip(*parts, strict=True)
    steps = Steps(*map(np.concatenate, fields))
    if deviations[0] is not None:
        steps = steps._replace(deviations=np.concatenate(deviations))
    if all(each is None for each in infos):
        return steps
    filled = [np.full(len(part.ends), None) if part.infos is None else part.infos for part in parts]
    return steps._replace(infos=np.concatenate(filled))


class Source(ABC):
    """The episodes 0, 1, 2, ... of one policy. Each depends only on the seed and its number.

    This class keeps the place among them, and a subclass supplies the steps at that place.
    """

    _episode = 0
    _time = 0  # the steps of that episode that have been taken

    def seek(self, episode: int) -> None:
        """Go to the start of an episode."""
        self._episode = episode
        self._time = 0

    def take(self, count: int, episodes: int = ALL) -> Steps:
        """The next `count` steps, or fewer if `episodes` episodes end before that."""
        parts = []
        stop = self._episode + episodes
        while count and self._episode < stop:
            episode = self._episode
            try:
                part = self.steps_from(episode, self._time, count, stop - episode)
            except BaseException:
                self.seek(self._episode + 1)  # this episode has a gap now
                raise
            parts.append(part)
            if not len(part.ends):
                break
            count -= len(part.ends)
            self._episode = episode + int(np.count_nonzero(part.ends))
            self._time = 0 if part.ends[-1] else int(part.times.flat[-1]) + 1
        return join(parts)

    @abstractmethod
    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        """Up to `count` steps in up to `episodes` episodes, from step `time` of `episode` on.

        Unless `time` is 0, that is where the last call stopped. `take` asks again for whatever is
        missing, until it gets no steps at all. After an error it gives up `episode`; a source that
        has got further by then says so with `seek`.
        """


class Recording(Source):
    """Gives out these steps, which must be whole episodes."""

    def __init__(self, steps: Steps) -> None:
        self.n_steps = len(steps.ends)
        self.n_episodes = int(steps.ends.sum())
        self._steps = steps
        self._starts = [0, *(np.flatnonzero(steps.ends) + 1).tolist()]  # and then the end of all

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        start = self._starts[episode] + time
        stop = self._starts[min(episode + episodes, self.n_episodes)]
        return self._steps.rows(slice(start, min(start + count, stop)))


def side_by_side(length: int, count: int, episodes: int) -> int:
    """How many episodes of this length to start together, so that none runs ahead of `take`.

    Those are the whole ones among `count` steps and `episodes` episodes, or else a single one.
    """
    return max(1, min(count // length, episodes))


class RolloutSettings(NamedTuple):
    """What an environment needs to know to run a policy in compiled code."""

    view: str
    limit: int  # where episodes are cut, in place of the environment's own limit; may be `ALL`
    iid: bool  # every step starts afresh, from the policy's stationary distribution
    env_seeds: Callable[[range], Sequence[int]]  # what `reset` would be given for these episodes
    policy_seed: int
    # In an evaluation, episode k has the seed `first_seed + k`. It must follow from that and
    # `policy_seed` alone, just as if the environment were reset with it and stepped.
    first_seed: int | None


class CompiledRollout(Source):
    """Runs a policy with a table wholly in compiled code."""

    @abstractmethod
    def actions(self, episode: int, time: int, observations: Sequence[Any]) -> NDArray[Any]:
        """Those that it takes in that step, (N, *action), where the agents observe this."""
