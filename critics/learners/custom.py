"""Schemes of your own, in plain Python and NumPy."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe.critics.base.python_loop import plain_loop, write
from marlpe.critics.base.td import TDCritic
from marlpe.critics.graphs.guarantees import Needs
from marlpe.critics.kernels.state import RUNNING
from marlpe.critics.rules.scheme import Scheme, Step, Vectors

_SEQUENCE = tuple | list
_TAKEN = {*RUNNING, "traces", "pending", "mean_weights", "traffic", "agents"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CustomTD(TDCritic):
    """The base of your own TD schemes. As it stands, it is local TD.

    Name what an agent `keeps`, and override any of the three rules. With every sample,

        kept = self.learn(kept, g, step)
        kept = self.merge(kept, W @ self.send(kept, step), g, step)    every `local_steps` samples

    `kept` is a tuple of (N, d) arrays, which start at zero, and g is the TD direction, (N, d).
    Row i belongs to agent i, and rules must not combine rows. `step.size` is the step size, and
    `step.time` counts 0, 1, 2, ... Annotated class attributes become keyword arguments.

    Attributes:
        keeps: the names of the vectors, with the weights first.
        pushes: hear shares as in push-sum, and so serve directed graphs and lost messages. The
            last vector kept and the last sent is then the mass, which starts at 1.
        local_steps: the samples between rounds.
    """

    keeps: ClassVar[tuple[str, ...]] = ("weights",)
    pushes: ClassVar[bool] = False
    local_steps: int = 1
    _make_loop = plain_loop

    def start(self, kept: Vectors) -> Vectors:
        """What an agent keeps at first, given its initial weights followed by zeros."""
        return kept

    def learn(self, kept: Vectors, g: Floats, step: Step) -> Vectors:
        """What an agent keeps after a sample."""
        return kept[0] + step.size * g, *kept[1:]

    def send(self, kept: Vectors, step: Step) -> Vectors:
        """The vectors in its message."""
        return (kept[0],)

    def merge(self, kept: Vectors, heard: Vectors, g: Floats, step: Step) -> Vectors:
        """What it keeps after a round. `heard` has the weighted sum of each vector sent."""
        return heard[0], *kept[1:]

    def floats_a_message(self) -> int:
        """What `traffic` counts for one message. Override it if you compress."""
        return super()._message_length

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & cls.__dataclass_fields__.keys() - {"keeps", "pushes"}:
            cls.__annotations__.setdefault(name, Any)  # so that `local_steps = 5` is a new default
        for name in ("keeps", "pushes"):
            cls.__annotations__.pop(name, None)
        dataclass(frozen=True, eq=False, repr=False, kw_only=True)(cls)

    def __post_init__(self) -> None:
        names = self.keeps
        is_text = isinstance(names, _SEQUENCE) and all(isinstance(n, str) for n in names)
        if not (is_text and len(set(names)) == len(names) > self.pushes):
            raise ValueError(
                f"keeps must be a tuple of distinct names such as ('weights', 'velocity'), which "
                f"ends with a mass if the scheme pushes, got {names!r:.80}"
            )
        checks.integer("local_steps", self.local_steps)
        super().__post_init__()
        if taken := set(names) & (_TAKEN | self._identity().keys()):
            raise ValueError(f"keeps has the name {taken.pop()!r}, which is in use: choose another")
        kept = self._memory.kept[..., : self._n_entries]
        write(kept, self._checked("start", len(kept))(tuple(kept.copy())))

    @cached_property
    def scheme(self) -> Scheme:  # type: ignore[override]
        ones = tuple(np.ones((len(self.keeps), self._n_rows, self._n_entries)))
        n_kept, n_sent = len(ones), len(self._checked("send", None)(ones, Step(0.1, 0.0, 0)))
        return Scheme(
            keeps=tuple(self.keeps),
            learn=self._checked("learn", n_kept),
            send=self._checked("send", n_sent),
            merge=self._checked("merge", n_kept),
            n_sent=n_sent,
            pushes=self.pushes,
        )

    def _checked(self, rule: str, count: int | None) -> Callable[..., Vectors]:
        """The rule of that name, with an error for any result but `count` vectors."""
        shape, name = (self._n_rows, self._n_entries), getattr(self, rule).__qualname__
        critic = weakref.proxy(self)  # which keeps the result, and would otherwise outlive its use
        allowed = shape, (shape[0], 1), ()

        def checked(*arguments: Any) -> Vectors:
            vectors = getattr(critic, rule)(*arguments)
            is_tuple = isinstance(vectors, _SEQUENCE)
            if not (is_tuple and len(vectors) == (count or len(vectors)) > 0):
                raise ValueError(
                    f"{name} must return a tuple of {count or 'one or more'} arrays, as in "
                    f"`return (w,)`, got {len(vectors) if is_tuple else type(vectors).__name__}"
                )
            for vector in vectors:
                if vector is None or np.shape(vector) not in allowed:
                    got = None if vector is None else f"the shape {np.shape(vector)}"
                    raise ValueError(f"{name} returned {got}: expected an array of shape {shape}")
            return tuple(vectors)

        return checked

    def _remedy(self) -> str:
        return f"check that the rules give no NaN, then {super()._remedy()}"

    def _period(self) -> int:
        return self.local_steps

    @property
    def _needs(self) -> Needs:  # type: ignore[override]
        return Needs.SHARES if self.pushes else Needs.BALANCE

    @property
    def _message_length(self) -> int:
        return checks.integer("floats_a_message()", self.floats_a_message(), 0)
