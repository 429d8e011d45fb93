"""The loop that steps copies of an environment with a policy that is written in Python."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags
from marlpe._core.policy import Actor, Copies, StepResult
from marlpe._core.steps import Source, Steps, side_by_side
from marlpe.wrappers.environments.time_limits import lifted
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.recording import Recording

_last_to_reset: WeakValueDictionary[int, "Runner"] = WeakValueDictionary()  # by environment's id


class Runner(Source):
    """Runs episodes in blocks, with one episode in each copy.

    A single copy is never stepped ahead of what is taken, and nor are copies of which there can be
    any number. With a fixed B > 1, episodes k B to (k + 1) B - 1 are played to their ends as soon
    as one of them is wanted.

    Args:
        limit: where episodes are cut.
        lifts_limit: run past the environment's own time limit.
        seeds_globals: also seed the global generators for each block.
    """

    def __init__(
        self,
        copies: Copies,
        actor: Actor,
        *,
        seed: int,
        limit: int,
        lifts_limit: bool = False,
        seeds_globals: bool = False,
    ) -> None:
        self._copies = copies
        self._actor = actor
        self._seed = seed
        self._limit = limit
        self._lifts_limit = lifts_limit
        self._seeds_globals = seeds_globals
        self._block: Recording | None = None  # the last one that was played ahead
        self._block_start = 0

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        n_copies = self._copies.n_copies
        if n_copies not in (None, 1):
            copy = episode % n_copies
            return self._whole_block(episode - copy, n_copies).steps_from(
                copy, time, count, episodes
            )
        if time == 0:
            self._reset(episode, n_copies or side_by_side(self._limit, count, episodes))
        else:
            self._require_undisturbed()
        return self._play(range(time, min(time + count, self._limit)))

    def _whole_block(self, first_episode: int, n_copies: int) -> Recording:
        if self._block is None or first_episode != self._block_start:
            self._reset(first_episode, n_copies)
            self._block = Recording(self._play(range(self._limit)))
            self._block_start = first_episode
        return self._block

    def _reset(self, first_episode: int, n_copies: int) -> None:
        """Start a block of episodes."""
        episodes = range(first_episode, first_episode + n_copies)
        if self._copies.n_copies is None:  # an episode must start alike in a block of any size
            numbers = episodes
        else:  # one seed serves the whole block
            block = first_episode // n_copies
            numbers = range(block, block + 1)
        if self._copies.env is not None:
            _last_to_reset[id(self._copies.env.unwrapped)] = self
        if self._seeds_globals:
            seeds.seed_globals(seeds.derive(self._seed, seeds.Stream.GLOBALS, numbers[0]))
        env_seeds = seeds.derive_each(self._seed, seeds.Stream.ENVIRONMENT, numbers)
        self._states = self._copies.reset(env_seeds)
        self._actor.reset(episodes, seeds.derive(self._seed, seeds.Stream.POLICY, numbers[0]))

    def _play(self, times: range) -> Steps:
        """Take these steps of the block's episodes, or fewer if all of them end."""
        results = []
        with lifted(self._copies.env) if self._lifts_limit else nullcontext():
            for time in times:
                actions = self._actor.act(self._copies.observe(), time)
                results.append(self._copies.step(actions))
                if all(results[-1].ended):
                    break
        first_states = self._states
        self._states = results[-1].next_states
        return _as_steps(first_states, results, times.start, self._limit)

    def _require_undisturbed(self) -> None:
        env = self._copies.env
        if env is not None and _last_to_reset.get(id(env.unwrapped)) is not self:
            raise ValueError(
                "another stream or an evaluation has used this one's environment in mid-episode: "
                "give each its own, for example by passing an id or a function that makes one"
            )


def _as_steps(first_states: Any, results: list[StepResult], first_time: int, limit: int) -> Steps:
    """The results of T steps in B copies, as the steps of one episode after another."""
    next_states, rewards, terminated, truncated, present, ended = zip(*results, strict=True)
    if len(first_states) == 1:  # the general way would take as long as a short episode
        gather = _rows_of_only_copy
        times = np.arange(first_time, first_time + len(results))
    else:
        is_live = np.ones((len(first_states), len(results)), dtype=bool)
        is_live[:, 1:] = ~np.array(ended).T[:, :-1]
        gather = partial(_live_rows, is_live=is_live)
        times = first_time + is_live.nonzero()[1]
    return Steps(
        states=gather((first_states, *next_states[:-1])),
        rewards=gather(rewards),
        next_states=gather(next_states),
        terminated=gather(terminated),
        truncated=gather(truncated),
        present=gather(present),
        times=times,
        ends=gather(ended) | (times == limit - 1),
    )


def _rows_of_only_copy(field: Sequence[Any]) -> NDArray[Any]:
    return np.array([rows[0] for rows in field])


def _live_rows(field: Sequence[Any], is_live: Flags) -> NDArray[Any]:
    """The rows `field[step][copy]` for which `is_live[copy, step]` holds, copy after copy."""
    if not isinstance(field[0], np.ndarray):
        return np.array([field[step][copy] for copy, step in np.argwhere(is_live).tolist()])
    stacked = np.stack(field, axis=1)
    return stacked.reshape(-1, *stacked.shape[2:]) if is_live.all() else stacked[is_live]
