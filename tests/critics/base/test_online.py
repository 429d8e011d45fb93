"""The TD errors of samples, by the values from just before each is learned."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from transcriptions import random_samples

from marlpe.critics import (
    ConsensusTD,
    CustomTD,
    LocalTD,
    Network,
    PushSumTD,
    TrackingTD,
    Transitions,
)
from marlpe.critics.base.online import errors_while_learning


@pytest.mark.parametrize(
    "kind", [ConsensusTD, partial(LocalTD, local_steps=2), TrackingTD, PushSumTD, CustomTD]
)
def test_errors_equal_those_of_a_loop_over_value_and_update(kind):
    # So many links that their rounds are drawn in several blocks.
    network = Network.complete(60).unreliable(link_failure=0.2, message_loss=0.1)
    given, _ = random_samples(np.random.default_rng(0), 100, 60, 3)
    critic, by_step = (kind(network, 3, gamma=0.9, allow_bias=True) for _ in range(2))
    expected = []
    for phi, rewards, next_phi, terminated, truncated in zip(*given, strict=True):
        future = 0 if terminated else 0.9 * by_step.value(next_phi)
        expected.append(rewards + future - by_step.value(phi))
        by_step.update(phi, rewards, next_phi, terminated, truncated)
    assert_allclose(errors_while_learning(critic, Transitions(*given)), expected, atol=1e-10)
    assert_equal(critic.state_dict(), by_step.state_dict())
