"""Liars, who learn as all agents do, but tell their honest neighbours something else."""

from typing import NamedTuple

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.stages.edges import Indices

_WILD = 1e50  # what agents make of a NaN or of any larger number, so that nothing overflows


class Lying(NamedTuple):
    """The M liars that this process holds or hears. A lie is gain * the truth + an offset."""

    true_rows: Indices  # (M,)
    first_lie: int  # the row of the first one's lie
    columns: Indices  # (k,): where a row has the numbers of a message
    gain: float


@rule
def lie(lying: Lying, table: Floats, offsets: Floats) -> None:
    """Write the lies, with these (M, k) offsets."""
    for m in range(len(lying.true_rows)):
        for k in range(len(lying.columns)):
            j = lying.columns[k]
            told = lying.gain * table[lying.true_rows[m], j] + offsets[m, k]
            table[lying.first_lie + m, j] = told if abs(told) < _WILD else _WILD
