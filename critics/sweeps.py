"""A scheme's rules, applied to every entry of every agent's vectors in compiled code.

`kept`, `sent` and `heard` are stacks of vectors: (count, N, d) or (count, d, N).
"""

from typing import Any

from numba import types
from numba.extending import overload

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.scheme import Step, Vectors


def _read(stack: Floats, row: int, column: int, count: int) -> Vectors:
    return tuple(stack[:count, row, column])


def _write(stack: Floats, row: int, column: int, entries: Vectors) -> None:
    stack[: len(entries), row, column] = entries


# Compiled, these two unroll by recursion on the count, which leaves loops free to vectorise.
@overload(_read, prefer_literal=True, strict=False, jit_options={"forceinline": True})
def _compile_read(stack: Any, row: Any, column: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    if (last := count.literal_value - 1) < 0:
        return lambda stack, row, column, count: ()
    return lambda stack, row, column, count: (
        _read(stack, row, column, last) + (stack[last, row, column],)  # noqa: RUF005
    )


@overload(_write, strict=False, jit_options={"forceinline": True})
def _compile_write(stack: Any, row: Any, column: Any, entries: Any) -> Any:
    if (last := len(entries) - 1) < 0:
        return lambda stack, row, column, entries: None

    def write(stack: Floats, row: int, column: int, entries: Vectors) -> None:
        stack[last, row, column] = entries[last]
        _write(stack, row, column, entries[:-1])

    return write


@rule
def learn_all(learn: Any, n_kept: int, kept: Floats, g: Floats, step: Step) -> None:
    for row in range(kept.shape[1]):
        for column in range(kept.shape[2]):
            old = _read(kept, row, column, n_kept)
            _write(kept, row, column, learn(old, g[row, column], step))


@rule
def send_all(send: Any, n_kept: int, kept: Floats, step: Step, sent: Floats) -> None:
    for row in range(kept.shape[1]):
        for column in range(kept.shape[2]):
            _write(sent, row, column, send(_read(kept, row, column, n_kept), step))


@rule
def merge_all(
    merge: Any, n_kept: int, n_sent: int, kept: Floats, heard: Floats, g: Floats, step: Step
) -> None:
    for row in range(kept.shape[1]):
        for column in range(kept.shape[2]):
            old, sums = _read(kept, row, column, n_kept), _read(heard, row, column, n_sent)
            _write(kept, row, column, merge(old, sums, g[row, column], step))
