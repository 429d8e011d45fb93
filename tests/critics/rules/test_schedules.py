"""Step sizes that change with the time step."""

import numpy as np
import pytest
from driving import feed
from numpy.testing import assert_allclose, assert_array_equal
from transcriptions import random_samples

from marlpe.critics import (
    ConsensusTDC,
    Harmonic,
    LocalTD,
    Network,
    PrimalDualTD,
)

AGENTS = ("a", "b", ("c", 1))


def samples(view="shared", n_copies=None):
    return random_samples(np.random.default_rng(0), 30, 3, 2, view, n_copies)[0]


def test_bad_schedules_are_refused_with_the_cause():
    critic = LocalTD(Network.path(AGENTS), 2, step_size=lambda k: 0.1 - 0.01 * k)
    with pytest.raises(ValueError, match=r"step_size\(11\)"):
        critic.update(*samples())
    rising = PrimalDualTD(Network.path(AGENTS), 2, step_size=lambda k: 0.001 * (k + 1))
    with pytest.raises(ValueError, match="pass an eta"):
        rising.update(*samples())


@pytest.mark.parametrize(
    ("learner", "name"), [(LocalTD, "step_size"), (ConsensusTDC, "aux_step_size")]
)
def test_a_built_in_schedule_equals_the_same_function_however_samples_are_cut(learner, name):
    given, _ = random_samples(np.random.default_rng(0), 3200, 3, 2, "shared", None)
    ours, own = (
        learner(Network.path(3), 2, **{"step_size": 0.01, name: schedule})
        for schedule in (Harmonic(2, 100), lambda k: 2 / (k + 100))
    )
    blank = ours.state_dict()
    own.update(*given)
    for cuts in ([1, 999, 1000, 1001, 1990, 2005, 3100], [600, 1600]):
        assert_array_equal(feed(ours, given, cuts).weights, own.weights)
        ours.load_state_dict(blank)


def test_a_users_schedule_is_not_read_ahead():
    asked = []
    critic = LocalTD(Network.path(2), 1, step_size=lambda k: asked.append(k) or 0.1)
    for _ in range(3):
        critic.update([1], [1, 2], [1])
    assert asked == [0, 1, 2]


@pytest.mark.parametrize("number", [np.float32, np.longdouble])
def test_step_sizes_of_any_precision(number):
    given, _ = random_samples(np.random.default_rng(0), 9, 3, 2, "shared", None)
    odd, usual = (
        ConsensusTDC(Network.path(3), 2, step_size=Harmonic(f(1), 16), aux_step_size=f(0.125))
        for f in (number, float)
    )
    assert_allclose(feed(odd, given, [1]).weights, feed(usual, given, []).weights, rtol=1e-12)
