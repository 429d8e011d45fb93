"""Schemes of your own, in plain Python and NumPy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats, limited_zeros
from marlpe._core.compiling import rule
from marlpe.critics.base.td import TDCritic
from marlpe.critics.base.td_errors import Found
from marlpe.critics.base.transaction import Save
from marlpe.critics.graphs.guarantees import Guarantee
from marlpe.critics.kernels.loop import NO_ERRORS, TDLoop
from marlpe.critics.kernels.state import RUNNING
from marlpe.critics.messaging.channel import PENDING
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.scheme import NoConstants, Scheme, Step, Vector, Vectors, rounds_due

_TAKEN = {*RUNNING, PENDING, "traces", "mean_weights", "traffic", "agents"}


@rule
def _keep(kept: Vectors, heard: Vectors, g: Vector, step: Step) -> Vectors:
    return kept


# The compiled loop runs this scheme, which does nothing, and pauses after every time step. The
# user's rules then run in Python.
_IDLE = Scheme(keeps=("weights",), merge=_keep)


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
    _has_python_rules = True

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
        return self._channel.floats

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & cls.__dataclass_fields__.keys() - {"keeps", "pushes"}:
            cls.__annotations__.setdefault(name, Any)  # so that `local_steps = 5` is a new default
        for name in ("keeps", "pushes"):
            cls.__annotations__.pop(name, None)
        dataclass(frozen=True, eq=False, repr=False, kw_only=True)(cls)

    def __post_init__(self) -> None:
        names = self.keeps
        if not (_are_distinct_names(names) and len(names) >= (2 if self.pushes else 1)):
            raise ValueError(
                f"keeps must be a tuple of distinct names such as ('weights', 'velocity'), which "
                f"ends with a mass if the scheme pushes, got {names!r:.80}"
            )
        checks.integer("local_steps", self.local_steps)
        super().__post_init__()
        if taken := set(names) & {*_TAKEN, *self._identity(), *self._channel.held}:
            raise ValueError(f"keeps has the name {taken.pop()!r}, which is in use: choose another")
        self._apply(self.start, self._vectors)

    @cached_property
    def scheme(self) -> Scheme:  # type: ignore[override]
        """The shape of the scheme. Its rules are this class's methods."""
        ones = tuple(1 + limited_zeros((len(self.keeps), self._n_rows, self._n_entries)))
        message = self.send(ones, Step(0.1, 0, self.local_steps))
        _check_result(self.send, message, None, ones[0].shape)
        return _IDLE._replace(keeps=tuple(self.keeps), n_sent=len(message), pushes=self.pushes)

    @cached_property
    def _loop(self) -> TDLoop:
        settings = self._loop_settings._replace(period=1)
        return TDLoop(_IDLE, settings, NoConstants, self._td, links=None)

    def _in_pause(self) -> None:
        time, step_size, g = self._loop.last_step()
        step = Step(step_size, time, self.local_steps)
        self._apply(self.learn, self._vectors, g.copy(), step)
        if rounds_due(step.period, time, 1):
            message, vectors_sent = self._outbox
            self._apply(self.send, vectors_sent, step)
            floats = checks.integer("floats_a_message()", self.floats_a_message(), 0)
            message[...] = self._channel.exchange(message, floats)
            self._apply(self.merge, self._vectors, _copies(vectors_sent), g, step)

    @cached_property
    def _vectors(self) -> Vectors:
        """Views of what the agents keep."""
        return tuple(self._kept)

    @cached_property
    def _outbox(self) -> tuple[Floats, Vectors]:
        """Room for the agents' messages, (N, k), and a view of each vector in them."""
        message = np.zeros((self._n_rows, self._channel.form.width))
        return message, tuple(np.hsplit(message, self.scheme.n_sent))

    def _learn(self, samples: Samples, save: Save, errors: Floats = NO_ERRORS) -> Found:
        found = super()._learn(samples, save, errors)
        # No TD error has yet shown what the last step's rules gave.
        for array in (self._kept, *self._channel.held.values()):
            if not np.isfinite(array).all():
                raise self._divergence(samples, self._td.time() - 1)
        return found

    def _apply(self, method: Any, results: Vectors, *arguments: Any) -> None:
        """Call a rule on what the agents keep, and write its vectors to `results`."""
        vectors = method(_copies(self._vectors), *arguments)
        _check_result(method, vectors, len(results), results[0].shape)
        for k, result in enumerate(results):
            result[...] = vectors[k]

    def _remedy(self) -> str:
        return f"check that the rules give no NaN, then {super()._remedy()}"

    def _period(self) -> int:
        return self.local_steps

    @property
    def _needs(self) -> Guarantee:  # type: ignore[override]
        return Guarantee.SHARES if self.pushes else Guarantee.MEAN


def _are_distinct_names(names: Any) -> bool:
    is_text = isinstance(names, tuple | list) and all(isinstance(name, str) for name in names)
    return is_text and len(set(names)) == len(names)


def _copies(vectors: Vectors) -> Vectors:
    """A rule may change its arguments, or return them in another order."""
    return tuple(map(np.ndarray.copy, vectors))


def _check_result(method: Any, vectors: Any, count: int | None, shape: tuple[int, ...]) -> None:
    """Refuse all but `count` vectors, if that is given. A number or a column does for a vector."""
    is_tuple = isinstance(vectors, (tuple, list))
    if not (is_tuple and vectors and count in (None, len(vectors))):
        raise ValueError(
            f"{method.__qualname__} must return a tuple of {count or 'one or more'} arrays, as in "
            f"`return (w,)`, got {len(vectors) if is_tuple else type(vectors).__name__}"
        )
    for vector in vectors:
        got = None if vector is None else np.shape(vector)
        if got != shape and got not in ((shape[0], 1), ()):
            returned = None if got is None else f"the shape {got}"
            raise ValueError(
                f"{method.__qualname__} returned {returned}: expected an array of shape {shape}"
            )
