"""All that a network has besides its weights: its faults, and how its agents talk."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from marlpe._core.arrays import Floats

Attack = str | Callable[[Floats], Any]

_FAULTS = ("link_failure", "message_loss", "delay", "asleep", "crashes")


class Conditions(NamedTuple):
    """How a network's rounds depart from its matrices. Checkpoints store these fields by name.

    Agents are named by their places in the network.
    """

    shuffle_seed: int | None = None  # each round takes one of the matrices at random
    gossip_seed: int | None = None  # each round has one random pair
    share: float | None = None  # of the agents that a server hears in a round, if there is one
    sampling_seed: int = 0
    link_failure: float = 0.0
    message_loss: float = 0.0
    fault_seed: int = 0
    delay: int = 0  # the most rounds that a message is late
    asleep: float = 0.0  # the chance that an agent misses a round
    crashes: tuple[tuple[int, int], ...] = ()  # an agent, and the first round that it misses
    masked: bool = False
    bits: int | None = None  # for each entry of a compressed vector
    keep: int | None = None  # the entries of a compressed vector that are sent
    liars: tuple[int, ...] = ()
    attack: Attack | None = None
    attack_seed: int = 0
    trim: int = 0  # the messages that each agent leaves out in a round

    @property
    def faults(self) -> dict[str, Any]:
        """The arguments of `Network.unreliable` that are set, but for the seed."""
        return {name: getattr(self, name) for name in _FAULTS if getattr(self, name)}

    @property
    def crash_rounds(self) -> set[int]:
        return {when for _, when in self.crashes}

    @property
    def compresses(self) -> bool:
        return bool(self.bits or self.keep)

    @property
    def drops_links(self) -> bool:
        """Whether a link can be down, with both its ends knowing."""
        return bool(self.link_failure or self.asleep or self.crashes)

    @property
    def arrival(self) -> float:
        """The chance that a link is up in a round, and that its message is not lost."""
        return (1 - self.link_failure) * (1 - self.asleep) ** 2 * (1 - self.message_loss)

    @property
    def least_wait(self) -> int:
        """The rounds for which an agent leaves even a punctual message unread.

        Compressed differences can be read only in order, and trimming compares all of a round's
        messages. Both then wait as long as a message can take.
        """
        return self.delay if self.compresses or self.trim else 0

    @property
    def mean_wait(self) -> float:
        """The rounds from sending a message to reading it."""
        return (self.least_wait + self.delay) / 2

    def among(self, places: Sequence[int]) -> Self:
        """Those of a network of only these agents, in this order."""
        new_place = {old: new for new, old in enumerate(places)}
        crashes = ((new_place[old], when) for old, when in self.crashes if old in new_place)
        liars = (new_place[old] for old in self.liars if old in new_place)
        return self._replace(crashes=tuple(sorted(crashes)), liars=tuple(sorted(liars)))

    def without_code(self) -> dict[str, Any]:
        """The fields, as files hold them. A user's function is only marked as one."""
        attack = {"function": None} if callable(self.attack) else self.attack
        return self._asdict() | {"attack": attack}
