"""What every estimator does."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from marlpe._core.steps import Steps
from marlpe.critics import Critic

Columns = dict[str, NDArray[Any]]  # by name, each (E,): a row for each episode, in their order
RETURN_COLUMNS = {True: "discounted_return", False: "return"}  # by whether they are discounted


class Estimator(ABC):
    """Reads all steps of an evaluation in order, with features in place of states.

    Steps come in chunks that are never empty, and that may start and stop within an episode. A run
    can have 10^8 episodes, so keep a few numbers for each. What is wider than that, such as a
    number for each agent or feature, goes into running sums.
    """

    @abstractmethod
    def add(self, steps: Steps) -> None:
        """Take in a chunk."""

    def add_held_out(self, steps: Steps, critic: Critic) -> None:
        """Take in a chunk that the trained critic has not seen. These follow all the others."""
        self.add(steps)

    def by_episode(self) -> Columns:
        """Its columns, for the episodes that have ended."""
        return {}


def return_column(name: Hashable) -> str:
    """That of an agent's or a team's undiscounted return, which is never `discounted_return`."""
    return "discounted__return" if name == "discounted" else f"{name}_return"


def info_column(key: str) -> str:
    """That of a key of `info`: the key itself, unless marlpe has a column like that."""
    is_ours = key in ("seed", "length", "return", "win", "draw", "policy", "task", "training_seed")
    return f"info_{key}" if is_ours or key.endswith(("_return", "_policy")) else key
