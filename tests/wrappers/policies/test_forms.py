"""The forms that a policy can take."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from rollouts import played, with_space
from toys import Counter, PaidForAction, Payer, coin

from marlpe.wrappers import BatchPolicy, FeatureStream, JointPolicy, TabularPolicy
from marlpe.wrappers.policies import forms
from marlpe.wrappers.policies.by_agent import AgentForm, FunctionChooser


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


def test_a_reset_hook_gets_a_seed_for_each_episode():
    class Own:
        def reset(self, seed):
            self.rng = np.random.default_rng(seed)

        def __call__(self, seen):
            return self.rng.integers(3)

    first = played(Own(), count=10)
    assert first == played(Own(), count=10)
    assert first[:5] != first[5:]


def test_a_batch_policy_serves_all_copies_of_a_vector_environment_at_once():
    shapes = set()

    def act(seen):
        shapes.add(seen.shape)
        return np.zeros(seen.shape[:2], dtype=int)

    FeatureStream(SyncVectorEnv([Counter] * 4), BatchPolicy(act))
    assert shapes == {(4, 1, 1)}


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


@pytest.mark.parametrize(
    ("given", "name", "has_table", "takes_batches"),
    [
        ("random", "random", True, False),
        (None, "random", True, False),
        (TabularPolicy([[1]]), "TabularPolicy", True, False),
        (partial(coin), "coin", False, False),
        (Predictor(), "Predictor", False, False),
        (Recurrent().predict, "predict (deterministic)", False, False),
        ({"agent_0": "random"}, "dict", False, False),
        (JointPolicy(coin), "JointPolicy", False, False),
        (BatchPolicy(coin), "BatchPolicy", False, True),
    ],
)
def test_a_policy_tells_what_later_code_needs_to_know(given, name, has_table, takes_batches):
    policy = forms.as_policy(given)
    assert policy.name == name
    assert (policy.table is not None) == has_table
    assert policy.takes_batches == takes_batches


def test_a_new_form_needs_only_its_place_in_the_list(monkeypatch):
    class ConstantForm(AgentForm):
        @staticmethod
        def accepts(given):
            return isinstance(given, int)

        def chooser(self, agent, copies, rng):
            return FunctionChooser(lambda observation: self.given)

    monkeypatch.setattr(forms, "_FORMS", (ConstantForm, *forms._FORMS))
    assert played(2, count=1) == [[2, 2]]
    assert played({"agent_0": 1, "agent_1": Predictor()}) == [[1, 0], [1, 1], [1, 2]]


def test_each_copy_draws_its_own_random_actions():
    class ShowsAction(Counter):
        action_space = spaces.Discrete(10**6)

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, action, *rest

    actions = FeatureStream(SyncVectorEnv([ShowsAction] * 4)).take(24).rewards
    assert len(np.unique(actions)) == 24
