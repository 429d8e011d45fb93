from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    DivergenceError,
    InverseSqrt,
    LocalTD,
    check_critic,
)
from marlpe.critics.catalogue import CRITICS


@pytest.mark.parametrize("name", [name for name in CRITICS if name != "neural"])
def test_our_critics_keep_the_promises(name):
    check_critic(CRITICS[name], views="shared", copies=[None])
    options = {} if name == "lstd" else {"step_size": InverseSqrt(0.3)}
    check_critic(partial(CRITICS[name], lam=0.6, **options), copies=[2])


def test_a_users_schedule_and_average_reward_keep_the_promises():
    make = partial(LocalTD, step_size=lambda k: 1 / (k + 10), average_reward=True, average_from=9)
    check_critic(make, gamma=1, views="own", copies=[None])


class PeeksAtTheMean(ConsensusTD):
    def _learn(self, samples, save):
        super()._learn(
            samples._replace(rewards=samples.rewards + samples.rewards.mean(-1, keepdims=True)),
            save,
        )


class AgreesForFree(ConsensusLSTD):
    def _agree(self, tol, minimize):
        super()._agree(tol, minimize)
        self._channel.tally.counts = (0, 0, 0)


class AgreesThroughAServer(LocalTD):
    def _agree(self, tol, minimize):
        self._weights()[:] = self._weights().mean(0)


class FavoursOneAgent(LocalTD):
    def _learn(self, samples, save):
        favour = 1 + (np.arange(self.network.n_agents) == 0)
        super()._learn(samples._replace(rewards=samples.rewards * favour), save)


def test_a_critic_that_gathers_large_batches_passes():
    check_critic(partial(CRITICS["batch"], batch_size=1000), views="shared")


class NeverAgrees(LocalTD):
    def _agree(self, tol, minimize):
        pass


class ForgetsTraces(ConsensusTD):
    def _learn(self, samples, save):
        super()._learn(samples, save)
        self._arrays()["traces"][:] = 0


class HidesNaN(ConsensusTD):
    def _learn(self, samples, save):
        super()._learn(
            samples._replace(rewards=np.where(np.isnan(samples.rewards), 0, samples.rewards)), save
        )


class KeepsPartOfABadBlock(ConsensusTD):
    def _learn(self, samples, save):
        for t in range(len(samples.rewards)):
            super()._learn(samples.steps(t, t + 1), save=lambda *arrays: None)


class HidesBlowUps(ConsensusTD):
    def _learn(self, samples, save):
        with suppress(DivergenceError):
            return super()._learn(samples, save)
        self._weights()[:] = 1e60


def always_biased(network, n_features, **common):
    return ConsensusTD(network, n_features, **common | {"allow_bias": True})


@pytest.mark.parametrize(
    ("broken", "promise"),
    [
        (PeeksAtTheMean, 1),
        (AgreesForFree, 1),
        (NeverAgrees, 1),
        (AgreesThroughAServer, 1),
        (FavoursOneAgent, 4),
        (ForgetsTraces, 2),
        (HidesNaN, 3),
        (KeepsPartOfABadBlock, 3),
        (HidesBlowUps, 3),
        (always_biased, 4),
    ],
)
def test_broken_critics_are_caught(broken, promise):
    options = {} if broken is AgreesForFree else {"step_size": 0.1}
    with pytest.raises(AssertionError, match=f"promise {promise} "):
        check_critic(partial(broken, lam=0.6, **options))
