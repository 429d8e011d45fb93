"""The warnings of a report."""

from functools import partial

import pytest
from numpy.testing import assert_allclose
from toys import Payer

from marlpe import DivergenceError, evaluate
from marlpe.critics import LocalTD
from marlpe.critics.catalogue import CRITICS
from marlpe.envs import SyntheticMDP, solve


def test_a_critic_that_has_not_converged_is_reported():
    slow = evaluate("marlpe/synthetic", critic=partial(LocalTD, step_size=1e-4))
    assert "has not converged" in slow.warnings[0]
    env = SyntheticMDP()
    narrow = evaluate(env, features=env.features)
    assert "features cannot express" in narrow.warnings[0]
    assert_allclose(
        narrow.critic.weights[0], solve(env, gamma=0.99).fixed_point(env.features), rtol=0.1
    )
    with pytest.raises(DivergenceError, match="lower step_size"):
        evaluate("marlpe/synthetic", critic=partial(LocalTD, step_size=5))


def test_a_run_with_no_reward_is_pointed_out():
    assert evaluate(Payer((0, 0)), episodes=20).warnings == ["No episode earned any reward."]


@pytest.mark.parametrize("critic", [name for name in CRITICS if name not in ("lstd", "neural")])
def test_a_critic_with_a_step_size_is_advised_to_change_it(critic):
    report = evaluate(Payer(), episodes=10, critic=partial(CRITICS[critic], step_size=1e-6))
    assert "another step size" in report.warnings[0]
