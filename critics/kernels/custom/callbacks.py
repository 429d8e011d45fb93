"""A user's rule as the callback that the sweep calls, in either of two forms.

On `Entries` a rule is as fast as if it were written by hand. On arrays it may also index, loop, sum
along rows and change its arguments, and it pays for its copies and intermediate arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import types

from marlpe._core.arrays import Floats
from marlpe._core.numerics.pipelines import KernelCompiler
from marlpe.critics.kernels.custom import vocabulary
from marlpe.critics.kernels.custom.entries import load_entries, store_entries
from marlpe.critics.kernels.custom.inlining import OPTIONS, by_types, inlined
from marlpe.critics.kernels.custom.lookups import Lookup, Lookups
from marlpe.critics.kernels.custom.sweep import MOST_SETTINGS
from marlpe.critics.kernels.custom.translation import Translation
from marlpe.critics.kernels.simd import next_index
from marlpe.critics.kernels.simd_arrays import WIDTH, load, load_some, store
from marlpe.critics.rules.scheme import NoConstants, Step

_SETTINGS = types.CPointer(types.UniTuple(types.float64, MOST_SETTINGS))
_STACKS = (types.CPointer(types.float64),) * 5
_SIZES = (types.int64,) * 3
_STEP = types.float64, types.int64, types.int64
_SIGNATURE = types.int64(_SETTINGS, *_STACKS, *_SIZES, *_STEP)


class Callback(NamedTuple):
    """A compiled rule, which `call_rule` calls by the address of its `function`."""

    function: Any
    lookups: Lookups

    def write(self, critic: Any, part: Floats) -> None:
        """Fill the rule's part of the sweep's constants."""
        part[0] = self.function.address
        for place, lookup in enumerate(self.lookups.settings, start=1):
            part[place] = lookup(critic)


def compile_rule(critic: Any, name: str, on_entries: bool) -> Callback:
    """Compile the critic's `learn`, `send` or `merge`, or raise."""
    functions = vocabulary.FOR_ENTRIES if on_entries else vocabulary.FOR_ARRAYS
    translation = Translation(critic, functions)
    rule = translation.of(translation.lookups.read(Lookup(None, name), critic))
    n_kept, n_sent = len(critic.scheme.keeps), critic.scheme.n_sent
    n_results = n_sent if name == "send" else n_kept
    hears, takes_g = name == "merge", name != "send"
    apply = _applier(rule, name, n_kept, n_sent, load_entries if on_entries else _vectors)

    def callback(
        settings_at: Any,
        kept_at: Any,
        heard_at: Any,
        g_at: Any,
        results_at: Any,
        room_at: Any,
        n_agents: int,
        width: int,
        d: int,
        size: float,
        time: int,
        period: int,
    ) -> int:
        settings = settings_at[0]
        kept = numba.carray(kept_at, (n_kept, n_agents, width))
        heard = numba.carray(heard_at, (n_sent, n_agents, width))
        g = numba.carray(g_at, (1, n_agents, width))
        results = numba.carray(results_at, (n_results, n_agents, width))
        step = Step(size, time, period, NoConstants())
        try:
            if on_entries:
                for i in range(n_agents):
                    j = 0
                    while j < d:
                        entries = apply(settings, kept, heard, g, step, i, j)
                        store_entries(results, i, j, n_results, d, entries)
                        j = next_index(j, WIDTH)
            else:
                room = numba.carray(room_at, (n_kept + n_sent + 1, n_agents, width))
                kept = _unpadded(kept, room, d)
                if hears:
                    heard = _unpadded(heard, room[n_kept:], d)
                if takes_g:
                    g = _unpadded(g, room[n_kept + n_sent :], d)
                _write_all(results, n_results, d, apply(settings, kept, heard, g, step, 0, 0))
        except Exception:
            return 0
        return 1

    try:
        compiled = numba.cfunc(_SIGNATURE, pipeline_class=KernelCompiler, **OPTIONS)(callback)
    finally:
        del translation.critic  # Numba keeps the translation for good
    return Callback(compiled, translation.lookups)


def _applier(rule: Any, name: str, n_kept: int, n_sent: int, read: Any) -> Callable[..., Any]:
    """Gives a rule the arguments that it takes, each as `read(stack, i, j, count)` finds them."""

    def learn(settings: Any, kept: Any, heard: Any, g: Any, step: Step, i: int, j: int) -> Any:
        return rule(settings, read(kept, i, j, n_kept), read(g, i, j, 1)[0], step)

    def send(settings: Any, kept: Any, heard: Any, g: Any, step: Step, i: int, j: int) -> Any:
        return rule(settings, read(kept, i, j, n_kept), step)

    def merge(settings: Any, kept: Any, heard: Any, g: Any, step: Step, i: int, j: int) -> Any:
        vectors = read(kept, i, j, n_kept), read(heard, i, j, n_sent)
        return rule(settings, *vectors, read(g, i, j, 1)[0], step)

    return inlined({"learn": learn, "send": send, "merge": merge}[name])


@inlined
def _unpadded(stack: Floats, room: Floats, d: int) -> Floats:
    """A copy of a padded stack, (vectors, N, d), which the rule may change."""
    n_vectors, n_agents, width = stack.shape
    for row in range(n_vectors * n_agents):
        j = 0
        while j < d:  # a row runs over into the next, which is written later
            store(room, row * d + j, load(stack, row * width + j, WIDTH))
            j = next_index(j, WIDTH)
    return room.ravel()[: n_vectors * n_agents * d].reshape(n_vectors, n_agents, d)


@by_types
def _vectors(stack: Any, i: Any, j: Any, count: Any) -> Any:
    """`tuple(stack[:count])`."""
    last = count.literal_value - 1
    if last == 0:
        return lambda stack, i, j, count: (stack[0],)
    return lambda stack, i, j, count: (*_vectors(stack, i, j, last), stack[last])


@by_types
def _write_all(stack: Any, count: Any, d: Any, vectors: Any) -> Any:
    """Write a tuple of `count` vectors to a padded stack."""
    last = count.literal_value - 1

    def write_all(stack: Any, count: Any, d: Any, vectors: Any) -> None:
        _write(stack[last], d, vectors[last])
        if last > 0:
            _write_all(stack, last, d, vectors[:last])

    return write_all if isinstance(vectors, types.BaseTuple) and len(vectors) == last + 1 else None


@by_types
def _write(padded: Any, d: Any, vector: Any) -> Any:
    """As in Python, a number or a column does for a vector."""

    def write_number(padded: Any, d: Any, vector: Any) -> None:
        for i in range(len(padded)):
            for j in range(d):
                padded[i, j] = vector

    def write_array(padded: Any, d: Any, vector: Any) -> None:
        n_agents, n_columns = vector.shape
        if n_agents != len(padded) or n_columns not in (1, d):
            raise ValueError
        for i in range(n_agents):
            if is_plain and n_columns == d:
                j = 0
                while j < d:
                    store(padded, (i, j), load_some(vector, i * d + j, WIDTH, d - j))
                    j = next_index(j, WIDTH)
            else:
                for j in range(d):
                    padded[i, j] = vector[i, min(j, n_columns - 1)]

    if not isinstance(vector, types.Array):
        return write_number
    is_plain = vector.dtype == types.float64 and vector.layout == "C"
    return write_array if vector.ndim == 2 else None
