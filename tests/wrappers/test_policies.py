from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from toys import Counter, PaidForAction, Payer

from marlpe.wrappers import BatchPolicy, FeatureStream, JointPolicy, PolicyError, TabularPolicy


def played(policy, env=None, count=3):
    env = env or Payer()
    FeatureStream(env, policy, features=lambda states: states).take(count)
    return [list(step.values()) for step in env.actions[-count:]]


def with_space(space, mask=None):
    env = Payer()
    env.choices = space
    if mask is not None:
        env.state = lambda: np.zeros(1)
        env.observe = lambda agent: {"action_mask": np.array(mask, dtype=np.int8)}
    return env


class Predictor:
    def predict(self, observation):
        return int(observation[0]) % 3


class Recurrent:
    """In the manner of Stable-Baselines3: it counts the steps in its state."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert (state is None) == episode_start[0]
        return np.array((state or 0) % 3), (state or 0) + 1


class Counting:
    def reset(self):
        self.calls = -1

    def __call__(self, observations):
        self.calls += 1
        return dict.fromkeys(observations, self.calls % 3)


@pytest.mark.parametrize(
    "policy",
    [
        lambda seen: seen[0] % 3,
        lambda seen: seen % 3,
        {"agent_1": Predictor(), "agent_0": lambda seen: int(seen[0]) % 3},
        Predictor(),
        Recurrent(),
        JointPolicy(Counting()),
        JointPolicy(Counting().__call__),
        BatchPolicy(lambda seen: seen[..., 0] % 3),
    ],
)
def test_every_form_gets_the_environments_observations(policy):
    assert played(policy, count=7) == [[t % 3] * 2 for t in (0, 1, 2, 3, 4, 0, 1)]


def test_random_agents_are_independent_although_they_share_a_space():
    for space in (spaces.Discrete(1000, start=5000), spaces.Box(5000, 6000, (1,))):
        actions = np.array(played("random", with_space(space), 50))
        assert len(np.unique(actions)) > 85
        assert 5000 <= actions.min() < actions.max() < 6000


def test_a_dict_can_mix_random_and_other_policies():
    actions = np.array(played({"agent_0": "random", "agent_1": lambda seen: 1}, count=50))
    assert (set(actions[:, 0]), set(actions[:, 1])) == ({0, 1, 2}, {1})


def test_masks_bind_the_random_policy_and_are_checked_for_others():
    env = with_space(spaces.Discrete(4), mask=[0, 1, 0, 1])
    assert set(np.ravel(played("random", env, 30))) == {1, 3}
    with pytest.raises(PolicyError, match=r"mask forbids: expected one of \[1, 3\]"):
        played(lambda seen: 2, env)


def test_a_reset_hook_gets_a_seed_for_each_episode():
    class Own:
        def reset(self, seed):
            self.rng = np.random.default_rng(seed)

        def __call__(self, seen):
            return self.rng.integers(3)

    first = played(Own(), count=10)
    assert first == played(Own(), count=10)
    assert first[:5] != first[5:]


def test_actions_are_copied_into_the_spaces_own_form():
    action = np.array([0.25, 0.5])
    given = played(lambda seen: action, with_space(spaces.Box(0, 1, (2,))))[0][0]
    assert (given.dtype, given.tolist()) == (np.float32, [0.25, 0.5])
    assert type(played(lambda seen: np.array(1))[0][0]) is int
    nested = spaces.Dict(move=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]))
    assert nested.contains(played(lambda seen: {"move": [1, action]}, with_space(nested))[0][0])


def test_a_batch_policy_serves_all_copies_of_a_vector_environment_at_once():
    shapes = set()

    def act(seen):
        shapes.add(seen.shape)
        return np.zeros(seen.shape[:2], dtype=int)

    FeatureStream(SyncVectorEnv([Counter] * 4), BatchPolicy(act))
    assert shapes == {(4, 1, 1)}
    with pytest.raises(ValueError, match="remembers one episode"):
        FeatureStream(SyncVectorEnv([Counter] * 4), JointPolicy(Counting()))


def test_only_the_policys_own_reset_is_a_hook():
    class WithExpert(Payer):
        def expert(self, seen):
            return self.resets % 3

    env = WithExpert()
    actions = played(env.expert, env, count=15)
    assert sorted(step[0] for step in actions[::5]) == [0, 1, 2]
    assert env.resets == 2 + 3  # those of the warm-up, and then one for each episode
    assert played(JointPolicy(partial(Counting().__call__)), count=7)[5:] == [[0, 0], [1, 1]]


def test_a_model_acts_greedily_as_in_its_own_library():
    class Model:
        def predict(self, observation, deterministic=False):
            return np.array(2 * deterministic), None

    assert played(Model(), count=1) == played(Model().predict, count=1) == [[2, 2]]
    assert played(lambda seen: Model().predict(seen)[0], count=1) == [[0, 0]]


def test_flat_masks_of_multidiscrete_actions():
    env = with_space(spaces.MultiDiscrete([2, 3]), mask=[0, 1, 1, 0, 1])
    assert {tuple(step[0]) for step in played("random", env, 30)} == {(1, 0), (1, 2)}
    with pytest.raises(PolicyError, match=r"mask forbids: expected one of \[0, 2\]"):
        played(lambda seen: [1, 1], env)


def fails_late(seen):
    return 1 // (2 - int(seen[0]))


@pytest.mark.parametrize(
    ("policy", "space", "message"),
    [
        (
            {"agent_0": "random", "agent_1": fails_late},
            None,
            "agent 'agent_1' at step 2 of episode 0: ZeroDivisionError",
        ),
        (
            lambda seen: int(seen[0]),
            None,
            r"agent 'agent_0' the action 3 at step 3 .* Discrete\(3\)",
        ),
        (lambda seen: 0.5, None, "action 0.5"),
        (lambda seen: np.nan, None, "action nan"),
        (lambda seen: None, None, "action None"),
        (lambda seen: [0, 1], None, r"action \[0, 1\]"),
        (lambda seen: [0.5, 1.5], spaces.Box(0, 1, (2,)), "outside its action space"),
        (lambda seen: [0.5, np.nan], spaces.Box(0, 1, (2,)), "outside its action space"),
        (lambda seen: [0.5, 1], spaces.MultiDiscrete([2, 2]), "outside its action space"),
        (JointPolicy(lambda seen: {"agent_0": 0}), None, "agent 'agent_1' no action at step 0"),
        (BatchPolicy(lambda seen: [0]), None, r"at step 0.*shape \(1,\)"),
    ],
)
def test_a_policys_faults_name_the_agent_and_the_step(policy, space, message):
    with pytest.raises(PolicyError, match=message):
        played(policy, space and with_space(space))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("greedy", "policy must be"),
        (Predictor, "is a class"),
        ({"agent_0": "random"}, "one for each of the agents"),
        (TabularPolicy([[1, 0, 0]]), "needs Discrete spaces"),
    ],
)
def test_what_is_no_policy_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        FeatureStream(PaidForAction(), policy)
