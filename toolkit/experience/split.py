"""The split of a run into the steps that a critic learns from, and those that are held out."""

from collections.abc import Callable, Iterator

from marlpe._core.steps import Steps
from marlpe.experience.budget import Budget, Count

# Gets the budget, what is done, and whether that is still training. Gives a new budget, if any.
Revise = Callable[[Budget, Count, bool], Budget | None]


class TrainingSplit:
    """Gives a run's chunks in two parts, cut where an episode ends. Take the training part first.

    Args:
        gather: gives the next chunk of a run with this budget. It may reach past the budget.
        revise: asked whenever a part has met its budget.
        show_progress: gets the share of the budget that is done.

    Attributes:
        done: all that has been given so far.
    """

    def __init__(
        self,
        gather: Callable[[Budget], Steps],
        budget: Budget,
        revise: Revise,
        show_progress: Callable[[float], None],
    ) -> None:
        self.done = Count()
        self._gather = gather
        self._budget = budget
        self._revise = revise
        self._show_progress = show_progress
        self._rest: list[Steps] = []  # of the chunk in which a budget was met

    def training(self) -> Iterator[Steps]:
        while not self._has_met(self._budget.training()):
            yield from self._until(self._budget.training())
            self._budget = self._revise(self._budget, self.done, True) or self._budget

    def held_out(self) -> Iterator[Steps]:
        while True:
            yield from self._until(self._budget)
            self._budget = self._revise(self._budget, self.done, False) or self._budget
            if self._has_met(self._budget):
                return

    def _has_met(self, budget: Budget) -> bool:
        return self.done.episodes > 0 and budget.is_met(self.done.steps, self.done.episodes)

    def _until(self, budget: Budget) -> Iterator[Steps]:
        is_met = self._has_met(budget)
        while not is_met:
            steps = self._rest.pop() if self._rest else self._gather(self._budget)
            n_rows = budget.rows_until_met(self.done, steps)
            is_met = n_rows is not None
            if n_rows is not None and n_rows < len(steps.ends):
                self._rest.append(steps.rows(slice(n_rows, None)))
                steps = steps.rows(slice(n_rows))
            self.done.add(steps)
            self._show_progress(self._budget.share(self.done))
            yield steps
