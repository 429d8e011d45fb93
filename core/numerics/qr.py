"""QR factorisations that leave Q as its reflections, which is quicker than SciPy's `qr`."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, qr

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.blas import length, product

_BLOCK = 96  # columns that are taken at a time


class QR:
    """Of a matrix with no more columns than rows."""

    def __init__(self, matrix: Floats) -> None:
        self.n_rows, self._n_columns = matrix.shape
        self._reflections, self._factors, _ = lapack.dgeqrt(min(_BLOCK, self._n_columns), matrix)

    @property
    def triangle(self) -> Floats:
        """R."""
        return np.tril(self._reflections[: self._n_columns].T).T

    def rotate(self, vectors: Floats, overwrite: bool = False) -> Floats:
        """Q^T times the vectors, for the square Q. The first rows are those that go with R."""
        reflections = self._reflections, self._factors
        return lapack.dgemqrt(*reflections, vectors, trans="T", overwrite_c=overwrite)[0]

    def project(self, vectors: Floats) -> Floats:
        """The nearest vectors that the matrix's columns can form."""
        rotated = self.rotate(vectors)
        rotated[self._n_columns :] = 0
        return lapack.dgemqrt(self._reflections, self._factors, rotated)[0]


def orthonormal(columns: Floats) -> Floats:
    """As many columns of length 1, at right angles, that form the same vectors."""
    return qr(columns, mode="economic", check_finite=False)[0]


class PivotedQR(NamedTuple):
    """`matrix[:, order]` is Q times the `rows`, but for a remainder that is left out."""

    order: Integers  # in which each column adds about as much as any to those before it
    rows: Floats  # the first of the triangle R
    panels: list[QR]  # each acts on the rows that those before it leave

    def rotate(self, vectors: Floats) -> Floats:
        """Q^T times the vectors, with a row for each of `rows`."""
        rotated = vectors.copy()
        for panel in self.panels:
            rotated[-panel.n_rows :] = panel.rotate(rotated[-panel.n_rows :])
        return rotated[: len(self.rows)]


def pivoted_qr(matrix: Floats, negligible: float) -> PivotedQR:
    """It stops once the remainder's norm is `negligible`, so a low rank costs little.

    Each panel's columns are LU's pivots in a few random mixtures of the remainder's rows. LAPACK's
    own pivoting goes over all of those for every column, and takes several times as long.
    """
    n_rows, n_columns = matrix.shape
    width = min(max(n_columns // 12, 32), _BLOCK)
    rest = np.array(matrix, order="F")
    shares = np.random.default_rng(0).uniform(-1, 1, (n_rows, width))
    mixtures = product(rest.T, shares)  # a row for each column of the rest
    order, rows, panels = np.arange(n_columns), np.zeros(matrix.shape, order="F"), []
    done = 0
    while length(rest) > negligible:
        places, chosen = _pivots(mixtures)
        for columns in (rest, mixtures.T, rows[:done, done:], order[done:]):
            columns[..., places] = columns[..., chosen]
        n = min(width, len(rest))
        panel = QR(rest[:, :n])
        panels.append(panel)
        rows[done : done + n, done : done + n] = panel.triangle
        done += n
        if done == n_columns:
            break
        rest, shares = panel.rotate(rest[:, n:], overwrite=True), panel.rotate(shares)
        rows[done - n : done, done:] = rest[:n]
        mixtures = mixtures[n:] - product(rest[:n].T, shares[:n])
        rest, shares = np.asfortranarray(rest[n:]), shares[n:]
    return PivotedQR(order, rows[:done], panels)


def _pivots(matrix: Floats) -> tuple[list[int], list[int]]:
    """The places that LU's pivoting gives to other rows, and those rows."""
    row_at: dict[int, int] = {}
    for place, other in enumerate(lapack.dgetrf(matrix)[1].tolist()):
        row_at[place], row_at[other] = row_at.get(other, other), row_at.get(place, place)
    return list(row_at), list(row_at.values())
