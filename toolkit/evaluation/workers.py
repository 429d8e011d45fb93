"""Blocks of episodes, run in other processes."""

import hashlib
import math
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager
from itertools import accumulate

from marlpe._core.steps import Steps
from marlpe.parallel.pool import Pool
from marlpe.wrappers.rollout.featurising import Featuriser
from marlpe.wrappers.rollout.seeds import globals_restored
from marlpe.wrappers.rollout.task import Task

OpenTask = Callable[[], AbstractContextManager[Task]]


class Workers:
    """Processes that each make their own copy of a task."""

    def __init__(self, count: int, open_task: OpenTask) -> None:
        self.count, self._open_task = count, open_task
        self._pool = Pool(count)

    def can_repeat(self, warm_up: Steps) -> bool:
        """Whether the seed alone decides the episodes, as shown by running these first ones again.

        A policy with a private generator fails this. Its copies would all repeat the same draws.
        """
        seen = self._pool.map(_repeat, self._open_task, [len(warm_up.ends)] * self.count)
        try:
            return set().union(*seen) == {_fingerprint(warm_up)}
        except (pickle.PicklingError, BrokenExecutor) as error:
            raise ValueError(
                "workers need copies of the environment and the policy, but one of them cannot be "
                "pickled: pass a function that makes the environment, and define both in a script "
                "or an importable module"
            ) from error

    def run(self, featuriser: Featuriser, first: int, blocks: list[int]) -> Iterator[Steps]:
        """The chunks of blocks with these numbers of episodes, from episode `first` on."""
        each, firsts = math.ceil(len(blocks) / self.count), list(accumulate(blocks, initial=first))
        jobs = [(firsts[k], blocks[k : k + each]) for k in range(0, len(blocks), each)]
        # Leaving jobs unfinished would end the workers, which the next evaluation could have used.
        for chunks in list(self._pool.map(_run, (self._open_task, featuriser), jobs)):
            yield from chunks


def _run(shared: tuple[OpenTask, Featuriser], job: tuple[int, list[int]]) -> list[Steps]:
    (open_task, featuriser), (first, blocks) = shared, job
    chunks = []
    with globals_restored(), open_task() as task:
        task.seek(first)
        for episodes in blocks:
            while episodes:
                chunks.append(featuriser(task.take(featuriser.chunk, episodes)))
                episodes -= int(chunks[-1].ends.sum())
    return chunks


def _repeat(open_task: OpenTask, count: int) -> set[bytes]:
    fingerprints = set()
    with globals_restored(), open_task() as task:
        for _ in range(2):  # a fresh process gets the first time right by chance
            task.seek(0)
            fingerprints.add(_fingerprint(task.take(count)))
    return fingerprints


def _fingerprint(steps: Steps) -> bytes:
    digest = hashlib.sha256()
    for array in (steps.states, steps.rewards, steps.ends):
        digest.update(array.tobytes())
    return digest.digest()
