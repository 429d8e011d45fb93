"""The loop that steps copies of an environment with a policy that is written in Python."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags
from marlpe._core.infos import Told
from marlpe._core.policy import Actor, Copies
from marlpe._core.quantity import layers
from marlpe._core.steps import ALL, Recording, Source, Steps, side_by_side
from marlpe.wrappers.environments.time_limits import TimeLimits
from marlpe.wrappers.rollout.infos import InfoReader
from marlpe.wrappers.rollout.roles import is_bare

# One step in B copies: its time, the states before it, the fields of its `StepResult`, what its
# infos told, and the deviations of its actions.
_Record = tuple[Any, ...]

_last_to_reset: WeakValueDictionary[int, "Runner"] = WeakValueDictionary()  # by `_identity`


@dataclass(eq=False)
class Runner(Source):
    """Runs episodes in batches, with one episode in each copy.

    A single copy is never stepped ahead of what is taken. With B > 1, episodes k B to (k + 1) B - 1
    are all played to their ends as soon as one of them is wanted.

    Attributes:
        batch_size: B, or `None` for batches as large as they can be without stepping ahead.
        seed_batch: seeds a batch of episodes, and gives the seeds of the copies and the policy.
        limit: where episodes are cut.
        lifts: the environment's own time limits, if episodes must run past them.
        is_limit_horizon: `limit` is the task's time limit, and no mere cut.
        keeps_deviations: whether the steps carry those of the actions.
    """

    copies: Copies
    actor: Actor
    batch_size: int | None
    seed_batch: Callable[[range], tuple[Sequence[int], int]]
    limit: int
    lifts: TimeLimits | None
    is_limit_horizon: bool
    infos: InfoReader | None
    keeps_deviations: bool

    def __post_init__(self) -> None:
        self._identity = None if self.copies.env is None else _identity(self.copies.env)
        self._batch: Recording | None = None  # the last one that was played ahead
        self._batch_start = 0

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        with self.actor.acting():
            return self._steps_from(episode, time, count, episodes)

    def starts(self, episodes: range) -> NDArray[Any]:
        """The first states of these episodes, with no step and no call of the policy."""
        size = self.batch_size or len(episodes)
        skipped = episodes.start % size
        states = []
        for first in range(episodes.start - skipped, episodes.stop, size):
            self._reset_copies(range(first, first + size))
            states.append(np.array(self._states))
        return np.concatenate(states)[skipped : skipped + len(episodes)]

    def _steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        n_copies = self.batch_size
        if n_copies == 1:
            return self._one_after_another(range(episode, episode + episodes), time, count)
        if n_copies is None:
            if time == 0:
                self._reset(episode, side_by_side(self.limit, count, episodes))
            return _as_steps(self._play(time, count), self.limit)
        copy = episode % n_copies
        batch = self._whole_batch(episode - copy, n_copies)
        return batch.steps_from(copy, time, count, episodes)

    def _one_after_another(self, episodes: range, time: int, count: int) -> Steps:
        """A single copy's steps. Arrays are made once, as that takes as long as a short episode."""
        records: list[_Record] = []
        for episode in episodes:
            self.seek(episode)  # so that after an error `take` goes on with the next
            if time == 0:
                self._reset(episode, 1)
            else:
                self._require_undisturbed()
            records += self._play(time, count - len(records))
            if len(records) == count:
                break
            time = 0
        return _as_steps(records, self.limit)

    def _whole_batch(self, first_episode: int, n_copies: int) -> Recording:
        if self._batch is None or first_episode != self._batch_start:
            self._reset(first_episode, n_copies)
            self._batch = Recording(_as_steps(self._play(0, ALL), self.limit))
            self._batch_start = first_episode
        return self._batch

    def _reset(self, first_episode: int, n_copies: int) -> None:
        """Start a batch of episodes."""
        episodes = range(first_episode, first_episode + n_copies)
        policy_seed = self._reset_copies(episodes)
        if self.infos:
            self.infos.start()
        self.actor.reset(episodes, policy_seed)

    def _reset_copies(self, episodes: range) -> int:
        """Start them in the copies alone, and give the seed for the policy."""
        if self._identity is not None:
            _last_to_reset[self._identity] = self
        env_seeds, policy_seed = self.seed_batch(episodes)
        if self.lifts:
            self.lifts.was_met = False
        with self._limits_lifted():  # a reset may copy a limit, or build a new one
            self._states = self.copies.reset(env_seeds)
        return policy_seed

    def _play(self, first_time: int, count: int) -> list[_Record]:
        """Take `count` steps of the batch's episodes, or fewer if all of them end."""
        records = []
        last_time = self.limit - 1 if self.is_limit_horizon else None
        with self._limits_lifted():
            for time in range(first_time, min(first_time + count, self.limit)):
                actions = self.actor.act(self.copies.observe(), time)
                if time == last_time and self.lifts:
                    self.lifts.before_last_step()
                result = self.copies.step(actions)
                told = self.infos and self.infos.read(result.ended, time + 1 == self.limit)
                deviations = self.actor.deviations() if self.keeps_deviations else None
                records.append((time, self._states, *result, told, deviations))
                self._states = result.next_states
                if all(result.ended):
                    break
        return records

    def _limits_lifted(self) -> AbstractContextManager[None]:
        return self.lifts.lifted() if self.lifts else nullcontext()

    def _require_undisturbed(self) -> None:
        if self._identity is not None and _last_to_reset.get(self._identity) is not self:
            raise ValueError(
                "another stream or an evaluation has used this one's environment in mid-episode: "
                "give each its own, for example by passing an id or a function that makes one"
            )


def _identity(env: Any) -> int:
    """The same for all wrappers of one environment. Each stream makes adapters of its own."""
    bare = (layer for layer in layers(env) if is_bare(layer))
    return id(next(bare, env))


def _as_steps(records: list[_Record], limit: int) -> Steps:
    """T steps in B copies, as the steps of one copy after another."""
    *columns, told, deviations = zip(*records, strict=True)
    step_times, states, next_states, rewards, terminated, truncated, present, ended = columns
    times = np.array(step_times)
    is_live = np.ones((len(states[0]), len(records)), dtype=bool)
    if len(is_live) == 1:
        _require_one_shape(states + next_states)
        gather = _rows_of_only_copy
    else:
        is_live[:, 1:] = ~np.array(ended).T[:, :-1]
        gather = partial(_live_rows, is_live=is_live)
        times = times[is_live.nonzero()[1]]
    return Steps(
        states=gather(states),
        rewards=gather(rewards),
        next_states=gather(next_states),
        terminated=gather(terminated),
        truncated=gather(truncated),
        present=gather(present),
        times=times,
        ends=gather(ended) | (times == limit - 1),
        infos=_by_copy(told, len(is_live))[is_live] if any(told) else None,
        deviations=None if deviations[0] is None else gather(deviations),
    )


def _by_copy(told: Sequence[dict[int, Told] | None], n_copies: int) -> NDArray[Any]:
    """(B, T): what each step told in each copy, or `None`."""
    table = np.full((n_copies, len(told)), None)
    for step, by_copy in enumerate(told):
        for copy, values in (by_copy or {}).items():
            table[copy, step] = values
    return table


def _require_one_shape(states: Sequence[Any]) -> None:
    shapes = sorted({rows[0].shape for rows in states})
    if len(shapes) > 1:
        raise ValueError(
            f"the environment's states differ in shape, {shapes[0]} and {shapes[1]}: pad them"
        )


def _rows_of_only_copy(field: Sequence[Any]) -> NDArray[Any]:
    return np.array([rows[0] for rows in field])


def _live_rows(field: Sequence[Any], is_live: Flags) -> NDArray[Any]:
    """The rows `field[step][copy]` for which `is_live[copy, step]` holds, copy after copy."""
    if not isinstance(field[0], np.ndarray):
        return np.array([field[step][copy] for copy, step in np.argwhere(is_live).tolist()])
    stacked = np.stack(field, axis=1)
    return stacked.reshape(-1, *stacked.shape[2:]) if is_live.all() else stacked[is_live]
