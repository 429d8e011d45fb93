"""Compiled with no trial to guard it, a function gives NumPy's bits for zeros, NaN and overlaps."""

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_array_equal

from marlpe.critics.kernels.custom import vocabulary
from marlpe.critics.kernels.custom.lookups import NotCompilable
from marlpe.critics.kernels.custom.stand_ins import HandBack
from marlpe.critics.kernels.custom.translation import Translation

RNG = np.random.default_rng(0)
ARGUMENTS = [
    RNG.choice(values, (2, 3, d))
    for values in (
        [0.0, -0.0],
        [0.0, -0.0, 1, -3, 0.5],
        [0, np.inf, -np.inf, np.nan, -2.5],
        [1.0, 2],
    )
    for d in 4 * (1, 2, 19)
]
BACKWARDS = np.arange(19)[::-1].copy()


def compiled(function):
    twin = Translation(None, vocabulary.FOR_ARRAYS).of(function)
    return numba.njit((numba.float64[:, ::1],) * 2)(lambda w, g: twin(w, g))


def _renamed_transpose(w, g):
    turned = g.T if g[0, 0] > 0 else w.T
    return turned @ w


FUNCTIONS = {
    "a sum of masks": lambda w, g: ((g > 0) + (w <= 0)) * 1.0,
    "a product of masks": lambda w, g: ~((g > 0) * (w <= 0)) * 1.0,
    "a quotient": lambda w, g: g // w,
    "a remainder": lambda w, g: g % w,
    "sign": lambda w, g: np.sign(g),
    "cumsum": lambda w, g: g.cumsum(axis=1) + np.cumsum(w[0]),
    "sort": lambda w, g: np.sort(g),
    "median": lambda w, g: np.median(g, axis=1),
    "max": lambda w, g: g.max(axis=1),
    "an inner product": lambda w, g: np.dot(g[0], w[0]),
    "a matrix product": lambda w, g: np.dot(g, w[0]),
    "a transpose": _renamed_transpose,
    "a list of arrays": lambda w, g: np.concatenate([g, w], axis=1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_it_gives_the_same_or_hands_back(name):
    function, n_compared = compiled(FUNCTIONS[name]), 0
    for arguments in ARGUMENTS:
        try:
            found = function(*arguments)
        except HandBack:
            continue
        expected = FUNCTIONS[name](*arguments)
        assert_array_equal(found, expected)
        assert_array_equal(np.signbit(found) & (found == 0), np.signbit(expected) & (found == 0))
        n_compared += 1
    assert n_compared >= len(ARGUMENTS) / 2


def _permutes(w, g):
    g[0, BACKWARDS] = w[0]


def _masks(w, g):
    row = g[0]
    row[row > -9] = w[0, ::-1]


@pytest.mark.parametrize("assign", [_permutes, _masks])
def test_an_assignment_by_an_array_hands_back_if_it_overlaps_its_target(assign):
    function, (w, g) = compiled(assign), RNG.uniform(size=(2, 3, 19))
    function(w, g)
    assert_array_equal(g[0], w[0, ::-1])
    with pytest.raises(HandBack):
        function(g, g)


def _stores_a_float(w, g):
    np.arange(3)[0] = g[0, 0]


def _takes_a_remainder_in_place(w, g):
    g %= w


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda w, g: g.T, "transpose"),
        (lambda w, g: (g.T if g[0, 0] > 0 else w)[0], "transpose"),
        (lambda w, g: np.arange(3).fill(g[0, 0]), "integers"),
        (lambda w, g: np.sign(g > 0), "No implementation"),
        (_stores_a_float, "No implementation"),
        (_takes_a_remainder_in_place, "%="),
    ],
)
def test_what_could_differ_is_refused(function, cause):
    with pytest.raises((NotCompilable, TypingError), match=cause):
        compiled(function)
