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
    "maximum": lambda w, g: np.maximum(g, w),
    "minimum": lambda w, g: np.minimum(g, w[0]),
    "clip by numbers": lambda w, g: np.clip(g, w[0, 0], w[1, 0]),
    "clip by flags": lambda w, g: np.clip(g, False, True),
    "clip by arrays": lambda w, g: np.clip(g, w[:, :1], w[:, :1] + 1),
    "clip by an array and a number": lambda w, g: np.clip(g, -1, w),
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


def _shifts(w, g):
    g[0, 10:] = w[0, 9:-1]


def _reverses_a_part(w, g):
    g[0, 1:4] = w[0, 4:1:-1]


def _spreads(w, g):
    g[0, ::2] = w[0, :10]


@pytest.mark.parametrize("assign", [_shifts, _reverses_a_part, _spreads])
def test_an_assignment_by_slices_hands_back_if_it_overlaps_its_target(assign):
    function, (w, g) = compiled(assign), RNG.uniform(size=(2, 3, 19))
    expected = g.copy()
    assign(w, expected)
    function(w, g)
    assert_array_equal(g, expected)
    with pytest.raises(HandBack):
        function(g, g)


def _works_on_rows(w, g):
    g[0] += w[0]
    g[1] = g[0]
    g[2, :9] = g[2, 10:]
    g[2] *= min(1, w[0, 0]) if np.logical_and(w[0, 0] > 0, w[0, 1] > 0) else 0


def test_parts_that_are_the_same_or_apart_need_no_handing_back():
    w, g = RNG.uniform(size=(2, 3, 19))
    expected = g.copy()
    _works_on_rows(w, expected)
    compiled(_works_on_rows)(w, g)
    assert_array_equal(g, expected)


def _one_or_half(x):
    if x > 0:
        return 1, x
    return 0.5, x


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
        (lambda w, g: (g[0, 0] > 0) * (w[0, 0] > 0), "flags"),
        (lambda w, g: np.sqrt(g[0, 0] > 0), "flags"),
        (lambda w, g: np.maximum(w, *(g,)), "operands by"),
        (lambda w, g: np.round(np.arange(3)), "rounds integers"),
        (lambda w, g: True if g[0, 0] > 0 else 0.5, "a flag or a number"),
        (lambda w, g: np.full(3, 1 if g[0, 0] > 0 else 0.5), "an integer or a float"),
        (lambda w, g: np.where(g > 0, 1, min(1, g[0, 0])), "an integer or a float"),
        (lambda w, g: (g > 0) * _one_or_half(g[0, 0])[0], "an integer or a float"),
        (lambda w, g: np.full(3, [1, 0.5][len(g) % 2]), "an integer or a float"),
        (_stores_a_float, "No implementation"),
        (_takes_a_remainder_in_place, "%="),
    ],
)
def test_what_could_differ_is_refused(function, cause):
    with pytest.raises((NotCompilable, TypingError), match=cause):
        compiled(function)
