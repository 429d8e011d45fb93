"""Schemes of your own, in plain Python and NumPy."""

from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, ClassVar

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Flags, Floats, Integers, as_finite, limited_zeros
from marlpe.critics.base.td import TDCritic
from marlpe.critics.base.td_errors import Found
from marlpe.critics.base.transaction import Save
from marlpe.critics.graphs.guarantees import Guarantee
from marlpe.critics.graphs.links import Links
from marlpe.critics.graphs.uniforms import uniform_rows
from marlpe.critics.kernels.custom.rules import RULES, CompiledRules, RuleRaised
from marlpe.critics.kernels.custom.sweep import custom_sweep, hear_round, n_spare
from marlpe.critics.kernels.loop import NO_ERRORS, TDLoop
from marlpe.critics.kernels.state import RUNNING
from marlpe.critics.messaging.channel import ESTIMATES, PENDING
from marlpe.critics.messaging.messages import FLOAT_BITS
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.scheme import Scheme, Step, Vectors, rounds_due

_TAKEN = {*RUNNING, PENDING, "traces", "mean_weights", "traffic", "agents"}
_MOST_STEPS = 2048  # in a block, after which rules that were slow may be compiled
_FIRST_STREAM = 2**31  # of random numbers: far from those of a network with the same seed


def _in_python(*arguments: Any) -> Any:
    raise NotImplementedError("the rules of a CustomTD are its methods")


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
        seed: of the numbers that `random` gives.
    """

    keeps: ClassVar[tuple[str, ...]] = ("weights",)
    pushes: ClassVar[bool] = False
    local_steps: int = 1
    seed: int = 0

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

    def is_sent(self, kept: Vectors, step: Step) -> Any:
        """Which entries of each vector are sent, as flags that broadcast to (N, d).

        The rest are heard as 0, and an agent that sends none sends no message. A plain `False`
        calls off the round, with its `send` and `merge`: all agents must decide that alike.
        """
        return True

    def floats_a_message(self) -> int:
        """What `traffic` counts for every message, if not the entries that are sent."""
        return self._channel.floats

    def bits_a_message(self, floats: Integers) -> Any:
        """What `traffic` counts for messages of so many numbers. Override it if you round them."""
        return FLOAT_BITS * floats

    def random(self, step: Step, draw: int = 0, *, shared: bool = False) -> Floats:
        """Uniform numbers in [0, 1), (N, d), that follow from `seed`, the time step and `draw`.

        So all rules of a time step get the same, and another `draw` gives others. With `shared`,
        all agents' rows are alike, as if they had agreed on a seed.
        """
        seed = checks.integer("seed", self.seed, 0)
        stream = _FIRST_STREAM + 2 * checks.integer("draw", draw, 0) + bool(shared)
        time = int(step.time)
        if shared:
            return uniform_rows(seed, stream, time, 1, self._n_entries).repeat(self._n_rows, 0)
        first = time * self.network.n_agents + (self._placement.agents.start or 0)
        return uniform_rows(seed, stream, first, self._n_rows, self._n_entries)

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
        return Scheme(tuple(self.keeps), _in_python, n_sent=len(message), pushes=self.pushes)

    # The way of the samples: each block goes to the compiled rules, or pauses for those in Python.

    @wraps(TDCritic.update)
    def update(self, *samples: Any, **named: Any) -> None:
        try:
            return super().update(*samples, **named)
        except RuleRaised:
            pass  # Python raises the rule's own error, or else goes on where compiled code cannot
        with self._rules.set_aside():
            return super().update(*samples, **named)

    def _learn(self, samples: Samples, save: Save, errors: Floats = NO_ERRORS) -> Found:
        self._uncounted[...] = 0
        self._rules.expect(len(samples.rewards))
        found = super()._learn(samples, save, errors)
        if self._has_own_messages:
            self._tally.add(0, *np.sum(self._placement.share(self._uncounted), 0).tolist())
        # No TD error has yet shown what the last step's rules gave.
        for array in (self._kept, *self._channel.held.values()):
            if not np.isfinite(array).all():
                raise self._divergence(samples, self._td.time() - 1)
        return found

    def _run_block(self, block: Samples, errors: Floats) -> int | None:
        self._rules.open_block(self)
        diverged_at = super()._run_block(block, errors)
        self._rules.close_block(len(block.rewards))
        return diverged_at

    @cached_property
    def _rules(self) -> CompiledRules:
        names: tuple[str, ...] = ("learn",) if self._has_own_messages else tuple(RULES)
        if not self._placement.has_all_agents:  # one process could not take a call back alone
            names = ()
        return CompiledRules(self, (self._n_rows, self._n_entries), names)

    @property
    def _loop(self) -> TDLoop:
        is_fused = self._rules.has_all and self._channel.has_weights
        return self._fused_loop if is_fused else self._pausing_loop

    @cached_property
    def _fused_loop(self) -> TDLoop:
        return self._new_loop(self._channel.links)

    @cached_property
    def _pausing_loop(self) -> TDLoop:
        return self._new_loop(None)

    def _new_loop(self, links: Links | None) -> TDLoop:
        settings = self._loop_settings._replace(constants=self._rules.constants)
        n_sent = self.scheme.n_sent
        spare = n_spare(len(self.keeps), n_sent)
        return TDLoop(lambda _: custom_sweep(), n_sent, spare, settings, self._td, links)

    def _talks_in_python(self) -> bool:
        return not self._rules.has_all

    def _in_pause(self) -> None:
        if self._rules.has_all:
            return super()._in_pause()
        time, step_size = self._pausing_loop.last_step()
        step = Step(step_size, time, self.local_steps)
        has_learned = self._rules.has_learn
        if not has_learned:
            self._apply(self.learn, self._vectors, self._direction_now.copy(), step)
        if rounds_due(step.period, time, 1):
            self._hold_round(step)
        if has_learned:  # the other rules may have changed what it reads
            self._rules.check_learn(self)
        return None

    def _hold_round(self, step: Step) -> None:
        loop, channel, outbox = self._pausing_loop, self._channel, self._outbox
        is_sent = self.is_sent(_copies(self._vectors), step) if self._has_own_messages else True
        if not np.ndim(is_sent) and not _checked_flags(is_sent, ()):
            self._placement.with_neighbours(np.hstack(outbox))  # other processes expect a message
            return
        self._apply(self.send, outbox, step)
        if self._has_own_messages:
            message = np.hstack(outbox)
            self._exchange_part(message, _checked_flags(is_sent, outbox[0].shape))
            loop.outbox[...] = message.reshape(loop.outbox.shape)
        elif channel.has_weights:
            hear_round(channel.links, channel.take_weights(1), loop.buffers)
        else:
            super()._in_pause()
        self._apply(self.merge, self._vectors, _copies(outbox), self._direction_now.copy(), step)

    def _exchange_part(self, message: Floats, is_sent: Flags) -> None:
        """Exchange only these entries of each vector, and count them as the scheme says."""
        channel = self._channel
        entries = np.tile(is_sent, self.scheme.n_sent)
        if self.pushes:  # the mass is one number, and goes with any message
            entries[:, -self._n_entries :] = is_sent.any(1, keepdims=True)
        message[~entries] = 0
        if channel.held.keys() & {ESTIMATES, PENDING}:  # its links then make messages of their own
            message[...] = channel.exchange(message)
            return
        self._uncounted[...] += self._traffic_of(entries[:, : channel.form.floats])
        rounds, messages, floats, bits = self._tally.counts
        message[...] = channel.exchange(message)
        self._tally.move_to((rounds + 1, messages, floats, bits))

    def _traffic_of(self, entries: Flags) -> Integers:
        """The messages, floats and bits that the agents here are about to send."""
        copies, floats = self._channel.next_messages(entries)
        copies = copies * (floats > 0)
        stated = checks.integer("floats_a_message()", self.floats_a_message(), 0)
        if stated != self._channel.floats:
            floats = np.full_like(floats, stated)
        bits = _checked_bits(self.bits_a_message(floats.copy()), floats.shape)
        return np.array([copies.sum(), copies @ floats, copies @ bits])

    @cached_property
    def _has_own_messages(self) -> bool:
        """Whether the scheme says what is sent, or what that counts for."""
        names = ("is_sent", "floats_a_message", "bits_a_message")
        return any(getattr(type(self), name) is not getattr(CustomTD, name) for name in names)

    @cached_property
    def _uncounted(self) -> Integers:
        """What the agents here have sent in this call. Processes can pool that only at its end."""
        return np.zeros(3, int)

    @cached_property
    def _most_steps(self) -> int:
        if self._has_own_messages and self._silences_crashed:
            return 1  # where rounds can be called off, the step of a crash is not known ahead
        return min(super()._most_steps, _MOST_STEPS)

    @cached_property
    def _vectors(self) -> Vectors:
        """Views of what the agents keep."""
        return tuple(self._kept)

    @cached_property
    def _outbox(self) -> Vectors:
        """In a pause, views of the vectors that are sent, and then of those that are heard."""
        return tuple(self._pausing_loop.outbox.swapaxes(0, 1))

    @cached_property
    def _direction_now(self) -> Floats:
        """In a pause, a view of g."""
        return self._pausing_loop.buffers.before[0, :, : self._n_entries]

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


def _checked_flags(is_sent: Any, shape: tuple[int, ...]) -> Flags:
    flags = np.asarray(is_sent)
    if flags.dtype != bool or flags.shape not in (shape, shape[1:], (*shape[:1], 1), ()):
        raise ValueError(
            "is_sent must return True, False, or flags of the shape (N, d), (N, 1) or (d,), got "
            f"{flags.dtype} of the shape {flags.shape}"
        )
    return np.broadcast_to(flags, shape)


def _checked_bits(given: Any, shape: tuple[int, ...]) -> Integers:
    """Each message's, rounded up."""
    bits = as_finite("the result of bits_a_message", given)
    if bits.shape not in (shape, ()) or bits.min() < 0:
        raise ValueError(
            f"bits_a_message must return a number of at least 0 for each message, got {given!r:.80}"
        )
    return np.broadcast_to(np.ceil(bits).astype(int), shape)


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
