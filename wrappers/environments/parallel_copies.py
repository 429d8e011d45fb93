"""Several PettingZoo parallel environments, stepped side by side."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Space

from marlpe._core.arrays import ByAgent
from marlpe._core.policy import Copies, Observed, StepResult, stacked
from marlpe.wrappers.environments.parallel_copy import ParallelCopy
from marlpe.wrappers.environments.time_limits import TimeLimits

# Episodes that are played together are held until all have ended. These bound what that takes.
_HELD_BYTES = 2**27
_STEP_BYTES = 500  # in Python's objects, beside the state
_IDLE = (None, None, None, None, None, True)  # the row of a `StepResult` whose copy does not play


class Member(NamedTuple):
    """One of the environments.

    Attributes:
        begin: gets the seed of each of its episodes, for generators that its `reset` does not seed.
    """

    copy: ParallelCopy
    limits: TimeLimits
    begin: Callable[[int], None]


class ParallelCopies(Copies):
    """B copies, of which any run of neighbours can play while the others are idle.

    The policy always gets B rows. So what it draws for a copy does not depend on which others play,
    and neither the budget nor the number of environments that can be had changes an episode.

    Args:
        first: the environment that describes them all.
        members: gives so many environments, or as many as can be had.
        plays_whole: no copy may be idle, since the policy's draws do depend on the others.
        after_resets: gets the batch's first seed once the environments are reset.

    Attributes:
        playing: the copies whose episodes are played.
    """

    n_copies: int

    def __init__(
        self,
        first: ParallelCopy,
        n_copies: int,
        members: Callable[[int], Sequence[Member]],
        plays_whole: bool,
        after_resets: Callable[[int], None],
    ) -> None:
        self.n_copies = n_copies
        self.env = first.env
        self.agents = first.agents
        self.action_spaces = first.action_spaces
        self.playing = range(0)
        self._first = first
        self._get_members = members
        self._plays_whole = plays_whole
        self._after_resets = after_resets
        self._members: dict[int, Member] = {}  # by the copy that each plays
        self._most_steps = _HELD_BYTES // _STEP_BYTES

    def observation_space(self, agent: Hashable) -> Space[Any]:
        return self._first.observation_space(agent)

    def choose(self, wanted: range, length: float) -> None:
        """Let the first of these copies play next, and as many of the rest as can.

        Their episodes are likely to take `length` steps each.
        """
        if self._plays_whole:
            wanted = range(self.n_copies)
        else:
            wanted = wanted[: max(int(self._most_steps / length), 1)]
        self._members = dict(zip(wanted, self._get_members(len(wanted)), strict=False))
        self.playing = wanted[: len(self._members)]

    def env_of(self, copy: int) -> Any:
        """The environment in which a copy plays."""
        return self._members[copy].copy.env

    def reset(self, seeds: Sequence[int]) -> Any:
        states = [None] * self.n_copies
        for place, (copy, _, begin) in self._members.items():
            begin(seeds[place])
            (states[place],) = copy.reset([seeds[place]])
        if self.n_copies > 1:  # a single copy draws as it would with no axis of copies
            self._after_resets(seeds[0])
        self._live = {place: member.copy for place, member in self._members.items()}
        self._latest = self._live
        self.state_space = self._first.state_space
        self.state_error = self._first.state_error
        state_bytes = np.asarray(states[self.playing.start]).nbytes
        self._most_steps = _HELD_BYTES // (_STEP_BYTES + state_bytes)
        self._steps_left = 2 * self._most_steps
        return states

    def observe(self) -> Observed:
        by_copy = {place: copy.seen() for place, copy in self._live.items()}
        return Observed(by_copy, partial(self._stack, by_copy), (self.n_copies,))

    def step(self, actions: dict[int, ByAgent]) -> StepResult:
        rows: list[tuple[Any, ...]] = [_IDLE] * self.n_copies
        self._latest = self._live
        self._live = {}
        for place, copy in self._latest.items():
            rows[place] = copy.advance(actions[place])
            if not rows[place][-1]:
                self._live[place] = copy
        self._steps_left -= len(self._latest)
        if self._steps_left < 0 and len(self._live) > 1 and not self._plays_whole:
            self._give_up_later_episodes(rows)
        return StepResult._make(zip(*rows, strict=True))

    def latest_infos(self) -> dict[int, ByAgent]:
        """Those of the last reset or step, for each copy whose episode it belonged to."""
        return {place: copy.infos for place, copy in self._latest.items()}

    def _give_up_later_episodes(self, rows: list[tuple[Any, ...]]) -> None:
        """Finish only the first episode that goes on. Those after it will be played anew."""
        first, *later = self._live
        for place in later:
            rows[place] = (*rows[place][:-1], True)
        self._live = {first: self._live[first]}
        self.playing = range(self.playing.start, first + 1)

    def _stack(self, by_copy: dict[int, tuple[ByAgent, ByAgent]]) -> Any:
        """An idle copy repeats a live one. Zeros may be no valid observation, or mask."""
        agents = list(self.action_spaces)
        stand_in = next(iter(by_copy.values()))
        rows = [by_copy.get(place, stand_in)[0] for place in range(self.n_copies)]
        if all(type(observation) is np.ndarray for observation in stand_in[0].values()):
            with suppress(LookupError, ValueError):  # unless some agent is absent, or unlike
                return np.array([[seen[agent] for agent in agents] for seen in rows])
        return stacked({k: stacked(seen, agents) for k, seen in enumerate(rows)}, range(len(rows)))

    # The time limits of the copies that play, as `TimeLimits` has those of one environment.

    def begin_episode(self) -> None:
        for member in self._members.values():
            member.limits.begin_episode()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        with ExitStack() as stack:
            for member in self._members.values():
                stack.enter_context(member.limits.lifted())
            yield

    def before_last_step(self) -> None:
        for member in self._members.values():
            member.limits.before_last_step()
