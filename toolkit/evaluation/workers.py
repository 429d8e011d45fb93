"""Blocks of episodes, run in other processes."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise

from marlpe._core.steps import Steps
from marlpe.parallel.pool import Pool
from marlpe.wrappers.rollout.featurising import Featuriser
from marlpe.wrappers.rollout.seeds import globals_restored
from marlpe.wrappers.rollout.task import Task

OpenTask = Callable[[], AbstractContextManager[Task]]


class Workers:
    """Processes that each make their own copy of a task."""

    def __init__(self, count: int, open_task: OpenTask) -> None:
        self.count = count
        self._open_task = open_task
        self._pool = Pool(count)

    def can_repeat(self, warm_up: Steps) -> bool:
        """Whether the seed alone decides the episodes, as shown by running these first ones again.

        A policy with a private generator fails this. Its copies would all repeat the same draws.
        """
        digests = self._pool.map(_repeat, self._open_task, [len(warm_up.ends)] * self.count)
        return set().union(*digests) == {_digest(warm_up)}

    def run(self, featuriser: Featuriser, first_episode: int, sizes: list[int]) -> Iterator[Steps]:
        """The chunks of consecutive blocks with these numbers of episodes."""
        bounds = accumulate(sizes, initial=first_episode)
        blocks = [range(start, stop) for start, stop in pairwise(bounds)]
        per_worker = math.ceil(len(blocks) / self.count)
        jobs = [blocks[k : k + per_worker] for k in range(0, len(blocks), per_worker)]
        # Leaving jobs unfinished would end the workers, which the next evaluation could have used.
        results = list(self._pool.map(_run_blocks, (self._open_task, featuriser), jobs))
        for chunks in results:
            yield from chunks


def _run_blocks(shared: tuple[OpenTask, Featuriser], blocks: list[range]) -> list[Steps]:
    """In a worker: the featurised chunks of consecutive blocks of episodes."""
    open_task, featuriser = shared
    chunks = []
    with globals_restored(), open_task() as task:
        task.seek(blocks[0].start)
        for block in blocks:
            episodes_left = len(block)
            while episodes_left:
                steps = task.take(featuriser.chunk_size, episodes_left)
                episodes_left -= int(steps.ends.sum())
                chunks.append(featuriser(steps))
    return chunks


def _repeat(open_task: OpenTask, n_steps: int) -> set[bytes]:
    """In a worker: the digests of two runs of the first steps."""
    digests = set()
    with globals_restored(), open_task() as task:
        for _ in range(2):  # a fresh process gets the first time right by chance
            task.seek(0)
            digests.add(_digest(task.take(n_steps)))
    return digests


def _digest(steps: Steps) -> bytes:
    hasher = hashlib.sha256()
    for array in (steps.states, steps.rewards, steps.ends):
        hasher.update(array.tobytes())
    return hasher.digest()
