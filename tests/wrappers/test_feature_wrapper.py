import numpy as np
import pettingzoo
import pytest
from numpy.testing import assert_allclose
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils.conversions import parallel_to_aec
from toys import Payer

from marlpe._core import registry
from marlpe.critics import LocalTD, Network
from marlpe.wrappers import FeatureStream, FeatureWrapper, GymnasiumTeam


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize(
    "id", ["marlpe/synthetic", "mpe/simple_spread", "mpe/simple_speaker_listener"]
)
@pytest.mark.filterwarnings(
    "ignore:Agent's m.* observation space value is",
    "ignore:Agents have different action space sizes",
)
def test_pettingzoos_own_checks(id, view):
    def make():
        return FeatureWrapper(registry.maker(id)(), view=view)

    parallel_api_test(make(), 60)
    parallel_seed_test(make, 10)
    api_test(parallel_to_aec(make()), 30)


def test_a_gymnasium_team_passes_pettingzoos_checks():
    parallel_api_test(GymnasiumTeam("CartPole-v1", 3), 100)
    parallel_seed_test(lambda: GymnasiumTeam("Taxi", 3))


@pytest.mark.parametrize("view", ["shared", "own"])
def test_a_users_loop_learns_what_a_stream_does(view):
    env = Payer((1, 2, 3), max_cycles=None, leaves=(2, 5, 5))
    stream = FeatureStream(env, gamma=0.9, view=view)
    streamed, looped = (
        LocalTD(Network.path(stream.agents), stream.n_features, view=view, step_size=0.1, lam=0.5)
        for _ in range(2)
    )
    streamed.update(stream.take(15))
    wrapped = FeatureWrapper(env, stream.features, view=view)
    for _ in range(3):
        features, infos = wrapped.reset()
        while wrapped.agents:
            assert infos["agent_1"]["observation"] == env.time
            live = {agent: features[agent] for agent in wrapped.agents}
            features, rewards, terminated, truncated, infos = wrapped.step(dict.fromkeys(live, 0))
            looped.update(live, rewards, features, terminated, truncated)
    assert np.abs(streamed.weights).max() > 0.1
    assert_allclose(looped.weights, streamed.weights, atol=1e-12)


def test_unseeded_runs_differ():
    first, second = (
        FeatureWrapper(pettingzoo.make("parallel", "mpe/simple"), lambda states: states).reset()[0]
        for _ in range(2)
    )
    assert not np.array_equal(first["agent_0"], second["agent_0"])
