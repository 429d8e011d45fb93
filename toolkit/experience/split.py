"""The split of a run into the steps that a critic learns from, and those that are held out."""

from collections.abc import Callable, Iterator

from marlpe._core.steps import Steps
from marlpe.experience.budget import Budget, Count


class TrainingSplit:
    """Gives a run's chunks in two parts, cut where an episode ends. Take the training part first.

    Args:
        gather: gives the next chunk of a run with this budget. It may reach past the budget.
        needs_more: whether the episodes given so far call for more, if the budget can be extended.
        show_progress: gets the share of the budget that is done.

    Attributes:
        done: all that has been given so far.
    """

    def __init__(
        self,
        gather: Callable[[Budget], Steps],
        budget: Budget,
        needs_more: Callable[[], bool],
        show_progress: Callable[[float], None],
    ) -> None:
        self.done = Count()
        self._gather = gather
        self._budget = budget
        self._needs_more = needs_more
        self._show_progress = show_progress
        self._rest: list[Steps] = []  # of the chunk in which a budget was met

    def training(self) -> Iterator[Steps]:
        yield from self._until(self._budget.training())
        while self._extend():
            yield from self._until(self._budget.training())

    def held_out(self) -> Iterator[Steps]:
        yield from self._until(self._budget)
        while self._extend():
            yield from self._until(self._budget)

    def _until(self, budget: Budget) -> Iterator[Steps]:
        is_met = self.done.episodes > 0 and budget.is_met(self.done.steps, self.done.episodes)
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

    def _extend(self) -> bool:
        """Extend the budget if that is allowed and needed, and tell whether it was."""
        extended = self._budget.extended(self.done)
        if extended is None or not self._needs_more():
            return False
        self._budget = extended
        return True
