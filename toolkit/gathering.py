"""Featurised steps for an evaluation, from this process or from several.

Episodes come in fixed blocks, and blocks in fixed chunks, so the number of workers changes nothing.
"""

import hashlib
import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

from marlpe._core.steps import Steps, join
from marlpe.budget import Budget, Count
from marlpe.wrappers.featuriser import Experience, Featuriser
from marlpe.wrappers.seeds import globals_restored
from marlpe.wrappers.task import Task

OpenTask = Callable[[], AbstractContextManager[Task]]

_BLOCK_STEPS = 1000
_MOST_BLOCKS_A_JOB = 8


class Gatherer:
    """The steps of a run, from its warm-up until its budget is met."""

    def __init__(self, task: Experience, featuriser: Featuriser, budget: Budget) -> None:
        self._task, self._featuriser, self._budget = task, featuriser, budget
        self._done, self._is_met = Count(), False
        self.could_not_spread = False

    def gather(self, warm_up: Steps, workers: int, open_task: OpenTask | None) -> Iterator[Steps]:
        """`open_task` makes the same task in a worker. It is `None` if that cannot pay."""
        chunk, n_warm = self._featuriser.chunk, len(warm_up.ends)
        fingerprint = _fingerprint(warm_up) if workers > 1 else None
        for start in range(0, n_warm, chunk):
            yield from self._count(self._featuriser(warm_up.rows(slice(start, start + chunk))))
        if not warm_up.ends[-1]:
            yield from self._take_block(1)
        del warm_up  # it may be large

        length = self._done.steps / self._done.episodes
        block = math.ceil((_BLOCK_STEPS if open_task else chunk) / length)
        if workers > 1 and open_task and not self._is_met:
            from joblib import Parallel, delayed

            with Parallel(workers, max_nbytes=None) as pool:
                try:
                    replays = pool(delayed(_replay)(open_task, n_warm) for _ in range(workers))
                except pickle.PicklingError as error:
                    raise ValueError(
                        "workers need copies of the environment and the policy, but one of them "
                        "cannot be pickled: pass a function that makes the environment"
                    ) from error
                self.could_not_spread = set().union(*replays) != {fingerprint}
                while not (self._is_met or self.could_not_spread):
                    jobs = self._jobs(block, workers)
                    for chunks in pool(
                        delayed(_run)(open_task, self._featuriser, *job) for job in jobs
                    ):
                        for steps in chunks:
                            yield from self._count(steps)
        while not self._is_met:
            yield from self._take_block(block)

    def _count(self, steps: Steps) -> Iterator[Steps]:
        """The steps, as far as they are within the budget."""
        if not self._is_met:
            rows = self._budget.rows_until_met(self._done, steps)
            self._is_met = rows is not None
            self._done.add(steps := steps.rows(slice(rows)))
            yield steps

    def _take_block(self, episodes: int) -> Iterator[Steps]:
        last = self._done.episodes + episodes
        while self._done.episodes < last and not self._is_met:
            parts, done = [], replace(self._done)
            while (
                room := self._featuriser.chunk - done.steps + self._done.steps
            ) and done.episodes < last:
                count, ends = self._budget.allowance(done)
                parts.append(
                    part := self._task.take(min(count, room), min(ends, last - done.episodes))
                )
                done.add(part)
                if part.ends[-1] and self._budget.is_met(done.steps, done.episodes):
                    break
            yield from self._count(self._featuriser(join(parts)))

    def _jobs(self, block: int, workers: int) -> list[tuple[int, list[int]]]:
        """For each worker its first episode and its blocks' sizes, to share out what seems left."""
        done, budget = self._done, self._budget
        wanted = max(round(done.episodes / budget.share(done)) - done.episodes, 1)
        count = min(math.ceil(wanted / block), workers * _MOST_BLOCKS_A_JOB)
        sizes = [block] * count
        if budget.steps == 0:  # then the number of episodes is known
            sizes[-1] = min(block, budget.episodes - done.episodes - block * (count - 1))
        each = math.ceil(count / workers)
        return [(done.episodes + k * block, sizes[k : k + each]) for k in range(0, count, each)]


def _run(open_task: OpenTask, featuriser: Featuriser, first: int, blocks: list[int]) -> list[Steps]:
    chunks = []
    with globals_restored(), open_task() as task:
        task.seek(first)
        for episodes in blocks:
            while episodes:
                chunks.append(featuriser(task.take(featuriser.chunk, episodes)))
                episodes -= int(chunks[-1].ends.sum())
    return chunks


def _replay(open_task: OpenTask, count: int) -> set[bytes]:
    """Run the warm-up twice. Anything that seeds do not decide shows as a difference."""
    fingerprints = set()
    with globals_restored(), open_task() as task:
        for _ in range(2):
            task.seek(0)
            fingerprints.add(_fingerprint(task.take(count)))
    return fingerprints


def _fingerprint(steps: Steps) -> bytes:
    digest = hashlib.sha256()
    for array in (steps.states, steps.rewards, steps.ends):
        digest.update(array.tobytes())
    return digest.digest()
