from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marlpe.critics import ConsensusLSTD, Network, Traffic, Transitions
from marlpe.critics.messaging.agreement import average

T, B, N, D = 12, 4, 5, 3


def critic_with(weights, network=None, **settings):
    network = network or Network.path(len(weights))
    return ConsensusLSTD(network, np.shape(weights)[1], initial_weights=weights, **settings)


def batch(view="shared", seed=0):
    rng = np.random.default_rng(seed)
    viewers = (T, B, N) if view == "own" else (T, B)
    features, next_features = rng.normal(size=(2, *viewers, D))
    flags = rng.random((2, *viewers)) < 0.15
    return rng.normal(size=(N, D)), (features, rng.normal(size=(T, B, N)), next_features, *flags)


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("terminated", [1.8932, 1.31, 0.5]), ("truncated", [2.82632, 2.606, 2.3])],
)
def test_gae_of_a_case_with_literal_answers(flag, expected):
    advantages, returns = critic_with([[1.0]], gamma=0.9).advantages(
        [[0.5]] * 3,
        [[1]] * 3,
        [[0.5], [0.5], [2]],
        **{flag: [0, 0, 1]},
        share=True,
        gae_lambda=0.8,
    )
    assert_allclose(advantages[:, 0], expected)
    assert_allclose(returns, advantages + 0.5)


@pytest.mark.filterwarnings("ignore")  # torchrl warns as it is imported
@pytest.mark.parametrize("view", ["shared", "own"])
def test_advantages_equal_torchrls(view):
    functional = pytest.importorskip("torchrl.objectives.value.functional")
    import torch

    for seed, (gamma, lam) in enumerate([(0.9, 0.8), (1.0, 1.0), (0.99, 0.0), (0.5, 0.95)]):
        weights, arrays = batch(view, seed)
        critic = critic_with(weights, gamma=gamma, view=view, n_copies=B)
        features, rewards, next_features, stopped, cut = arrays
        if view == "shared":
            stopped, cut = (flag[..., None].repeat(N, -1) for flag in (stopped, cut))
        inputs = critic.value(features), critic.value(next_features), rewards, stopped | cut
        theirs = functional.generalized_advantage_estimate(
            torch.tensor(gamma, dtype=torch.float64),
            torch.tensor(lam, dtype=torch.float64),
            *(torch.tensor(array) for array in (*inputs, stopped)),
            time_dim=0,
        )
        ours = critic.advantages(*arrays, share=False, gae_lambda=lam)
        assert_allclose(ours, torch.stack(theirs), atol=1e-12)
        assert critic.traffic == Traffic()


@pytest.mark.parametrize(
    "network",
    [
        Network.path(N),
        Network.ring(N).unreliable(link_failure=0.3),
        Network.ring(N).unreliable(message_loss=0.3),
        Network(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0)])),
    ],
)
def test_shared_advantages_are_a_central_critics(network):
    weights, (features, rewards, *others) = batch()
    central = critic_with(weights.mean(0, keepdims=True), n_copies=B)
    team, _ = central.advantages(features, rewards.mean(-1, keepdims=True), *others, share=False)
    critic = critic_with(weights, network, n_copies=B)
    advantages, returns = critic.advantages(features, rewards, *others, share=True)
    assert_allclose(advantages, team.repeat(N, -1), atol=1e-6)
    assert_allclose(returns, advantages + critic.value(features))
    assert critic.traffic.floats >= critic.traffic.messages * T * B > 0


def test_in_the_own_view_returns_stay_each_agents_own():
    weights, arrays = batch("own")
    critic = critic_with(weights, view="own", n_copies=B)
    own, own_returns = critic.advantages(*arrays, share=False)
    team, returns = critic.advantages(*arrays, share=True)
    assert_allclose(team, own.mean(-1, keepdims=True).repeat(N, -1), atol=1e-7)
    assert_equal(returns, own_returns)


def test_an_agent_that_has_left_is_masked_and_the_divisor_stays():
    rewards = [{"a": 1, "b": 1}] * 2 + [{"b": 1}] * 3
    critic = critic_with([[7.0], [7.0]], Network.path(["a", "b"]), gamma=1)
    ones, settings = np.ones((5, 1)), {"share": True, "gae_lambda": 1}
    advantages, returns = critic.advantages(ones, rewards, ones, [0, 0, 0, 0, 1], **settings)
    assert [list(step) for step in advantages] == [list(step) for step in rewards]
    assert_allclose([step["b"] for step in returns], [3.5, 2.5, 1.5, 1, 0.5])
    assert_allclose([step["a"] for step in advantages[:2]], [3.5 - 7, 2.5 - 7])


def test_in_the_own_view_an_absent_agents_padding_counts_for_nothing():
    active = np.array([[1, 1, 0], [1, 1, 0], [0, 1, 1], [0, 1, 1]])
    critic = critic_with([[7.0]] * 3, gamma=1, view="own")
    ones, ended = np.ones((4, 3, 1)), np.outer([0, 0, 0, 1], [1, 1, 1])
    advantages, returns = critic.advantages(
        ones, np.ones((4, 3)), ones, ended, share=True, gae_lambda=1, active=active
    )
    assert_allclose(returns, [[2, 4, 0], [1, 3, 0], [0, 2, 2], [0, 1, 1]], atol=1e-9)
    team = (np.array([8, 6, 4, 2]) - 14) / 3  # all that is still to be earned, less two values
    assert_allclose(advantages, team[:, None] * active)


def test_average_reward_is_taken_from_the_rewards():
    states = np.eye(2)[[0, 1] * 50]
    rewards = states[:, :1] * [0, 2, 10]
    critic = ConsensusLSTD(Network.path(3), 2, average_reward=True)
    critic.update(states, rewards, states[::-1])
    advantages, _ = critic.advantages(states, rewards + 1, states[::-1], share=True, gae_lambda=0)
    assert_allclose(advantages, 1)


def test_tensors_and_dicts_come_back_as_they_came():
    torch = pytest.importorskip("torch")
    weights, arrays = batch()
    critic = critic_with(weights, n_copies=B)
    expected = critic.advantages(*arrays, share=True)
    features, rewards, *others = (torch.tensor(array).float() for array in arrays)
    for result, array in zip(
        critic.advantages(features.requires_grad_(), rewards, *others, share=True),
        expected,
        strict=True,
    ):
        assert (result.dtype, result.requires_grad) == (torch.float32, False)
        assert_allclose(result, array, atol=1e-5)
    by_agent = {agent: rewards[..., agent].double() for agent in reversed(range(N))}
    advantages, _ = critic.advantages(features, by_agent, *others, share=True)
    assert advantages[2].dtype == torch.float64
    assert_allclose(advantages[2], expected[0][..., 2], atol=1e-5)


def test_transitions_keep_their_own_order_of_agents():
    weights, (features, rewards, *others) = batch()
    critic, order = critic_with(weights, n_copies=B), [2, 0, 1, 4, 3]
    active = rewards > -1
    expected = critic.advantages(features, rewards, *others, share=False, active=active)
    moved = Transitions(features, rewards[..., order], *others, agents=tuple(order))
    results = critic.advantages(moved, share=False, active=active[..., order])
    assert_equal(np.array(results), np.array(expected)[..., order])
    assert critic.advantages(moved[:0], share=True)[0].shape == (0, B, N)
    with pytest.raises(ValueError, match="has ratios"):
        critic.advantages(replace(moved, ratios=np.ones((T, B))), share=True)


def test_a_call_that_raises_changes_nothing(monkeypatch):
    weights, arrays = batch()
    features, rewards, *others = arrays
    critic = critic_with(weights, n_copies=B)
    critic.update(*arrays)
    before = critic.state_dict()
    for name, bad in [("share", None), ("gae_lambda", 2), ("active", np.ones((T, N)))]:
        with pytest.raises(ValueError, match=name):
            critic.advantages(*arrays, **{"share": True, name: bad})
    with pytest.raises(ValueError, match="rewards"):
        critic.advantages(features, rewards * np.nan, *others, share=True)
    with pytest.raises(TypeError, match="share"):
        critic.advantages(*arrays)

    def fails_after_the_weights(channel, values, tol):
        average(channel, values, tol)
        raise KeyboardInterrupt

    monkeypatch.setattr("marlpe.critics.base.critic.average", fails_after_the_weights)
    with pytest.raises(KeyboardInterrupt):
        critic.advantages(*arrays, share=True)
    assert_equal(critic.state_dict(), before)
    assert critic.network.traffic == Traffic()


def test_an_absent_agents_reward_does_not_reach_the_others():
    critic, zero = critic_with([[0.0]] * 2, gamma=0.9), np.zeros((1, 1))
    advantages, _ = critic.advantages(zero, [[1, 100]], zero, share=True, active=[[1, 0]])
    assert_allclose(advantages, [[0.5, 0]])


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (4, 9), (5, 37), (6, 2)])
def test_float32_features_are_summed_in_float64(view, n, d):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(n, d))
    critic = critic_with(weights, view=view, gamma=0.5)
    features = rng.normal(size=(14, *[n] * (view == "own"), d)).astype(np.float32)[::2] * 1e30
    values = (features.reshape(7, -1, d).astype(float) * weights).sum(-1)
    assert_allclose(critic.value(features), values, rtol=1e-12)
    assert_allclose(critic.value(features[3]), values[3], rtol=1e-12)
    errors, _ = critic.advantages(features, values, features[::-1], share=False, gae_lambda=0)
    assert_allclose(errors, values[::-1] / 2, rtol=1e-11)
    features[5] = np.inf
    with pytest.raises(ValueError, match=r"features\[5, 0.*is inf"):
        critic.value(features)
    with pytest.raises(ValueError, match=r"features\[5, 0.*is inf"):
        critic.advantages(features, values, features, share=False)


@pytest.mark.parametrize(
    "network",
    [
        Network.path(N),
        Network.ring(N).unreliable(message_loss=0.3),
        Network(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0)])),
    ],
)
def test_a_long_rollout_is_shared_as_a_short_one_is(network):
    rewards, zeros = np.random.default_rng(0).normal(size=(1000, N)), np.zeros((1000, 1))
    long, short = (critic_with(zeros[:N], network, gamma=0) for _ in range(2))
    for _ in range(2):
        team, _ = long.advantages(zeros, rewards, zeros, share=True)
        first, _ = short.advantages(zeros[:9], rewards[:9], zeros[:9], share=True)
        assert_allclose(team[:9], first, atol=1e-13)
        assert_allclose(team, rewards.mean(1, keepdims=True).repeat(N, 1), atol=1e-7)
    assert long.traffic.rounds == short.traffic.rounds
    assert long.traffic.floats >= 1000 * long.traffic.messages == 1000 * short.traffic.messages
