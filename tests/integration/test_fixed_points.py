"""Every linear learner, in every mode that it supports, against the exact answer of `solve`."""

from dataclasses import replace
from functools import cache

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe import FeatureStream, Network, TabularPolicy, Transitions
from marlpe.critics import InverseSqrt
from marlpe.critics.catalogue import CRITICS
from marlpe.envs import TabularMDP, solve

T, N = 300_000, 4
NAMES = [name for name in CRITICS if name != "neural"]
RNG = np.random.default_rng(0)
FEATURES = np.array([[1, 0], [0.6, 0.8], [0, 1], [-0.6, 0.5]])
MOVES = RNG.dirichlet(np.ones(4), size=(4, 2))  # by state and the first agent's action
MEANS = RNG.uniform(0, 2, (4, N)) + np.arange(N) * [[1], [0], [2], [-1]]
RING = Network.ring(N)


def task(**options):
    return TabularMDP(MOVES[:, :, None, None, None], MEANS, reward_noise=0.5, **options)


@cache
def on_policy(terminal=()):
    return FeatureStream(task(terminal=terminal), gamma=0.8, features=FEATURES).take(T)


def worst_error(name, batch, target, network=RING, **settings):
    if name != "lstd":
        settings["step_size"] = InverseSqrt(0.2 * (10 if name == "batch" else 1))
    critic = CRITICS[name](network, 2, **settings)
    critic.update(batch)
    if name == "lstd":
        critic.agree()
    if critic.average_reward:
        assert_allclose(critic.reward_rate, solve(task(), average_reward=True).reward_rate, 0.04)
    return np.linalg.norm(critic.weights - target, axis=1).max() / np.linalg.norm(target)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lam", [0, 0.6])
def test_discounted_fixed_point(name, lam):
    target = solve(task(), gamma=0.8).fixed_point(FEATURES, lam)
    assert worst_error(name, on_policy(), target, gamma=0.8, lam=lam) < 0.04


@pytest.mark.parametrize("name", NAMES)
def test_episodic_fixed_point_without_discount(name):
    target = solve(task(terminal=3), gamma=1).fixed_point(FEATURES, 0.3)
    assert worst_error(name, on_policy(terminal=3), target, gamma=1, lam=0.3) < 0.04


@pytest.mark.parametrize("name", [name for name in NAMES if name != "tdc"])
def test_average_reward_fixed_point(name):
    target = solve(task(), average_reward=True).fixed_point(FEATURES, 0.3)
    assert worst_error(name, on_policy(), target, average_reward=True, lam=0.3) < 0.06


@pytest.mark.parametrize("name", NAMES)
def test_fixed_point_with_averaging_in_a_ball_or_forgetting(name):
    target = solve(task(), gamma=0.8).fixed_point(FEATURES)
    ball = {"radius": 1.1 * np.linalg.norm(target), "average_from": T // 2}
    if name == "push-sum":
        with pytest.raises(ValueError, match="takes no radius"):
            CRITICS[name](RING, 2, radius=ball.pop("radius"))
    settings = {"forget": 0.99999} if name == "lstd" else ball
    assert worst_error(name, on_policy(), target, gamma=0.8, **settings) < 0.03


@pytest.mark.parametrize("name", NAMES)
def test_fixed_point_in_the_own_view_with_copies(name):
    batch = on_policy()

    def folded(array, by_agent=True):
        array = np.repeat(array[:, None], N, axis=1) if by_agent else array
        return array.reshape(2, T // 2, *array.shape[1:]).swapaxes(0, 1)

    ends = folded(batch.terminated)
    arrays = folded(batch.features), folded(batch.rewards, False), folded(batch.next_features)
    target = solve(task(), gamma=0.8).fixed_point(FEATURES)
    settings = {"gamma": 0.8, "view": "own", "n_copies": 2}
    assert worst_error(name, Transitions(*arrays, ends, ends), target, **settings) < 0.04


@cache
def off_policy():
    """The first agent acts at random, and is to be judged as if it chose 0 four times in five."""
    actions, draws, states = RNG.integers(2, size=T), RNG.random(T).tolist(), [0]
    cumulative = MOVES.cumsum(-1).tolist()
    for action, draw in zip(actions.tolist(), draws, strict=True):
        states.append(sum(draw > bound for bound in cumulative[states[-1]][action][:-1]))
    now, after = states[:-1], states[1:]
    arrays = {"features": FEATURES[now], "rewards": MEANS[now], "next_features": FEATURES[after]}
    return replace(on_policy(), **arrays, ratios=np.where(actions, 0.4, 1.6))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lam", [0, 0.5])
def test_off_policy_fixed_point(name, lam):
    policy = TabularPolicy(np.tile([[0.8, 0.2], [1, 0], [1, 0], [1, 0]], (4, 1, 1)))
    behaviour = solve(task(), gamma=0.8)
    target = solve(task(), policy, gamma=0.8).fixed_point(FEATURES, lam, behaviour=behaviour)
    assert np.linalg.norm(behaviour.fixed_point(FEATURES, lam) / target - 1) > 0.15
    assert worst_error(name, off_policy(), target, gamma=0.8, lam=lam) < 0.04


NETWORKS = {
    "failing": RING.unreliable(link_failure=0.3),
    "gossip": RING.gossip(),
    "changing": Network.changing([nx.Graph([(0, 1), (2, 3)]), nx.Graph([(1, 2)])], seed=0),
    "balanced": Network(nx.cycle_graph(N, nx.DiGraph)),
    "unbalanced": Network(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (1, 0), (2, 0)])),
    "lossy": RING.unreliable(message_loss=0.3),
}
ROBUST = {"lstd", "push-sum"}
REFUSED = {
    "failing": {"corrected"},
    "gossip": {"corrected"},
    "changing": {"corrected"},
    "balanced": {"primal-dual", "tracking", "corrected"},
    "unbalanced": set(NAMES) - ROBUST,
    "lossy": set(NAMES) - ROBUST,
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", NETWORKS)
def test_each_network_is_served_or_refused(name, kind):
    if name in REFUSED.get(kind, ()):
        with pytest.raises(ValueError, match="[Uu]se (ConsensusLSTD|TrackingTD) or"):
            CRITICS[name](NETWORKS[kind], 2)
        return
    target = solve(task(), gamma=0.8).fixed_point(FEATURES)
    settings = {"local": {"local_steps": 2}, "batch": {"batch_size": 5}}.get(name, {})
    assert worst_error(name, on_policy(), target, NETWORKS[kind], gamma=0.8, **settings) < 0.05


def test_differential_values_of_two_states():
    env = TabularMDP([[0.5, 0.5], [0.25, 0.75]], [[3.0], [0.0]])
    solution = solve(env, average_reward=True)
    assert solution.reward_rate == pytest.approx(1)
    assert_allclose(solution.values, [8 / 3, -4 / 3])
    with pytest.raises(ValueError, match="depends on the starting state"):
        solve(TabularMDP(np.eye(2), [[3.0], [0.0]]), average_reward=True)
    with pytest.raises(ValueError, match="leave them out"):
        solve(env, gamma=0.9, average_reward=True)
