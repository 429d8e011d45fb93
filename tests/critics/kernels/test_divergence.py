"""What counts as a blow-up, and that it changes nothing."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from marlpe.critics import (
    BatchTD,
    ConsensusLSTD,
    ConsensusTD,
    DivergenceError,
    LocalTD,
    Network,
    PrimalDualTD,
    Traffic,
)

RING = Network.ring(20)


def test_a_blow_up_late_in_a_long_call_changes_nothing():
    features = np.vstack([np.ones((5000, 1)), np.full((50, 1), 1e3)])
    critic = ConsensusTD(RING.unreliable(link_failure=0.1), 1, step_size=0.1)
    with pytest.raises(ArithmeticError, match="time step 500"):
        critic.update(features, np.ones((5050, 20)), 0 * features)
    assert not critic.weights.any()
    assert critic.traffic == Traffic()


@pytest.mark.parametrize(
    ("learner", "options", "length", "remedy"),
    [
        (ConsensusTD, {"step_size": 3}, 12, "lower step_size"),  # still finite
        (ConsensusTD, {"step_size": 1e9}, 1, "lower step_size"),  # on the very last step
        (BatchTD, {"step_size": 30, "batch_size": 2}, 20, "lower step_size"),
        (
            PrimalDualTD,
            {"step_size": 0.1, "eta": 5},
            500,
            r"step_size \* eta from 0.5 to below 0.333",
        ),
    ],
)
def test_a_blow_up_raises_and_changes_nothing(learner, options, length, remedy):
    critic = learner(Network.path(3), 2, gamma=0.5, **options)
    before, features = critic.state_dict(), np.ones((length, 2))
    with pytest.raises(DivergenceError, match=remedy):
        critic.update(features, np.tile([0, 0, 3], (length, 1)), features)
    assert_equal(critic.state_dict(), before)
    assert critic.network.traffic.rounds == 0


@pytest.mark.parametrize(("reward", "start"), [(1e12, 0), (1e-12, 0), (0, 1e9), (0, 0)])
@pytest.mark.parametrize("gamma", [0, 0.999, 1])
def test_large_values_are_no_blow_up(reward, start, gamma):
    critic = ConsensusTD(Network.path(2), 1, gamma=gamma, step_size=0.5, initial_weights=[start])
    ones = np.ones((20_000, 1))
    critic.update(ones, np.full((20_000, 2), reward), ones, np.arange(20_000) % 5000 == 0)
    assert 0 <= critic.weights.min() <= start + 1e4 * reward


def test_at_gamma_one_the_bound_follows_the_episodes_and_not_the_run():
    critic, ones = LocalTD(Network.ring(2), 1, gamma=1, step_size=0.1), np.ones((100_000, 1))
    critic.update(ones, np.ones((100_000, 2)), ones, np.arange(100_000) % 10 == 9)
    with pytest.raises(DivergenceError):
        critic.update(5 * ones[:25], np.ones((25, 2)), ones[:25], [True] * 25)
    endless = ConsensusLSTD(Network.ring(2), 1, gamma=1)
    endless.update([1], [1, 1], [1])
    with pytest.raises(ValueError, match="no sample has been terminated"):
        endless.agree()
