"""A call that fails is taken back, also when it has made other calls on the critic."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_equal
from transcriptions import random_samples

from marlpe.critics import ConsensusLSTD, CustomTD, DivergenceError, LocalTD, Network, Traffic

GIVEN, _ = random_samples(np.random.default_rng(0), 6, 3, 2)


def test_saving_within_a_call_does_not_keep_it_from_being_taken_back(tmp_path):
    def schedule(k):
        critic.save(tmp_path / "critic")
        return 0.1

    critic = LocalTD(Network.ring(3), 2, step_size=schedule, local_steps=1)
    before = critic.state_dict()
    with pytest.raises(ValueError, match="is nan"):
        critic.update(GIVEN[0], GIVEN[1] * np.nan, GIVEN[2])
    assert_equal(critic.state_dict(), before)


def test_advantages_call_a_subclasss_agree_and_take_it_back_if_they_fail():
    class Interrupted(ConsensusLSTD):
        def agree(self, tol=1e-2):
            super().agree(tol)
            raise KeyboardInterrupt

    critic = Interrupted(Network.ring(3), 2)
    critic.update(*GIVEN)
    before = critic.state_dict()
    with pytest.raises(KeyboardInterrupt):
        critic.advantages(*GIVEN, share=True)
    assert_equal(critic.state_dict(), before)
    assert critic.network.traffic == Traffic()


def test_a_nan_that_only_a_lost_message_holds_is_a_blow_up():
    class SendsNaN(CustomTD):
        keeps, pushes = ("weights", "mass"), True

        def send(self, kept, step):
            return np.nan, kept[1]

        def merge(self, kept, heard, g, step):
            return kept

    critic = SendsNaN(Network.ring(3).unreliable(message_loss=0.9), 2)
    with pytest.raises(DivergenceError):
        critic.update(*GIVEN)
    assert not critic.state_dict()["pending"].any()


def test_a_rule_may_read_the_traffic_and_an_object_that_holds_the_critic():
    class Curious(CustomTD):
        owner: object = None

        def send(self, kept, step):
            return (kept[0] * self.owner.factor + 0 * self.traffic.rounds,)

    owner = SimpleNamespace(factor=1)
    owner.critic = Curious(Network.ring(3), 2, owner=owner)
    owner.critic.update(*GIVEN)
    assert_equal(copy.deepcopy(owner).critic.state_dict(), owner.critic.state_dict())
