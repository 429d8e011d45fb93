"""What an agent keeps, what it sends, and what it does with what it hears."""

from collections.abc import Callable
from typing import NamedTuple

Vectors = tuple[float, ...]
"""One entry of each vector that an agent keeps, sends or hears.

Rules treat all entries alike, so they read as equations on whole vectors, and run on arrays too.
"""


class Step(NamedTuple):
    """The numbers that all agents know in this time step."""

    size: float
    constant: float  # whatever else the scheme needs, such as the batch size


class Scheme(NamedTuple):
    """The rules of one method. With each sample an agent finds its direction g, and then

        kept = learn(kept, g, step)             if there is such a rule
        kept = merge(kept, heard, g, step)      if a round is due

    where `heard` is the weighted sum of its own message and its neighbours'.

    Attributes:
        keeps: the names of the vectors that an agent keeps, with its weights first.
        n_sent: the number of vectors in a message.
        send: makes the message. Without it, the first `n_sent` kept vectors go as they are.
    """

    keeps: tuple[str, ...]
    merge: Callable[[Vectors, Vectors, float, Step], Vectors]
    learn: Callable[[Vectors, float, Step], Vectors] | None = None
    n_sent: int = 1
    send: Callable[[Vectors, Step], Vectors] | None = None
