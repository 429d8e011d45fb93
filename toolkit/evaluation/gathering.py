"""The featurised steps of an evaluation, from its warm-up until its budget is met.

Episodes come in fixed blocks, and blocks in fixed chunks, so the number of workers changes nothing.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from marlpe._core.steps import Steps, join
from marlpe.evaluation.budget import Budget, Count
from marlpe.evaluation.experience import Subject
from marlpe.evaluation.workers import Workers
from marlpe.wrappers.rollout.featurising import Featuriser

_BLOCK_STEPS = 1000
_MOST_BLOCKS_A_WORKER = 8


class Gatherer:
    def __init__(self, subject: Subject, featuriser: Featuriser, budget: Budget) -> None:
        self._subject, self._featuriser, self._budget = subject, featuriser, budget
        self._done, self._is_met = Count(), False

    def gather(self, warm_up: Steps, n_workers: int) -> Iterator[Steps]:
        """The chunks in order, starting with the steps that the warm-up has already taken."""
        chunk, open_task = self._featuriser.chunk, self._subject.open_task
        starts = range(0, len(warm_up.ends), chunk)
        yield from self._within_budget(
            self._featuriser(warm_up.rows(slice(k, k + chunk))) for k in starts
        )
        if not warm_up.ends[-1]:
            yield from self._within_budget(self._block(1))

        workers = Workers(n_workers, open_task) if n_workers > 1 and open_task else None
        if workers and not self._is_met and not workers.can_repeat(warm_up):
            workers = None
            self._subject.notes.append(
                "One process ran all episodes, because the seed alone does not decide them. Let "
                "the policy draw its randomness from a method reset(seed), and the environment too."
            )
        length = self._done.steps / self._done.episodes
        if open_task:
            block = math.ceil(min(_BLOCK_STEPS, chunk) / length)
        else:  # one chunk of whole episodes, which compiled code can run side by side
            block = max(int(chunk / length), 1)
        while not self._is_met:
            if workers:
                blocks = self._next_blocks(block, workers.count * _MOST_BLOCKS_A_WORKER)
                yield from self._within_budget(
                    workers.run(self._featuriser, self._done.episodes, blocks)
                )
            else:
                yield from self._within_budget(self._block(block))

    def _within_budget(self, chunks: Iterable[Steps]) -> Iterator[Steps]:
        for steps in chunks:
            rows = self._budget.rows_until_met(self._done, steps)
            self._done.add(steps := steps.rows(slice(rows)))
            self._is_met = rows is not None
            yield steps
            if self._is_met:
                return

    def _block(self, episodes: int) -> Iterator[Steps]:
        last = self._done.episodes + episodes
        while self._done.episodes < last:
            yield self._featuriser(self._chunk(last))

    def _chunk(self, last_episode: int) -> Steps:
        """A whole chunk, unless the block or the budget ends first."""
        parts, done = [], replace(self._done)
        last_step = done.steps + self._featuriser.chunk
        while done.steps < last_step and done.episodes < last_episode:
            steps, episodes = self._budget.allowance(done)
            steps, episodes = (
                min(steps, last_step - done.steps),
                min(episodes, last_episode - done.episodes),
            )
            parts.append(part := self._subject.task.take(steps, episodes))
            done.add(part)
            if part.ends[-1] and self._budget.is_met(done.steps, done.episodes):
                break
        return join(parts)

    def _next_blocks(self, block: int, most: int) -> list[int]:
        """The sizes of up to `most` blocks, to cover what seems to be left of the budget."""
        done, budget = self._done, self._budget
        if budget.steps == 0:
            left = budget.episodes - done.episodes
            return [min(block, left - k) for k in range(0, min(left, block * most), block)]
        guess = done.episodes / budget.share(done) - done.episodes
        return [block] * min(int(guess / block) + 1, most)
