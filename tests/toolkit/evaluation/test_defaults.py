"""The settings that `evaluate` gives a critic, and those that it leaves alone."""

import numpy as np
import pytest
from toys import PaidForAction

from marlpe import evaluate
from marlpe.critics import ConsensusLSTD


def test_the_default_ridge_shrinks_in_proportion_to_the_training_episodes():
    few, many = (evaluate(PaidForAction(), episodes=n).critic.ridge for n in (50, 200))
    assert few.sum() / many.sum() == pytest.approx(160 / 40)
    assert many.max() > 0


@pytest.mark.parametrize("options", [{"critic": ConsensusLSTD}, {"features": np.cos}], ids=str)
def test_the_users_own_critic_or_features_get_no_ridge_and_no_traces(options):
    critic = evaluate(PaidForAction(), episodes=20, **options).critic
    assert (critic.ridge, critic.lam) == (0, 0)
