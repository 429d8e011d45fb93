"""Named critics on the user's features, whatever their units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe import Transitions, evaluate
from marlpe.wrappers.features import Bias, Flattened

NUMBERS = np.random.default_rng(0).normal(size=(300, 2))


def log(states):
    """Episodes of one step, which pay the first of `NUMBERS`."""
    ends = np.ones(len(states), bool)
    return Transitions(states, NUMBERS[:, :1] * [1, 1], states, ends, ~ends)


@pytest.mark.parametrize(
    "states", [NUMBERS * [1e-6, 1e6], NUMBERS + 1.7e9], ids=["units", "offset"]
)
@pytest.mark.parametrize("critic", ["lstd", "local", "tdc", "neural"])
def test_units_and_offsets_do_not_matter(critic, states):
    if critic == "neural":
        pytest.importorskip("torch")
    report = evaluate(log(states), critic=critic, features=Flattened() + Bias())
    assert_allclose(report.predict(states[:20])[:, 0], NUMBERS[:20, 0], atol=0.15)


def test_features_of_like_sizes_are_used_as_they_are():
    report = evaluate(log(NUMBERS), critic="local", features=Flattened() + Bias())
    assert_allclose(report.critic.weights, [[1, 0, 0]] * 2, atol=1e-3)
