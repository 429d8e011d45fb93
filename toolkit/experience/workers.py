"""Blocks of episodes, run in other processes."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise

from marlpe._core.arrays import Floats
from marlpe._core.steps import Steps
from marlpe.experience.repeating import always_repeats, digest, replay
from marlpe.parallel.pool import Pool
from marlpe.wrappers.rollout.featurising import Featuriser
from marlpe.wrappers.rollout.seeds import globals_restored
from marlpe.wrappers.rollout.task import Task

OpenTask = Callable[[], AbstractContextManager[Task]]

_REPLAYED_SHARE = 0.03  # of each job's steps


class Workers:
    """Processes that each make their own copy of a task."""

    def __init__(self, count: int, open_task: OpenTask) -> None:
        self.count = count
        self._open_task = open_task
        self._pool = Pool(count)

    def can_repeat(self, warm_up: Steps, run_steps: float) -> bool:
        """Whether the seed alone decides the episodes of a run this long, by its first steps."""
        n_steps = len(warm_up.ends)
        trial = (digest(warm_up), n_steps, math.ceil(run_steps / n_steps))
        return all(list(self._pool.map(_try_repeating, self._open_task, [trial] * self.count)))

    def run(self, featuriser: Featuriser, first_episode: int, sizes: list[int]) -> list[Steps]:
        """The chunks of consecutive blocks with these numbers of episodes.

        There are none if the task has changed in some worker while it ran them.
        """
        bounds = accumulate(sizes, initial=first_episode)
        blocks = [range(start, stop) for start, stop in pairwise(bounds)]
        per_worker = math.ceil(len(blocks) / self.count)
        jobs = [blocks[k : k + per_worker] for k in range(0, len(blocks), per_worker)]
        # Leaving jobs unfinished would end the workers, which the next evaluation could have used.
        results = list(self._pool.map(_run_blocks, (self._open_task, featuriser), jobs))
        return [chunk for chunks in results for chunk in chunks] if all(results) else []

    def starts(self, featuriser: Featuriser, ranges: list[range]) -> Iterator[Floats]:
        """The features of the first states of each range of episodes."""
        return self._pool.map(_featurised_starts, (self._open_task, featuriser), ranges)


def _featurised_starts(shared: tuple[OpenTask, Featuriser], episodes: range) -> Floats:
    open_task, featuriser = shared
    with globals_restored(), open_task() as task:
        return featuriser.of_starts(task.starts(episodes))


def _run_blocks(shared: tuple[OpenTask, Featuriser], blocks: list[range]) -> list[Steps]:
    """In a worker: the featurised chunks of consecutive blocks, or none if they do not repeat."""
    open_task, featuriser = shared
    chunks: list[Steps] = []
    with globals_restored(), open_task() as task:
        task.seek(blocks[0].start)
        task.plan(episodes=sum(map(len, blocks)))
        for block in blocks:
            episodes_left = len(block)
            while episodes_left:
                steps = task.take(featuriser.chunk_size, episodes_left)
                if not chunks:
                    first_steps = steps
                episodes_left -= int(steps.ends.sum())
                chunks.append(featuriser(steps))
        n_steps = sum(len(chunk.ends) for chunk in chunks)
        opening = first_steps.rows(slice(math.ceil(_REPLAYED_SHARE * n_steps)))
        repeats = replay(task, blocks[0].start, len(opening.ends)) == digest(opening)
    return chunks if repeats else []


def _try_repeating(open_task: OpenTask, trial: tuple[bytes, int, int]) -> bool:
    """In a worker: `always_repeats`, for a task of its own."""
    with globals_restored(), open_task() as task:
        return always_repeats(task, *trial)
