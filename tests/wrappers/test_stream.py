from dataclasses import fields

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.utils.wrappers import BaseParallelWrapper
from toys import Counter, FixedLimit, PaidForAction, Payer

from marlpe.envs import SyntheticMDP, TabularMDP, solve
from marlpe.wrappers import FeatureStream, GymnasiumTeam, TabularPolicy
from marlpe.wrappers.features import Flattened


def as_is(states):
    return states


def random_task(**options):
    rng = np.random.default_rng(0)
    return TabularMDP(rng.dirichlet(np.ones(4), (4, 2, 2)), rng.random((4, 2, 2, 2)), **options)


def test_a_time_limit_is_terminated_and_next_features_are_never_a_reset():
    batch = FeatureStream(Payer((1, 2), max_cycles=3), features=as_is).take(7)
    assert batch.features[:, 0].tolist() == batch.times.tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert batch.next_features[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert np.flatnonzero(batch.terminated).tolist() == [2, 5]
    assert not batch.truncated.any()
    assert batch.rewards.tolist() == [[1, 2]] * 7


@pytest.mark.parametrize(
    ("options", "ends"),
    [({"horizon": 2}, [1, 3, 5, 7]), ({"horizon": 7}, [6]), ({"continuing": True}, [])],
)
def test_the_quantity_replaces_the_limit_and_leaves_the_environment_as_it_was(options, ends):
    env = Payer(max_cycles=3)
    batch = FeatureStream(env, features=as_is, **options).take(8)
    assert np.flatnonzero(batch.terminated).tolist() == ends
    assert not batch.truncated.any()
    assert (env.max_cycles, type(env.max_cycles)) == (3, int)


def test_lifting_a_limit_does_not_change_rewards_that_are_scaled_by_it():
    class Scaled(Payer):
        def reward(self, agent, action):
            return 100 / self.max_cycles

    assert FeatureStream(Scaled(), continuing=True).take(20).rewards.tolist() == [[20, 20]] * 20


def test_a_limit_that_cannot_be_lifted_is_bootstrapped_through_or_refused():
    batch = FeatureStream(FixedLimit(40), gamma=0.9, continuing=True).take(90)
    assert np.flatnonzero(batch.truncated).tolist() == [39, 79]
    assert not batch.terminated.any()
    with pytest.raises(ValueError, match="at least 29 steps.*truncated after 5"):
        FeatureStream(FixedLimit(5), gamma=0.9, continuing=True)


def test_agents_that_leave_and_join():
    env = Payer((1, 2, 3), max_cycles=4, leaves=(2, 9, 9), joins=(0, 0, 3))
    shared = FeatureStream(env, features=as_is).take(4)
    assert shared.rewards.tolist() == [[1, 2, 0], [1, 2, 0], [0, 2, 0], [0, 2, 3]]
    assert shared.terminated.tolist() == [False, False, False, True]
    own = FeatureStream(env, features=lambda states: states + 10, view="own").take(4)
    assert own.features[..., 0].T.tolist() == [[10, 11, 0, 0], [10, 11, 12, 13], [0, 0, 0, 13]]
    assert own.next_features[..., 0].T.tolist() == [
        [11, 12, 0, 0],
        [11, 12, 13, 14],
        [0, 0, 13, 14],
    ]
    assert own.terminated.T.tolist() == [[0, 1, 1, 1], [0, 0, 0, 1], [1, 1, 0, 1]]


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize(
    "env",
    [
        "marlpe/synthetic",
        "mpe/simple_speaker_listener",
        lambda: random_task(terminal=[3], max_cycles=4),
        lambda: SyncVectorEnv([Counter] * 3),
    ],
)
def test_how_a_stream_is_cut_changes_nothing(env, view):
    whole, cut = (FeatureStream(env, view=view, seed=5) for _ in range(2))
    expected, parts = whole.take(70), [cut.take(count) for count in (1, 0, 24, 2, 43)]
    for name in [field.name for field in fields(expected)][:5]:
        assert_allclose(
            np.concatenate([getattr(part, name) for part in parts]),
            getattr(expected, name),
            atol=1e-12,
        )


@pytest.mark.parametrize("view", ["shared", "own"])
def test_pieces_and_chunks_leave_no_seams(view, monkeypatch):
    def taken():
        return FeatureStream("marlpe/navigation", features=Flattened(), view=view).take(160)

    whole, row_bytes = taken(), 8 * 54
    monkeypatch.setattr("marlpe.wrappers.rollout.featurising._PIECE_BYTES", 5 * row_bytes)
    monkeypatch.setattr("marlpe.wrappers.rollout.featurising._CHUNK_BYTES", 61 * row_bytes)
    cut = taken()
    for field in fields(whole):
        assert_array_equal(getattr(cut, field.name), getattr(whole, field.name))


def test_the_seed_alone_decides_the_trajectory():
    def rewards(seed, **options):
        return FeatureStream(PaidForAction(), seed=seed, **options).take(30).rewards

    assert_array_equal(rewards(np.int64(1)), rewards(1, features=as_is))
    assert not np.array_equal(rewards(1), rewards(2))
    # The environment's noise is the same under another policy.
    assert_allclose(rewards(1, policy=lambda seen: 2), rewards(1, policy=lambda seen: 0) + 2)


def test_mpe2_is_passed_through_exactly():
    seeds, actions = [], []

    class Spy(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            seeds.append(seed)
            actions.clear()
            return super().reset(seed=seed)

        def step(self, chosen):
            actions.append(dict(chosen))
            return super().step(chosen)

    stream = FeatureStream("mpe/simple_spread", features=as_is)
    batch = FeatureStream(
        Spy(pettingzoo.make("parallel", "mpe/simple_spread")), features=as_is
    ).take(25)
    assert_array_equal(stream.take(25).features, batch.features)
    env = pettingzoo.make("parallel", "mpe/simple_spread")
    env.reset(seed=seeds[-1])
    for t, chosen in enumerate(actions):
        assert_array_equal(batch.features[t], env.state())
        assert batch.rewards[t].tolist() == list(env.step(chosen)[1].values())
        assert_array_equal(batch.next_features[t], env.state())


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_transitions(vector, mode):
    def make():
        return vector([lambda: Counter(3), lambda: Counter(2)], autoreset_mode=mode)

    with FeatureStream(make, features=as_is) as stream:
        batch = stream.take(10)
    assert batch.features[:, 0].tolist() == [0, 1, 2, 0, 1] * 2
    assert batch.next_features[:, 0].tolist() == [1, 2, 3, 1, 2] * 2
    assert batch.terminated.tolist() == [0, 0, 1, 0, 1] * 2
    assert batch.rewards.tolist() == [[1]] * 10


def test_a_gymnasium_team_splits_the_reward():
    team = GymnasiumTeam(Counter(), 3, split=lambda reward, seen, info: [0, reward, seen[0]])
    batch = FeatureStream(team, features=Flattened()).take(4)
    assert batch.features[:, 0].tolist() == [0, 1, 2, 0]
    assert batch.rewards.tolist() == [[0, 1, 1], [0, 1, 2], [0, 1, 3], [0, 1, 1]]
    with pytest.raises(ValueError, match=r"split gave shape \(2,\): expected \(3,\)"):
        FeatureStream(GymnasiumTeam(Counter(), 3, split=lambda *step: [1, 2]))


@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize("options", [{}, {"terminal": [3]}, {"max_cycles": 3}], ids=str)
def test_compiled_and_stepped_samples_follow_the_tables(stepped, options):
    env, policy = (
        random_task(reward_noise=0.5, **options),
        TabularPolicy([[[0.9, 0.1], [0.3, 0.7]]] * 4),
    )
    count = 20_000 if stepped else 400_000
    batch = FeatureStream(
        BaseParallelWrapper(env) if stepped else env, policy, features=np.eye(4)
    ).take(count)
    solution, (moves, rewards, _) = solve(env, policy, gamma=0.7), env.chain(policy)
    shares, noise = solution.stationary, 2 / np.sqrt(count)
    assert_allclose(batch.features.mean(0), shares, atol=noise)
    assert_allclose(batch.features.T @ batch.rewards.mean(1) / count, shares * rewards, atol=noise)
    assert_allclose(
        (batch.features.T @ batch.next_features / count)[:, :3],
        (shares[:, None] * moves)[:, :3],
        atol=noise,
    )


def test_rewards_have_the_papers_noise_and_hashed_means():
    env, policy = SyntheticMDP(3, 2, rewards="joint"), TabularPolicy([[0.2, 0.8], [1, 0]])
    batch = FeatureStream(env, policy, features=np.eye(2)).take(100_000)
    assert_allclose(
        np.linalg.lstsq(batch.features, batch.rewards.mean(1))[0],
        env.chain(policy).rewards,
        atol=0.02,
    )
    in_second_state = batch.rewards[batch.features[:, 1] == 1]
    assert_allclose(np.ptp(in_second_state, axis=0), 1, atol=0.01)
    assert_allclose(np.corrcoef(in_second_state.T), np.eye(3), atol=0.03)


def test_iid_samples_start_afresh_from_the_stationary_distribution():
    env = TabularMDP([[0.99, 0.01], [0.03, 0.97]], [[0], [1]], start=[0, 1])
    batch = FeatureStream(env, features=np.eye(2), sampling="iid").take(50_000)
    first = batch.features[:, 0]
    assert first.mean() == pytest.approx(0.75, abs=0.01)
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02
    assert (first == batch.next_features[:, 0]).mean() == pytest.approx(0.985, abs=0.003)
    assert batch.truncated.all()
    assert not batch.terminated.any()


def test_a_subclass_with_its_own_dynamics_is_stepped():
    class Free(SyntheticMDP):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, dict.fromkeys(rewards, 7.0), *rest

    assert (FeatureStream(Free(2)).take(5).rewards == 7).all()


def test_a_stream_closes_only_what_it_made():
    made, given = Payer(), Payer()
    with FeatureStream(lambda: made), FeatureStream(given):
        assert not made.closed
    assert (made.closed, given.closed) == (True, False)


def test_streams_that_share_an_environment_are_refused():
    env = Payer()
    first, second = FeatureStream(env), FeatureStream(env)
    first.take(2)
    second.take(1)
    with pytest.raises(ValueError, match="give each its own"):
        first.take(1)


class LateNaN(Payer):
    def observe(self, agent):
        return np.array([np.nan if self.time == 3 else 0.0])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("mpe/simple_sprad", {}, "Did you mean 'mpe/simple_spread-v4'"),
        ("simple_spread_v3", {}, "Did you mean 'mpe/simple_spread-v4'"),
        ("mpe/simple_spread", {"env_kwargs": {"M": 3}}, "cannot be made with {'M': 3}"),
        (Payer(), {"env_kwargs": {"M": 3}}, "already made"),
        (3, {}, "must be a PettingZoo or Gymnasium environment"),
        (Payer((1, np.nan)), {}, "reward of agent 'agent_1' is nan at step 0"),
        (Payer((1, [1, 2])), {}, "one number"),
        (LateNaN(), {}, "state is nan"),
        (Payer(), {"sampling": "iid"}, "only an unwrapped TabularMDP"),
        ("marlpe/synthetic", {"sampling": "iid", "horizon": 5}, "no clock"),
        ("marlpe/synthetic", {"features": np.eye(3)}, "3 rows, but there are 10 states"),
        (Payer(), {"features": lambda states: states[0]}, r"expected \(\d+, d\)"),
        (
            Payer(),
            {"features": lambda states: states / (1 + np.linalg.norm(states))},
            "each row by itself",
        ),
        (Payer(), {"features": lambda states: 1 / 0}, "ZeroDivisionError"),
        (Payer(), {"seed": -1}, "seed"),
    ],
)
def test_refusals(env, options, message):
    with pytest.raises(ValueError, match=message):
        FeatureStream(env, **options)


def test_environments_that_cannot_be_served_say_why():
    from pettingzoo.test.example_envs import generated_agents_parallel_v0

    with pytest.raises(ValueError, match="no possible_agents"):
        FeatureStream(generated_agents_parallel_v0.parallel_env)
    env = Payer()
    env.observation_space = lambda agent: gymnasium.spaces.Sequence(gymnasium.spaces.Discrete(2))
    with pytest.raises(ValueError, match="no fixed size"):
        FeatureStream(env)
