"""Which of a user's rules run compiled. They are compiled once a run is long enough to repay it."""

import dis
import logging
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import thread_time
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba.core import event

from marlpe.critics.kernels.custom import sweep

PATIENCE = 1.0, 2.5
"""The seconds in Python that are worth compiling for: on entries, and if that fails, on arrays.

A long rule takes longer to compile, and needs more in proportion.
"""

RULES = {"learn": sweep.LEARN_AT, "merge": sweep.MERGE_AT, "send": sweep.SEND_AT}
_SHORT_RULE = 400  # bytes of code: some five lines
_SLOW_TO_COMPILE = {dis.opmap.get(name) for name in ("STORE_SUBSCR", "STORE_SLICE")}
_FASTEST_STEP = 5e-6  # seconds, with any rules in Python

_log = logging.getLogger("marlpe")


class _History:
    """What this process knows of one class. Its critics share their compiled rules."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Any]] = defaultdict(list)  # one for each set of lookups
        self.failures: Counter[str] = Counter()
        self.seconds = 0.0  # in Python
        self.is_steady = True  # no rule has been outdated within a call


_histories: WeakKeyDictionary[type, dict[Any, _History]] = WeakKeyDictionary()

_numba_timer = event.TimingListener()
event.register("numba:compiler_lock", _numba_timer)


def _time_in_numba() -> float:
    """In compiling or loading kernels. A block with any of that says nothing of a rule's speed."""
    return _numba_timer.duration if _numba_timer.done else 0.0


class RuleRaised(Exception):
    """A rule has raised where all are compiled. Take the call back, and make it again in Python."""


class CompiledRules:
    """Those of one critic, whose vectors have this shape.

    Args:
        names: those that may be compiled: the first so many of `RULES`.

    Attributes:
        constants: what tells the sweep of them.
        has_all: whether all three are compiled in this block of time steps.
    """

    def __init__(self, critic: Any, shape: tuple[int, int], names: tuple[str, ...]) -> None:
        self.constants = np.zeros(sweep.N_CONSTANTS)
        self.constants[sweep.N_ENTRIES] = shape[1]
        self.has_all = False
        self._class_name = type(critic).__name__
        self._shape = shape
        self._names = names
        by_form = _histories.setdefault(type(critic), defaultdict(_History))
        self._history = by_form[len(critic.scheme.keeps), critic.scheme.n_sent]
        self._seconds_a_step = _FASTEST_STEP
        self._steps_ahead = 0
        self._opened_with_learn = False
        self._n_handed_back = 0  # never reset, which bounds the memory that raising leaks
        self._blocks_of_rest = 0  # in Python, before the compiled rules are tried again

    @property
    def has_learn(self) -> bool:
        """Whether `learn` is compiled. If it raises, the sweep hands it back to Python."""
        return bool(self.constants[sweep.LEARN_AT])

    def expect(self, n_steps: int) -> None:
        """Say how many time steps a call brings."""
        self._steps_ahead = n_steps

    def open_block(self, critic: Any) -> None:
        """Take the compiled rules that are right for the critic now. Compile any that are due."""
        self.constants[: sweep.N_ENTRIES] = 0
        names = () if self._blocks_of_rest or _acts_on_float_errors() else self._names
        self._blocks_of_rest = max(self._blocks_of_rest - 1, 0)
        n_taken = 0
        for name in names:
            callback = self._find(critic, name) or self._compile(critic, name)
            if callback is None:
                break
            callback.write(critic, self.constants[RULES[name] :])
            n_taken += 1
        self._opened_with_learn = n_taken > 0
        self.has_all = n_taken == len(RULES)
        if not self.has_all:
            self._opened_at = thread_time()  # not the clock: a busy machine slows compiling too
            self._numba_before = _time_in_numba()

    def check_learn(self, critic: Any) -> None:
        """Within a block, after code in Python: is `learn` still right for the critic?"""
        if callback := self._find(critic, "learn"):
            callback.write(critic, self.constants[sweep.LEARN_AT :])
        else:
            self.constants[sweep.LEARN_AT] = 0
            self._history.is_steady = False

    def close_block(self, n_steps: int) -> None:
        self._steps_ahead -= n_steps
        if self.constants[sweep.HAS_RAISED] or (self._opened_with_learn and not self.has_learn):
            # Try ever more seldom: each raise wastes time, and Numba leaks the rule's arrays.
            self._blocks_of_rest = 2**self._n_handed_back
            self._n_handed_back += 1
            _log.info("%s: a compiled rule could not go on, so Python takes over", self._class_name)
        if self.constants[sweep.HAS_RAISED]:
            self.constants[sweep.HAS_RAISED] = False
            raise RuleRaised
        if n_steps and not self.has_all and _time_in_numba() == self._numba_before:
            seconds = thread_time() - self._opened_at
            self._history.seconds += seconds
            self._seconds_a_step = seconds / n_steps

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Within this, all rules run in Python."""
        names, self._names = self._names, ()
        try:
            yield
        finally:
            self._names = names

    def _find(self, critic: Any, name: str) -> Any:
        for callback in reversed(self._history.callbacks[name]):
            if callback.lookups.still_hold(critic):
                return callback
        return None

    def _compile(self, critic: Any, name: str) -> Any:
        history = self._history
        # Time behind only hints at time ahead. It counts for less each time that a rule has had to
        # be compiled anew, or a global that keeps changing would keep the compiler busy.
        behind = history.seconds / 2 ** (1 + len(history.callbacks[name]))
        ahead = self._steps_ahead * self._seconds_a_step if history.is_steady else 0
        if behind + ahead < min(PATIENCE):
            return None
        seconds = (behind + ahead) / _cost(getattr(critic, name))
        for patience in PATIENCE[history.failures[name] :]:
            if seconds < patience:
                break
            if callback := _attempt(critic, name, self._shape, not history.failures[name]):
                history.callbacks[name].append(callback)
                return callback
            history.failures[name] += 1
        return None


def _acts_on_float_errors() -> bool:
    """Whether `np.seterr` has asked for more than warnings, which compiled code cannot give."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


def _cost(rule: Any) -> float:
    """About how many times as long as a short rule this one takes to compile."""
    code = getattr(rule, "__code__", None)
    if code is None:
        return 1
    assigns_parts = not _SLOW_TO_COMPILE.isdisjoint(code.co_code[::2])
    return max(1, len(code.co_code) / _SHORT_RULE) + assigns_parts


def _attempt(critic: Any, name: str, shape: tuple[int, int], on_entries: bool) -> Any:
    """The callback, or `None`. These modules teach Numba much, so they are imported late."""
    from marlpe.critics.kernels.custom.callbacks import compile_rule
    from marlpe.critics.kernels.custom.lookups import NotCompilable
    from marlpe.critics.kernels.custom.trial import require_same_bits

    try:
        with warnings.catch_warnings(action="ignore"):
            callback = compile_rule(critic, name, on_entries)
            require_same_bits(critic, name, callback, shape)
    except Exception as error:  # on arbitrary code, Numba raises errors of many kinds
        rule = f"{type(critic).__name__}.{name}"
        _log.debug(
            "%s is not compiled on %s", rule, "entries" if on_entries else "arrays", exc_info=True
        )
        if not on_entries:
            cause = error if isinstance(error, NotCompilable) else "Numba cannot compile it"
            _log.info("%s stays in Python: %s", rule, cause)
        return None
    return callback
