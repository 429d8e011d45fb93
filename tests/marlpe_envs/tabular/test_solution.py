from itertools import product

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe.envs import SyntheticMDP, TabularMDP, TabularPolicy, ThreeStateChain, solve


def random_walk():
    moves = (np.eye(7, k=1) + np.eye(7, k=-1)) / 2
    moves[[0, 6]] = np.eye(7)[[0, 6]]
    return TabularMDP(moves, 0.5 * np.eye(7)[5][:, None], start=np.eye(7)[3], terminal=[0, 6])


def test_a_time_limit_counts_unless_continuing():
    env = TabularMDP([[1]], [[1, 1]], max_cycles=5)
    assert solve(env, gamma=0.9).start_value == pytest.approx(4.0951)
    assert solve(env, gamma=0.9, continuing=True).start_value == pytest.approx(10)
    assert solve(env, gamma=1, horizon=8).start_value == pytest.approx(8)
    assert solve(TabularMDP([[1]], [[0, 0, 3]]), gamma=0.5).start_value == pytest.approx(2)


def test_the_five_state_random_walk():
    solution = solve(random_walk(), gamma=1)
    assert_allclose(solution.values, [0, 1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 0])
    assert_allclose(solution.stationary, np.array([0, 1, 2, 3, 2, 1, 0]) / 9, atol=1e-14)
    for lam in (0, 0.5, 1):
        assert_allclose(solution.fixed_point(np.eye(7), lam), solution.values, atol=1e-10)


def test_gymnasiums_tables():
    assert solve("FrozenLake-v1", gamma=0.99).start_value == pytest.approx(0.0123561, abs=1e-7)
    assert solve(gymnasium.make("CliffWalking-v1"), gamma=0.99).start_value == pytest.approx(
        -1072.236, abs=1e-3
    )
    one_step = gymnasium.make("CliffWalking-v1", max_episode_steps=1)
    assert solve(one_step, gamma=0.99).start_value == pytest.approx(-103 / 4)


def test_gamma_one_with_the_limit_lifted():
    lifted, long = ({"continuing": True}, {"horizon": 10_000})
    chance = solve("FrozenLake-v1", gamma=1, **lifted).start_value
    assert chance == pytest.approx(solve("FrozenLake-v1", gamma=1, **long).start_value)
    assert chance == pytest.approx(0.01394, abs=1e-5)


def test_periodic_and_split_chains_have_their_long_run_shares():
    moves = [[0, 0.25, 0, 0.75], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    env = TabularMDP(moves, np.ones((4, 1)), start=[1, 0, 0, 0])
    assert_allclose(solve(env, gamma=0.5).stationary, [0, 0.125, 0.125, 0.75], atol=1e-14)


def test_joint_tables_against_a_sum_over_joint_actions():
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet(np.ones(3), (3, 2, 3)), rng.random((3, 2, 3, 2))
    table = rng.dirichlet(np.ones(3), (3, 2))
    table[:, 0] = [0.2, 0.8, 0]
    chain, paid = np.zeros((3, 3)), np.zeros(3)
    for s, a, b in product(range(3), range(2), range(3)):
        chain[s] += table[s, 0, a] * table[s, 1, b] * moves[s, a, b]
        paid[s] += table[s, 0, a] * table[s, 1, b] * rewards[s, a, b].mean()
    values = solve(TabularMDP(moves, rewards), TabularPolicy(table), gamma=0.8).values
    assert_allclose(values, paid + 0.8 * chain @ values)


def test_the_fixed_point_has_no_residual_and_lambda_one_is_the_projection():
    env = SyntheticMDP(instance=3)
    moves, rewards, _ = env.chain("random")
    solution, phi = solve(env, gamma=0.99), env.features
    assert_allclose(solution.stationary @ moves, solution.stationary)
    w, weighted = solution.fixed_point(phi), phi.T * solution.stationary
    assert_allclose(weighted @ (rewards + 0.99 * moves @ phi @ w - phi @ w), 0, atol=1e-12)
    assert_allclose(
        weighted @ (solution.values - phi @ solution.fixed_point(phi, lam=1)), 0, atol=1e-9
    )
    assert_allclose(np.linalg.norm(phi, axis=1), 1)


def test_the_three_state_chain():
    env = ThreeStateChain(n_agents=4, max_reward=10)
    rewards = env.chain(None).rewards
    solution = solve(env, gamma=0.8)
    assert_allclose(solution.values, rewards + 0.8 * rewards.mean() / 0.2)
    # States 0 and 2 share a feature, so they share the mean of their values.
    assert_allclose(
        solution.fixed_point(env.features), [solution.values[[0, 2]].mean(), solution.values[1]]
    )


def test_joint_rewards_are_fixed_uniform_and_make_agents_alike():
    env = SyntheticMDP(rewards="joint")
    assert_allclose(env.chain("random").rewards, 2, atol=1e-3)
    fixed = TabularPolicy([[0, 1]] * 10)
    means = np.concatenate(
        [SyntheticMDP(1, rewards="joint", instance=k).chain(fixed).rewards for k in range(100)]
    )
    assert_allclose(np.quantile(means, [0, 0.25, 0.5, 0.75, 1]), [0, 1, 2, 3, 4], atol=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve("marlpe/synthetic", gamma=1), "never ends"),
        (lambda: solve("CliffWalking", TabularPolicy([[1, 0, 0, 0]] * 48), gamma=1), "never end"),
        (lambda: solve("marlpe/synthetic", lambda state: 0, gamma=0.9), "TabularPolicy"),
        (
            lambda: solve("marlpe/synthetic", TabularPolicy([[1, 0]]), gamma=0.9),
            r"expected \(10, 2\)",
        ),
        (lambda: solve("Blackjack", gamma=0.9), "no Gymnasium table"),
        (
            lambda: solve(
                gymnasium.wrappers.ClipReward(gymnasium.make("CliffWalking-v1"), -1, 1), gamma=0.9
            ),
            "wrapper ClipReward",
        ),
        (
            lambda: solve("marlpe/synthetic", gamma=0.9, horizon=3, continuing=True),
            "leave horizon out",
        ),
        (
            lambda: solve("marlpe/synthetic", gamma=0.9).fixed_point(np.eye(3)),
            r"expected \(10, d\)",
        ),
    ],
)
def test_what_has_no_exact_answer_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
