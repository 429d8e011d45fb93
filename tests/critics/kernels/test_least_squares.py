"""LSTD's sums against plain matrix products, however the samples arrive."""

import numpy as np
import pytest
from driving import feed
from numpy.testing import assert_allclose

from marlpe.critics import (
    ConsensusLSTD,
    DivergenceError,
    Network,
)


@pytest.mark.parametrize(("n", "d"), [(1, 1), (6, 5), (130, 5), (7, 30), (7, 45), (2, 130)])
@pytest.mark.parametrize("view", ["shared", "own"])
def test_the_sums_of_lstd_are_the_bare_products(n, d, view):
    rng = np.random.default_rng(0)
    phi, after = rng.normal(size=(2, 300, n if view == "own" else 1, d))
    rewards, critic = rng.normal(size=(300, n)), ConsensusLSTD(Network.path(n), d, view=view)
    given = [phi, rewards, after] if view == "own" else [phi[:, 0], rewards, after[:, 0]]
    state = feed(critic, given, [1, 2, 9]).state_dict()
    assert_allclose(state["matrix"], np.einsum("tvi,tvj->vij", phi, phi - 0.99 * after), atol=1e-10)
    assert_allclose(state["targets"], (rewards[..., None] * phi).sum(0), atol=1e-10)


def test_lstd_takes_ratios_a_step_at_a_time():
    rng = np.random.default_rng(0)
    (phi, after), rewards, ratios = rng.normal(size=(2, 9, 2)), rng.random((9, 3)), rng.random(9)
    critic = ConsensusLSTD(Network.path(3), 2)
    for t in range(9):
        critic.update(phi[t], rewards[t], after[t], ratios=ratios[t])
    with pytest.raises(DivergenceError, match="ratios"):
        critic.update(1e60 * phi[0], rewards[0], after[0], ratios=1e60)
    assert_allclose(critic.state_dict()["targets"], rewards.T @ (ratios[:, None] * phi))
