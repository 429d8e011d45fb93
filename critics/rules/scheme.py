"""What an agent keeps, what it sends, and what it does with what it hears."""

from collections.abc import Callable
from typing import Any, NamedTuple

from marlpe._core.numerics.compiling import rule

Vector = Any
"""In compiled code, a few entries of one agent's vector. In Python, all agents' vectors, (N, d).

Rules treat all entries alike, so they read as equations on whole vectors either way. Compiled rules
can use + - * / and `np.maximum` on vectors; `kernels/simd.py` is the place to teach them more.
"""
Vectors = tuple[Vector, ...]


class NoConstants(NamedTuple):
    """The constants of a scheme that has none."""


class Step(NamedTuple):
    """The numbers that all agents know in this time step."""

    size: float
    time: int  # 0, 1, 2, ...
    period: int  # the time steps from one round to the next; 0 if there are no rounds
    constants: Any = NoConstants()  # the scheme's own, as a named tuple of floats


class Scheme(NamedTuple):
    """The rules of one method. With each sample an agent finds its direction g, and then

        kept = learn(kept, g, step)             if there is such a rule
        kept = merge(kept, heard, g, step)      if a round is due

    where `heard` is the weighted sum of its own message and its neighbours'. Under the automatic
    step, g comes divided by the largest |phi|^2. With a `learn`, a compiled `merge` gets g = 0.

    Attributes:
        keeps: the names of the vectors that an agent keeps, with its weights first.
        n_sent: the number of vectors in a message.
        send: makes the message. Without it, the first `n_sent` kept vectors go as they are.
        talks_first: the round comes before the direction is found.
        pushes: agents send shares, none of which the network loses for good. The last vector
            kept and the last sent is then the mass, which starts at 1.
    """

    keeps: tuple[str, ...]
    merge: Callable[[Vectors, Vectors, Vector, Step], Vectors]
    learn: Callable[[Vectors, Vector, Step], Vectors] | None = None
    n_sent: int = 1
    send: Callable[[Vectors, Step], Vectors] | None = None
    talks_first: bool = False
    pushes: bool = False

    def check_rules(self, step: Step) -> None:
        """Refuse a rule that gives too few or too many vectors. Kernels would not notice."""
        kept = (1.0,) * len(self.keeps)
        results = {"merge": (self.merge(kept, (1.0,) * self.n_sent, 1.0, step), len(kept))}
        if self.learn:
            results["learn"] = self.learn(kept, 1.0, step), len(kept)
        if self.send:
            results["send"] = self.send(kept, step), self.n_sent
        for name, (vectors, count) in results.items():
            if len(vectors) != count:
                raise ValueError(f"{name} must return {count} vectors, got {len(vectors)}")


@rule
def rounds_due(period: int, first: int, count: int) -> int:
    """The rounds in `count` time steps from the step `first`."""
    return (first + count) // period - first // period if period else 0
