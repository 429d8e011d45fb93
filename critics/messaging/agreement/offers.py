"""What a protocol for averaging is asked, and what it answers."""

from collections.abc import Callable
from typing import NamedTuple

from marlpe._core.arrays import Floats
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.messages import Traffic
from marlpe.critics.messaging.placement import Placement


class Request(NamedTuple):
    """An averaging, without the values. So its traffic cannot depend on anyone's rewards."""

    topology: Topology
    placement: Placement
    first_round: int  # which decides the faults
    width: int  # k, the numbers that each agent has
    tol: float
    minimize: str


class Offer(NamedTuple):
    """What a protocol would send, and the function that then gives each agent's result."""

    traffic: Traffic
    outcome: Callable[[Floats], Floats]  # (N, k) -> (N, k), for the agents in this process


Protocol = Callable[[Request, int], Offer | None]
"""Gives `None` if it does not suit the network, or would take more than so many rounds.

Faults are seeded, so a dry run meets the same ones as the messages will.
"""
