"""All that a network has besides its weights: its faults, and how its agents talk."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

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

    @property
    def faults(self) -> dict[str, Any]:
        """The arguments of `Network.unreliable` that are set, but for the seed."""
        return {name: getattr(self, name) for name in _FAULTS if getattr(self, name)}

    def among(self, places: Sequence[int]) -> Self:
        """Those of a network of only these agents, in this order."""
        new_place = {old: new for new, old in enumerate(places)}
        crashes = ((new_place[old], when) for old, when in self.crashes if old in new_place)
        return self._replace(crashes=tuple(sorted(crashes)))
