"""Garnet tasks, against their own tables and against samples."""

import numpy as np
import pytest

import marlpe
from marlpe import metrics
from marlpe.critics import ConsensusLSTD, Network
from marlpe.envs import Garnet, TabularPolicy, solve
from marlpe.wrappers import FeatureStream

GAMMA = 0.8


def unlike(n_agents=3):
    return Garnet(n_agents, n_states=6, n_features=3, heterogeneity=1.0)


def test_like_agents_have_one_task_and_independent_samples():
    env = Garnet(4)
    solution = solve(env, gamma=GAMMA)
    own = solution.agents[3].fixed_point(env.features)
    assert solution.fixed_point(env.features) == pytest.approx(own)
    always_first = TabularPolicy(np.eye(2)[np.zeros(30, int)])
    assert (np.count_nonzero(env.envs[0].chain(always_first).transitions, axis=1) == 3).all()
    rewards = FeatureStream(env, view="own", features=env.features).take(5000).rewards
    assert np.abs(np.corrcoef(rewards.T) - np.eye(4)).max() < 0.06


def test_an_agents_task_does_not_depend_on_the_number_of_agents():
    few, many = (solve(unlike(n), gamma=GAMMA).values for n in (2, 5))
    assert np.array_equal(few, many[:2])
    assert not np.allclose(few[0], few[1])


def test_the_federated_fixed_point_solves_the_mean_equations():
    env = unlike()
    phi = env.features
    solution = solve(env, gamma=GAMMA)
    matrix, vector = 0, 0
    for mdp in env.envs:
        transitions, rewards, start = mdp.chain("random")
        weighted = phi.T * (start @ np.linalg.matrix_power(transitions, 1000))
        matrix += weighted @ (phi - GAMMA * transitions @ phi)
        vector += weighted @ rewards
    target = solution.fixed_point(phi)
    assert target == pytest.approx(np.linalg.solve(matrix, vector))
    mean_of_own = np.mean([own.fixed_point(phi) for own in solution.agents], axis=0)
    assert np.abs(target - mean_of_own).max() > 0.1
    assert metrics.value_error(solution.values.T + 2, solution) == pytest.approx(2)


@pytest.mark.parametrize("options", [{}, {"sampling": "iid"}, {"horizon": 4}])
def test_least_squares_on_the_stream_finds_it_with_a_policy_for_each_agent(options):
    env = unlike()
    policy = TabularPolicy(np.random.default_rng(0).dirichlet([1, 1], (6, 3)))
    stream = FeatureStream(env, policy, gamma=GAMMA, features=env.features, view="own", **options)
    critic = ConsensusLSTD(Network.ring(3), 3, gamma=GAMMA, view="own")
    critic.update(stream.take(60_000))
    critic.agree()
    solution = solve(env, policy, gamma=GAMMA, horizon=options.get("horizon"))
    assert metrics.relative_error(critic.weights, solution.fixed_point(env.features)) < 0.02


@pytest.mark.parametrize("view", ["own", "shared"])
def test_an_evaluation_gives_the_agents_mean_value(view):
    report = marlpe.evaluate(unlike(), gamma=GAMMA, horizon=5, episodes=300, view=view)
    assert report.exact == solve(unlike(), gamma=GAMMA, horizon=5).start_value
    assert report.monte_carlo.mean == pytest.approx(report.exact, abs=0.05)
    assert report.value == pytest.approx(report.exact, abs=0.05)


def test_a_compiled_episode_is_the_one_that_stepping_gives():
    policy = TabularPolicy(np.eye(2)[np.zeros(6, int)])
    table = marlpe.evaluate(unlike(), policy, horizon=9, episodes=3, view="own").table
    env = unlike()
    env.reset(seed=int(table["seed"][2]))
    rewards = [list(env.step(dict.fromkeys(env.agents, 0))[1].values()) for _ in range(9)]
    assert table["return"][2] == pytest.approx(np.mean(rewards, axis=1).sum())


def test_a_stream_refuses_the_shared_view():
    with pytest.raises(ValueError, match="use view='own'"):
        FeatureStream("marlpe/garnet")


@pytest.mark.parametrize("bad", [{"branching": 31}, {"heterogeneity": 2}, {"n_states": 10**5}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Garnet(**bad)
