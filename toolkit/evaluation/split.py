"""The split of a run into the steps that a critic learns from, and those that are held out."""

from collections.abc import Callable, Iterable, Iterator

from marlpe._core.steps import Steps
from marlpe.evaluation.budget import Budget, Count


class TrainingSplit:
    """Gives a run's chunks in two parts, cut where an episode ends. Take the training part first.

    Args:
        chunks: the steps of the whole budget.
        show_progress: gets the share of the budget that is done.

    Attributes:
        done: all that has been given so far.
    """

    def __init__(
        self, chunks: Iterable[Steps], budget: Budget, show_progress: Callable[[float], None]
    ) -> None:
        self.done = Count()
        self._chunks = iter(chunks)
        self._budget = budget
        self._show_progress = show_progress
        self._rest: list[Steps] = []  # of the chunk in which training ended

    def training(self) -> Iterator[Steps]:
        budget = self._budget.training()
        for steps in self._chunks:
            rows = budget.rows_until_met(self.done, steps)
            yield self._counted(steps.rows(slice(rows)))
            if rows is not None:
                if rows < len(steps.ends):
                    self._rest.append(steps.rows(slice(rows, None)))
                return

    def held_out(self) -> Iterator[Steps]:
        if self._rest:
            yield self._counted(self._rest.pop())  # or that chunk would stay in memory to the end
        yield from map(self._counted, self._chunks)

    def _counted(self, steps: Steps) -> Steps:
        self.done.add(steps)
        self._show_progress(self._budget.share(self.done))
        return steps
