"""Where a network's agents live. This is one process; `ranks.py` spreads them over several."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from marlpe._core.arrays import Floats
from marlpe.critics.graphs.rounds import Links


class Placement:
    """A process that holds every agent.

    Attributes:
        agents: the places of this process's agents, among all.
        links: the same for the links that end at them, each agent's own included.
        n_ghosts: the agents elsewhere that those here listen to.
    """

    comm: Any = None
    agents = links = slice(None)
    n_ghosts, is_first = 0, True

    def together(self) -> AbstractContextManager[None]:
        """A block that all processes run, and that raises in all if it does in one."""
        return nullcontext()

    def share(self, value: Any) -> list[Any]:
        """The value that each process has."""
        return [value]

    def gather(self, array: Floats, axis: int = 0) -> Floats:
        """An array over agents or links, with every process's part."""
        return array

    def require_same(self, **facts: Any) -> None:
        """Refuse facts that differ between processes."""

    def begin(self, n_rounds: int, n_vectors: int, width: int) -> None:
        """Announce rounds with padded messages of this size."""

    def local(self, links: Links) -> Links:
        """The part of some rounds that concerns the agents here."""
        return links
