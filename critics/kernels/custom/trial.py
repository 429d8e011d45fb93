"""A last check on a compiled rule: on random arrays, it must give the very bits that Python gives.

Its vocabulary was chosen for that. This guards against a processor or a library that differs.
"""

from itertools import cycle
from typing import Any

import numpy as np

from marlpe._core.numerics.compiling import kernel
from marlpe.critics.kernels.custom.callbacks import Callback
from marlpe.critics.kernels.custom.lookups import NotCompilable
from marlpe.critics.kernels.custom.sweep import MOST_SETTINGS, Stacks, call_rule
from marlpe.critics.kernels.simd_arrays import padded
from marlpe.critics.rules.scheme import Step

_TIMES = 0, 1, 2, 3, 59, 60, 999, 1000  # so that most branches on the time are taken
_DRAWS = (
    lambda rng, shape: rng.uniform(0, 2, shape),
    lambda rng, shape: rng.uniform(-2, 2, shape),
    lambda rng, shape: rng.normal(size=shape) * 10 ** rng.uniform(-3, 3, shape),
    lambda rng, shape: rng.choice([-2, -1, -0.0, 0, 1, 2], shape),  # with zeros and ties
)


def require_same_bits(critic: Any, name: str, callback: Callback, shape: tuple[int, int]) -> None:
    """Try the rule on vectors of this shape. Having compiled, it has no side effect."""
    rng = np.random.default_rng(0)
    n_agents, d = shape
    n_kept, n_sent = len(critic.scheme.keeps), critic.scheme.n_sent
    part = np.zeros(1 + MOST_SETTINGS)
    callback.write(critic, part)

    has_run = False
    for time, draw in zip(_TIMES, cycle(_DRAWS)):
        step = Step(0.1, time, int(critic.local_steps))
        vectors = np.zeros((n_kept + n_sent + 1, n_agents, padded(d)))
        vectors[..., :d] = draw(rng, (len(vectors), *shape))
        stacks = np.split(vectors, [n_kept, n_kept + n_sent])
        results = np.zeros((n_sent if name == "send" else n_kept, *vectors.shape[1:]))
        if not _call(part, Stacks._make([*stacks, results, np.empty_like(vectors)]), d, step[:3]):
            continue
        has_run = True

        kept, heard, (g,) = (tuple(stack[..., :d].copy()) for stack in stacks)
        arguments = {"learn": (kept, g), "send": (kept,), "merge": (kept, heard, g)}[name]
        with np.errstate(all="ignore"):
            expected = getattr(critic, name)(*arguments, step)
        for compiled, in_python in zip(results[..., :d], expected, strict=True):
            if not _are_same(compiled, np.broadcast_to(in_python, shape)):
                raise NotCompilable("compiled, it gives other numbers")
    if not has_run:
        raise NotCompilable("compiled, it always hands back to Python")


def _are_same(a: Any, b: Any) -> bool:
    """In the signs of zeros too, which a quotient or `copysign` would bring to light."""
    zeros = a == 0
    has_same_signs = np.array_equal(np.signbit(a[zeros]), np.signbit(b[zeros]))
    return has_same_signs and np.array_equal(a, b, equal_nan=True)


@kernel
def _call(*arguments: Any) -> int:
    return call_rule(*arguments)
