"""A feature of 0 makes -0 in g, and `copysign`, `arctan2` or a quotient makes that sign matter."""

import math

import numpy as np
import pytest
from schemes import GIVEN, both_ways, scheme

from marlpe.critics.kernels.custom import typed_passes

pytestmark = pytest.mark.skipif(
    not np.signbit(np.maximum(0.0, -0.0)), reason="NumPy breaks ties otherwise on this processor"
)

SPARSE = [np.where(GIVEN[0] > 0, GIVEN[0], 0.0), *GIVEN[1:]]


def _side(x):
    return np.clip(1 / x, -1, 1)


def _extremes(g):
    return _side(np.maximum(g, 0)) + 2 * _side(np.minimum(0.0, g)) + 4 * _side(np.maximum(g, -g))


def _clipped(g):
    by_numbers = _side(np.clip(g, 0, 1)) + 2 * _side(g.clip(-1.0, 0.0))
    return by_numbers + 4 * _side(np.clip(g, 0, None)) + 8 * _side(np.clip(g, None, 0))


def _clipped_by_arrays(g):
    return _side(np.clip(g, -abs(g), 1)) + 2 * _side(np.clip(g, -abs(g), abs(g)))


def _clipped_by_columns(g):
    zeros = np.zeros((len(g), 1))
    return _side(np.clip(g, zeros, zeros + 1))


def _single_numbers(g):
    x = g[0, 0]
    extremes = math.copysign(1, np.maximum(x, 0.0)) + 2 * math.copysign(1, np.minimum(x, 0.0))
    return g + extremes + 4 * math.copysign(1, np.clip(x, 0.0, 1.0))


def _compiles(function):
    """Raises if Python gives other results."""

    def learn(self, kept, g, step):
        if step.time < 10 or step.time > 30:  # so that no trial sees the function
            return (kept[0] + step.size * g,)
        return (kept[0] + step.size * function(g),)

    with np.errstate(divide="ignore"):
        return both_ways(scheme(learn), given=SPARSE)._rules.has_learn


@pytest.mark.parametrize("function", [_extremes, _clipped, _clipped_by_arrays])
def test_on_entries_zeros_have_numpys_signs(on_entries, function):
    assert _compiles(function)


@pytest.mark.parametrize("function", [_extremes, _clipped, _single_numbers])
def test_on_arrays_zeros_have_numpys_signs(eager, function):
    assert _compiles(lambda g: function(g[:, :]))  # an index rules out compiling on entries


def test_python_clips_at_an_array_with_zeros_since_their_signs_depend_on_its_shape(eager):
    assert not _compiles(_clipped_by_columns)


def test_the_trial_notices_a_zero_of_the_other_sign(eager, monkeypatch):
    monkeypatch.setattr(typed_passes, "_swap_operands", lambda *_: None)
    kind = scheme(lambda self, kept, g, step: (np.maximum(g, 0),))
    assert not both_ways(kind)._rules.has_learn
