"""The featurised steps of an evaluation, from its warm-up on.

A block is a fixed number of episodes, which one process runs. Its chunks are as many steps as the
featuriser holds at a time, counted from its start, and are also cut wherever the budget of the
moment is met. So the number of workers changes nothing.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from marlpe._core.arrays import Floats
from marlpe._core.steps import ALL, Steps, join
from marlpe.experience.budget import Budget, Count
from marlpe.experience.setup import Setup
from marlpe.experience.workers import Workers
from marlpe.wrappers.rollout.featurising import Featuriser
from marlpe.wrappers.rollout.task import Task

_BLOCK_STEPS = 1000
_MOST_BLOCKS_A_WORKER = 8
_NOT_REPEATABLE = (
    "One process ran all episodes, because the seed alone does not decide them: the environment or "
    "the policy changes as it is used, or has randomness that the seed does not reach."
)


class Gatherer:
    """Takes steps in this process or from workers, starting with those of the warm-up."""

    def __init__(
        self, setup: Setup, featuriser: Featuriser, warm_up: Steps, n_workers: int
    ) -> None:
        self._setup = setup
        self._featuriser = featuriser
        self._done = Count()
        self._chunks = self._all_chunks(warm_up, n_workers)
        self._ahead: deque[Steps] = deque()  # taken, and yet to be given
        self._rest: list[Steps] = []  # of a chunk that reached past the budget
        self._n_warm_up_steps = len(warm_up.ends)
        self._is_between_episodes = False
        self._workers: Workers | None = None  # as long as they run the episodes

    def gather(self, budget: Budget) -> Steps:
        """The next chunk, for a budget that is not yet met."""
        self._budget = budget
        return self._ahead.popleft() if self._ahead else self._next_chunk()

    def finish_episode(self) -> None:
        """Take steps until the task is between episodes, and may be reset. `gather` gives them."""
        while not self._is_between_episodes:
            self._ahead.append(self._next_chunk())

    def starts(self, ranges: list[range]) -> Iterator[Floats]:
        """The features of the first states of each range of episodes. `finish_episode` first."""
        if self._workers:
            return self._workers.starts(self._featuriser, ranges)
        task = self._setup.task
        assert isinstance(task, Task)
        return (self._featuriser.of_starts(task.starts(episodes)) for episodes in ranges)

    def _next_chunk(self) -> Steps:
        chunk = self._rest.pop() if self._rest else next(self._chunks)
        n_rows = self._budget.rows_until_met(self._done, chunk)
        if n_rows is not None and n_rows < len(chunk.ends):  # where this process would have stopped
            self._rest.append(chunk.rows(slice(n_rows, None)))
            chunk = chunk.rows(slice(n_rows))
        self._done.add(chunk)
        self._is_between_episodes = chunk.ends[-1] and self._done.steps >= self._n_warm_up_steps
        return chunk

    def _all_chunks(self, warm_up: Steps, n_workers: int) -> Iterator[Steps]:
        yield from self._in_chunks(warm_up)
        if not warm_up.ends[-1]:
            yield from self._run_here(1)

        block_size = self._block_size()
        task = self._setup.task
        if isinstance(task, Task) and self._setup.open_task and task.least_batch > 1:
            # Blocks are whole batches, or two workers would each play the one that they share.
            block_size = math.ceil(block_size / task.least_batch) * task.least_batch
            yield from self._run_here(task.episodes_to_next_batch(self._done.episodes))
        if n_workers > 1 and self._setup.open_task:
            self._workers = Workers(n_workers, self._setup.open_task)
            yield from self._run_in(self._workers, warm_up, block_size)
            self._workers = None
            self._setup.notes.append(_NOT_REPEATABLE)
        while True:
            yield from self._run_here(block_size)

    def _in_chunks(self, steps: Steps) -> Iterator[Steps]:
        size = self._featuriser.chunk_size
        for start in range(0, len(steps.ends), size):
            yield self._featuriser(steps.rows(slice(start, start + size)))

    def _run_in(self, workers: Workers, warm_up: Steps, block_size: int) -> Iterator[Steps]:
        """The workers' chunks, for as long as they are those that this process would give."""
        if not workers.can_repeat(warm_up, self._likely_steps()):
            return
        while True:
            sizes = self._next_block_sizes(block_size, workers.count * _MOST_BLOCKS_A_WORKER)
            chunks = workers.run(self._featuriser, self._done.episodes, sizes)
            if not chunks:
                return
            yield from chunks

    def _likely_steps(self) -> float:
        """About the most steps that the whole run may take."""
        if self._budget.most_steps < ALL:
            return self._budget.most_steps
        return self._done.steps / self._budget.share(self._done)

    def _block_size(self) -> int:
        """The episodes in a block, from the mean length of those so far."""
        length = self._done.steps / self._done.episodes
        if self._setup.open_task:
            return math.ceil(min(_BLOCK_STEPS, self._featuriser.chunk_size) / length)
        # One chunk of whole episodes, which compiled code can run side by side.
        return max(int(self._featuriser.chunk_size / length), 1)

    def _next_block_sizes(self, block_size: int, most_blocks: int) -> list[int]:
        """Blocks that cover what seems to be left of the budget."""
        done = self._done.episodes
        if self._budget == Budget(episodes=self._budget.episodes):  # so we know what is left
            left = min(self._budget.episodes - done, block_size * most_blocks)
            return [min(block_size, left - start) for start in range(0, left, block_size)]
        likely_left = done / self._budget.share(self._done) - done
        return [block_size] * min(int(likely_left / block_size) + 1, most_blocks)

    def _run_here(self, episodes: int) -> Iterator[Steps]:
        """The chunks of the next episodes. Each must be counted before the next is asked for."""
        stop_episode = self._done.episodes + episodes
        stop_step = self._done.steps
        while self._done.episodes < stop_episode:
            if self._done.steps == stop_step:
                stop_step += self._featuriser.chunk_size
            yield self._featuriser(self._take_chunk(stop_step, stop_episode))

    def _take_chunk(self, stop_step: int, stop_episode: int) -> Steps:
        """The rest of a chunk, unless the block or the budget ends first."""
        parts = []
        done = replace(self._done)
        while done.steps < stop_step and done.episodes < stop_episode:
            steps, episodes = self._budget.allowance(done)
            steps = min(steps, stop_step - done.steps)
            episodes = min(episodes, stop_episode - done.episodes)
            part = self._setup.task.take(steps, episodes)
            parts.append(part)
            done.add(part)
            if part.ends[-1] and self._budget.is_met(done.steps, done.episodes):
                break
        return join(parts)
