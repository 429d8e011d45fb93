"""The loop that steps copies of an environment with a policy that is written in Python."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags
from marlpe._core.infos import Told
from marlpe._core.policy import Actor, Copies
from marlpe._core.quantity import layers
from marlpe._core.steps import ALL, Recording, Source, Steps, side_by_side
from marlpe.wrappers.environments.parallel_copies import ParallelCopies
from marlpe.wrappers.environments.time_limits import TimeLimits
from marlpe.wrappers.rollout.infos import InfoReader
from marlpe.wrappers.rollout.roles import is_bare

# One step in the copies that play: its time, what its infos told, the states before it, the fields
# of its `StepResult`, and the deviations of its actions.
_Record = tuple[Any, ...]

_last_to_reset: WeakValueDictionary[int, "Claim"] = WeakValueDictionary()  # by `_identity`


@dataclass(eq=False)
class Runner(Source):
    """Runs episodes in batches, with one episode in each copy.

    A single copy is never stepped ahead of what is taken. With B > 1, the episodes of a batch are
    all played to their ends as soon as one of them is wanted, and are given in their order. So
    short ones are not favoured. Where copies can be idle, only those that may be wanted play.

    Attributes:
        batch_size: B, or `None` for batches as large as they can be without stepping ahead.
        first_copy: the copy that plays episode 0.
        separate: the copies, if some of them can be idle.
        seed_batch: seeds a batch of episodes, and gives the seeds of the copies and the policy.
        limit: where episodes are cut.
        longest: the most steps that an episode is known to take, which may be fewer.
        lifts: the environment's own time limits, if episodes must run past them.
        is_limit_horizon: `limit` is the task's time limit, and no mere cut.
        keeps_deviations: whether the steps carry those of the actions.
    """

    copies: Copies
    actor: Actor
    batch_size: int | None
    first_copy: int
    separate: ParallelCopies | None
    seed_batch: Callable[[range], tuple[Sequence[int], int]]
    limit: int
    longest: int
    lifts: TimeLimits | ParallelCopies | None
    is_limit_horizon: bool
    infos: InfoReader | None
    keeps_deviations: bool

    def __post_init__(self) -> None:
        self._claim = Claim(self.copies.env)
        self._played = range(0)  # the last episodes that were played ahead
        self._recording: Recording
        self._n_steps = 0  # that have been played ahead, in all
        self._n_episodes = 0
        self._planned_steps = 0  # that are yet to be played
        self._planned_stop = 0  # the episode after the last that is planned

    def seek(self, episode: int) -> None:
        """Go to the start of an episode, which is played anew. This drops the plan."""
        super().seek(episode)
        self._played = range(0)
        self._planned_steps = 0
        self._planned_stop = 0

    def plan(self, steps: int, episodes: int) -> None:
        """At least so many steps and episodes are going to be taken, in however small parts."""
        self._planned_steps = steps
        self._planned_stop = self._episode + episodes

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        with self.actor.acting():
            return self._steps_from(episode, time, count, episodes)

    def starts(self, episodes: range) -> NDArray[Any]:
        """The first states of these episodes, with no step and no call of the policy."""
        parts = []
        while episodes:
            batch = self._batch_of(episodes.start) if self.batch_size else episodes
            wanted = range(episodes.start - batch.start, len(batch))[: len(episodes)]
            if self.separate:
                self.separate.choose(wanted, length=1)
                wanted = range(wanted.start, min(wanted.stop, self.separate.playing.stop))
            self._reset_copies(batch)
            parts.append(np.array(self._states[wanted.start : wanted.stop]))
            episodes = episodes[len(wanted) :]
        return np.concatenate(parts)

    def _steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        if self.batch_size == 1 and not self.separate:
            return self._one_after_another(range(episode, episode + episodes), time, count)
        if self.batch_size is None:
            if time == 0:
                self._reset(range(episode, episode + side_by_side(self.limit, count, episodes)))
            return _as_steps(self._play(time, count), self.limit)
        if episode not in self._played:
            self._play_ahead(episode, count, episodes)
        episodes = min(episodes, self._played.stop - episode)
        return self._recording.steps_from(episode - self._played.start, time, count, episodes)

    def _one_after_another(self, episodes: range, time: int, count: int) -> Steps:
        """A single copy's steps. Arrays are made once, as that takes as long as a short episode."""
        records: list[_Record] = []
        for episode in episodes:
            self.seek(episode)  # so that after an error `take` goes on with the next
            if time == 0:
                self._reset(range(episode, episode + 1))
            else:
                self._claim.require_undisturbed()
            records += self._play(time, count - len(records))
            if len(records) == count:
                break
            time = 0
        return _as_steps(records, self.limit)

    def _batch_of(self, episode: int) -> range:
        assert self.batch_size is not None
        first = episode - (self.first_copy + episode) % self.batch_size
        return range(first, first + self.batch_size)

    def _play_ahead(self, episode: int, count: int, episodes: int) -> None:
        """Play this episode to its end, with others of its batch. The rest is as in `take`."""
        self._played = range(0)
        batch = self._batch_of(episode)
        if self.separate:
            length = self._n_steps / self._n_episodes if self._n_episodes else self.longest
            asked = min(math.ceil(count / length), episodes)
            planned = max(math.ceil(self._planned_steps / length), self._planned_stop - episode)
            rest = range(episode - batch.start, len(batch))
            self.separate.choose(rest[: max(asked, planned)], length)
        self._reset(batch)
        records = self._play(0, ALL)
        playing = self.separate.playing if self.separate else range(len(batch))
        self._recording = Recording(_as_steps(records, self.limit, playing.start))
        self._played = batch[playing.start : playing.stop]
        self._n_steps += self._recording.n_steps
        self._n_episodes += len(playing)
        self._planned_steps -= self._recording.n_steps

    def _reset(self, episodes: range) -> None:
        """Start a batch of episodes."""
        policy_seed = self._reset_copies(episodes)
        if self.infos:
            self.infos.start()
        self.actor.reset(episodes, policy_seed)

    def _reset_copies(self, episodes: range) -> int:
        """Start them in the copies alone, and give the seed for the policy."""
        self._claim.begin_episode()
        env_seeds, policy_seed = self.seed_batch(episodes)
        if self.lifts:
            self.lifts.begin_episode()
        with self._limits_lifted():  # a reset may copy a limit, or build a new one
            self._states = self.copies.reset(env_seeds)
        return policy_seed

    def _play(self, first_time: int, count: int) -> list[_Record]:
        """Take `count` steps of the batch's episodes, or fewer if all of them end."""
        records = []
        last_time = self.limit - 1 if self.is_limit_horizon else None
        rows = None  # of the copies that play, where some are idle
        if self.separate and len(self.separate.playing) < self.separate.n_copies:
            rows = slice(self.separate.playing.start, self.separate.playing.stop)
        with self._limits_lifted():
            for time in range(first_time, min(first_time + count, self.limit)):
                actions = self.actor.act(self.copies.observe(), time)
                if time == last_time and self.lifts:
                    self.lifts.before_last_step()
                result = self.copies.step(actions)
                told = self.infos and self.infos.read(result.ended, time + 1 == self.limit)
                deviations = self.actor.deviations() if self.keeps_deviations else None
                fields: tuple[Any, ...] = (self._states, *result, deviations)
                if rows:
                    fields = tuple(None if field is None else field[rows] for field in fields)
                records.append((time, told, *fields))
                self._states = result.next_states
                if all(result.ended):
                    break
        return records

    def _limits_lifted(self) -> AbstractContextManager[None]:
        return self.lifts.lifted() if self.lifts else nullcontext()


class Claim:
    """Tells a source whether another has used its environment since it began an episode there."""

    def __init__(self, env: Any) -> None:
        self._identity = None if env is None else _identity(env)

    def begin_episode(self) -> None:
        if self._identity is not None:
            _last_to_reset[self._identity] = self

    def require_undisturbed(self) -> None:
        if self._identity is not None and _last_to_reset.get(self._identity) is not self:
            raise ValueError(
                "another stream or an evaluation has used this one's environment in mid-episode: "
                "give each its own, for example by passing an id or a function that makes one"
            )


def _identity(env: Any) -> int:
    """The same for all wrappers of one environment. Each stream makes adapters of its own."""
    bare = (layer for layer in layers(env) if is_bare(layer))
    return id(next(bare, env))


def _as_steps(records: list[_Record], limit: int, first_copy: int = 0) -> Steps:
    """T steps in the copies from `first_copy` on, as the steps of one copy after another."""
    step_times, told, *columns, deviations = zip(*records, strict=True)
    states, next_states, rewards, terminated, truncated, present, ended = columns
    times = np.array(step_times)
    is_live = np.ones((len(states[0]), len(records)), dtype=bool)
    if len(is_live) == 1:
        gather = _rows_of_only_copy
    else:
        is_live[:, 1:] = ~np.array(ended).T[:, :-1]
        gather = partial(_live_rows, is_live=is_live)
        times = times[is_live.nonzero()[1]]
    try:
        before, after = gather(states), gather(next_states)
    except ValueError:
        raise _unlike_shapes(chain(*states, *next_states)) from None
    if before.shape != after.shape:
        raise _unlike_shapes([before[0], after[0]])
    return Steps(
        states=before,
        rewards=gather(rewards),
        next_states=after,
        terminated=gather(terminated),
        truncated=gather(truncated),
        present=gather(present),
        times=times,
        ends=gather(ended) | (times == limit - 1),
        infos=_by_copy(told, first_copy, len(is_live))[is_live] if any(told) else None,
        deviations=None if deviations[0] is None else gather(deviations),
    )


def _by_copy(told: Sequence[dict[int, Told] | None], first: int, n_copies: int) -> NDArray[Any]:
    """(B, T): what each step told in each copy, or `None`."""
    table = np.full((n_copies, len(told)), None)
    for step, by_copy in enumerate(told):
        for copy, values in (by_copy or {}).items():
            table[copy - first, step] = values
    return table


def _unlike_shapes(states: Iterable[Any]) -> ValueError:
    first, second, *_ = sorted({state.shape for state in states if state is not None})
    return ValueError(f"the environment's states differ in shape, {first} and {second}: pad them")


def _rows_of_only_copy(field: Sequence[Any]) -> NDArray[Any]:
    return np.array([rows[0] for rows in field])


def _live_rows(field: Sequence[Any], is_live: Flags) -> NDArray[Any]:
    """The rows `field[step][copy]` for which `is_live[copy, step]` holds, copy after copy."""
    if not isinstance(field[0], np.ndarray):
        by_copy = chain.from_iterable(zip(*field, strict=True))
        return np.array(list(compress(by_copy, is_live.ravel().tolist())))
    stacked = np.stack(field, axis=1)
    return stacked.reshape(-1, *stacked.shape[2:]) if is_live.all() else stacked[is_live]
