"""The form of messages, and their count."""

from dataclasses import dataclass
from typing import NamedTuple

from marlpe.critics.graphs.rounds import Weighting

FLOAT_BITS = 64


@dataclass(frozen=True)
class Traffic:
    """What has been sent.

    Attributes:
        rounds: the times that all agents spoke to their neighbours.
        messages: one for each round and each direction of each link that was up, lost or not.
        floats: the numbers in those messages.
        bits: their size. That is 64 for each number, unless the network is `compressed`.
    """

    rounds: int = 0
    messages: int = 0
    floats: int = 0
    bits: int = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.bits is None:
            object.__setattr__(self, "bits", FLOAT_BITS * self.floats)


class Tally:
    """A running count of traffic. What a critic's tally adds also goes to its network's.

    Attributes:
        counts: the fields of `Traffic`.
    """

    def __init__(self, parent: "Tally | None" = None) -> None:
        self.counts = (0, 0, 0, 0)
        self._parent = parent

    def add(self, rounds: int, messages: int, floats: int, bits: int | None = None) -> None:
        if bits is None:
            bits = FLOAT_BITS * floats
        old = self.counts
        self.counts = old[0] + rounds, old[1] + messages, old[2] + floats, old[3] + bits
        if self._parent is not None:
            self._parent.add(rounds, messages, floats, bits)

    def move_to(self, counts: tuple[int, int, int, int]) -> None:
        """Add or take back whatever gives these counts."""
        self.add(*(new - old for new, old in zip(counts, self.counts, strict=True)))


class MessageForm(NamedTuple):
    """What an agent sends in each round, and how its neighbours weigh that."""

    weighting: Weighting
    length: int  # of each vector
    n_vectors: int = 1
    has_mass: bool = False  # the last vector is push-sum's mass: one number, repeated

    @property
    def width(self) -> int:
        """k, the length of the vectors end to end."""
        return self.n_vectors * self.length

    @property
    def floats(self) -> int:
        """What `Traffic` counts for one message."""
        return self.width - self.length + 1 if self.has_mass else self.width
