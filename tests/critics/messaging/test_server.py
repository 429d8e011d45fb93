"""A server, against the complete graph and against FedAvg written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import marlpe
from marlpe.critics import ConsensusLSTD, LocalTD, Network, Traffic, load
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.network import topology_of

N, D, T = 6, 3, 60


def samples(length=T):
    rng = np.random.default_rng(0)
    features = rng.random((length + 1, N, D))
    return features[:-1], rng.random((length, N)) + np.arange(N), features[1:]


def trained(name, network, length=T):
    step = {} if name == "lstd" else {"step_size": 0.02}
    critic = CRITICS[name](network, D, gamma=0.5, view="own", **step)
    critic.update(*samples(length))
    return critic


@pytest.mark.parametrize(
    "name", ["lstd", "corrected", "primal-dual", "push-sum"]
)  # each way to hear
def test_a_server_that_hears_all_gives_what_the_complete_graph_does(name):
    served, complete = (trained(name, make(N)) for make in (Network.server, Network.complete))
    if name != "lstd":
        assert_allclose(served.weights, complete.weights, atol=1e-12)
        assert served.traffic.rounds == complete.traffic.rounds
        assert served.traffic.floats * (N - 1) == 2 * complete.traffic.floats
    found, expected = (each.advantages(*samples(), share=True) for each in (served, complete))
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["corrected", "tracking", "primal-dual"])
def test_with_sampling_a_learner_that_keeps_a_sum_is_refused(name):
    with pytest.raises(ValueError, match="Leave share at 1"):
        trained(name, Network.server(N, share=0.5))


@pytest.mark.parametrize("name", ["lstd", "local", "push-sum"])
def test_with_sampling_the_others_reach_the_fixed_point(name):
    network = Network.server(N, share=0.5)
    rewards = np.tile(np.arange(N) ** 2, (2000, 1))
    ones = np.ones((len(rewards), 1))
    settings = {"local_steps": 2} if name == "local" else {}
    if name != "lstd":
        settings |= {"step_size": 0.1, "average_from": 500}
    critic = CRITICS[name](network, 1, gamma=0.1, **settings)
    critic.update(ones, rewards, ones)
    critic.agree()
    assert_allclose(critic.weights, rewards.mean() / 0.9, rtol=0.03)


def test_local_td_with_sampling_is_fedavg():
    network = Network.server(N, share=0.34, seed=5)
    critic = LocalTD(network, D, gamma=0.5, view="own", step_size=0.1, local_steps=10)
    features, rewards, next_features = samples()
    critic.update(features, rewards, next_features)
    model = np.zeros(D)
    for number in range(T // 10):
        clients = []
        for i in topology_of(network).heard(number):
            w = model.copy()
            for t in range(10 * number, 10 * number + 10):
                error = rewards[t, i] + (0.5 * next_features[t, i] - features[t, i]) @ w
                w += 0.1 * error * features[t, i]
            clients.append(w)
        model = np.mean(clients, axis=0)
    assert_allclose(critic.weights, np.tile(model, (N, 1)))
    assert critic.traffic == Traffic(6, 6 * (2 + N), 6 * (2 + N) * D, 64 * 6 * (2 + N) * D)


def test_an_agreement_hears_every_agent_once_in_turn():
    critic = trained("lstd", Network.server(N, share=0.7))
    critic.agree()
    assert critic.traffic == Traffic(2, 2 * N, 2 * N * D * (D + 1))


def test_a_saved_critic_goes_on_with_the_same_samples_of_agents(tmp_path):
    critic = trained("local", Network.server(N, share=0.5, seed=3))
    critic.save(tmp_path / "critic.npz")
    loaded = load(tmp_path / "critic.npz")
    for each in (critic, loaded):
        each.update(*samples())
    assert np.array_equal(loaded.weights, critic.weights)
    assert loaded.traffic == critic.traffic


def test_a_hundred_thousand_agents_need_no_square_matrix():
    critic = ConsensusLSTD(Network.server(100_000), 1, gamma=0.5)
    critic.update(np.ones((1, 1)), np.arange(100_000.0)[None], np.ones((1, 1)))
    critic.agree()
    assert_allclose(critic.weights, 99_999)


@pytest.mark.parametrize("network", ["server", Network.server(4, share=0.5)])
def test_each_team_of_an_evaluation_has_a_server(network):
    teams = {"a": ["agent_0"], "b": ["agent_1", "agent_2", "agent_3"]}
    options = {"env_kwargs": {"n_agents": 4}, "horizon": 3, "episodes": 20, "teams": teams}
    report = marlpe.evaluate("marlpe/three_state", network=network, **options)
    on_ring = marlpe.evaluate("marlpe/three_state", **options)
    assert report.teams["b"].traffic.messages == 6
    assert report.teams["b"].value == pytest.approx(on_ring.teams["b"].value)


@pytest.mark.parametrize(
    "change",
    [
        Network.gossip,
        Network.masked,
        Network.robust,
        lambda network: network.compressed(bits=4),
        lambda network: network.attacked([0]),
        lambda network: network.unreliable(asleep=0.1),
    ],
)
def test_other_conditions_are_refused_with_the_graph_that_takes_them(change):
    with pytest.raises(ValueError, match=r"use Network\.complete"):
        change(Network.server(N))


@pytest.mark.parametrize("share", [0, 1.5, "all"])
def test_a_bad_share_is_refused(share):
    with pytest.raises(ValueError, match="share"):
        Network.server(N, share)
