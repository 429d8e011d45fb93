"""Masks are found wherever environments put them, and bind in every kind of space."""

import itertools
from collections import Counter, UserDict
from types import MappingProxyType

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from rollouts import as_is, played
from toys import Payer

from marlpe.wrappers import BatchPolicy, FeatureStream, JointPolicy, PolicyError, TabularPolicy
from marlpe.wrappers.policies.masks import find_mask


class Informing(Payer):
    """Has one agent, and gives it the same info at every step."""

    def __init__(self, space, **info):
        super().__init__((1.0,))
        self.choices, self.infos = space, {"agent_0": info}

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], self.infos

    def step(self, actions):
        return *super().step(actions)[:4], self.infos


def as_numbers(action):
    if isinstance(action, dict | tuple):
        parts = action.values() if isinstance(action, dict) else action
        return tuple(number for part in parts for number in as_numbers(part))
    return tuple(np.ravel(action).tolist())


TWO_BY_THREE = MultiDiscrete([2, 3])
PAIR = spaces.Tuple([Discrete(2), Discrete(3)])
NAMED = spaces.Dict(a=Discrete(2), b=Discrete(3))
RAGGED = np.array([[0, 1], [1, 0, 1]], dtype=object)
# A space, a mask, and what that leaves for each number of an action.
MASKS = [
    (Discrete(3, start=4), [True, False, True], [[4, 6]]),
    (Discrete(3), np.float32([[0, 1, 1]]), [[1, 2]]),
    (Discrete(3), np.array([0, -np.inf, 0]), [[0, 2]]),
    (Discrete(3), np.int8([0, 0, 0]), [[0, 1, 2]]),
    (TWO_BY_THREE, np.array([0, 1, 1, 0, 1], bool), [[1], [0, 2]]),
    (TWO_BY_THREE, (np.int8([0, 1]), [1.0, 0.0, 1.0]), [[1], [0, 2]]),
    (TWO_BY_THREE, RAGGED, [[1], [0, 2]]),
    (TWO_BY_THREE, [0, 0, 0, 0, 1], [[0, 1], [2]]),
    (MultiDiscrete([2, 2], start=[5, -1]), np.array([[0, 1], [1, 1]]), [[6], [-1, 0]]),
    (MultiDiscrete([[2], [3]]), (([0, 1],), ([1, 0, 1],)), [[1], [0, 2]]),
    (MultiBinary(3), [1, 0, 0, 1, 1, 1], [[0], [1], [0, 1]]),
    (MultiBinary(3), np.int8([0, 1, 2]), [[0], [1], [0, 1]]),
    (MultiBinary([1, 2]), np.int8([[0, 1]]), [[0], [0, 1]]),
    (PAIR, ([0, 1], [1, 0, 1]), [[1], [0, 2]]),
    (PAIR, (None, [1, 0, 1]), [[0, 1], [0, 2]]),
    (PAIR, [0, 1, 1, 0, 1], [[1], [0, 2]]),
    (NAMED, {"b": [1, 0, 1]}, [[0, 1], [0, 2]]),
    (NAMED, np.int8([0, 1, 1, 0, 1]), [[1], [0, 2]]),
    (spaces.Dict(x=PAIR), {"x": ([0, 1], [1, 0, 1])}, [[1], [0, 2]]),
]


@pytest.mark.parametrize(("space", "mask", "allowed"), MASKS)
def test_the_random_policy_and_the_checks_allow_just_what_the_mask_does(space, mask, allowed):
    expected = set(itertools.product(*allowed))
    drawn = played("random", Informing(space, action_mask=mask), 60)
    assert {as_numbers(action) for [action] in drawn} == expected
    assert all(space.contains(action) for [action] in drawn)
    unmasked = played("random", Informing(space), 80)
    for numbers, action in {as_numbers(action): action for [action] in unmasked}.items():
        env = Informing(space, action_mask=mask)
        if numbers in expected:
            assert as_numbers(played(lambda seen, action=action: action, env)[0][0]) == numbers
        else:
            with pytest.raises(PolicyError, match="mask forbids"):
                played(lambda seen, action=action: action, env)


def test_a_box_has_nothing_to_mask():
    space = spaces.Dict(kind=Discrete(2), size=Box(0, 1, (2,)))
    drawn = played("random", Informing(space, action_mask={"kind": [0, 1], "size": [1, 1]}), 20)
    assert {action["kind"] for [action] in drawn} == {1}
    drawn = played("random", Informing(Box(0, 1, (2,)), action_mask=np.ones(2)), 20)
    assert len(np.unique(drawn)) == 40


def test_a_tensor_is_a_mask():
    torch = pytest.importorskip("torch")
    env = Informing(TWO_BY_THREE, action_mask=torch.tensor([0, 1, 0, 0, 1]).bool())
    assert np.unique(played("random", env, 20), axis=0).tolist() == [[[1, 2]]]


@pytest.mark.parametrize(
    "policy",
    ["random", lambda seen: 0, JointPolicy(lambda seen: {"agent_0": 0}), BatchPolicy(as_is)],
)
@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (Discrete(3), np.int8([1, 1]), r"has 2 entries: expected 3 for Discrete\(3\)"),
        (Discrete(3), [1, 1, 1, 1], "has 4 entries"),
        (Discrete(3), [1, np.nan, 0], "is .*: expected 1 for an allowed action"),
        (Discrete(3), "101", "is '101': expected an array"),
        (TWO_BY_THREE, ([1, 1, 1], [1, 1]), r"has parts of the lengths \[3, 2\]"),
        (MultiBinary(3), [1, 1, 1, 1], "has 4 entries: expected 6"),
        (NAMED, {"c": [1, 1]}, r"has the keys \['c'\]"),
    ],
)
def test_a_mask_that_does_not_fit_is_named(policy, space, mask, message):
    with pytest.raises(ValueError, match=f"mask of agent 'agent_0' at step 0 of .* {message}"):
        played(policy, Informing(space, action_mask=mask))


@pytest.mark.parametrize(
    ("observation", "info", "expected"),
    [
        (MappingProxyType({"action_mask": [0, 1, 1]}), None, [0, 1, 1]),
        (0, UserDict(action_masks=[0, 1, 1]), [0, 1, 1]),
        ({"action_mask": [-0.5, 2, 2]}, {"action_mask": [0, 1, 1]}, [0, 1, 1]),
        ({"action_mask": [0, 1, 1]}, {"action_mask": None}, [0, 1, 1]),
        ({"obs": 0, "mask": [0, 1, 1]}, {}, [0, 1, 1]),
        ({"obs": 0, "mask": [0, 1]}, {}, None),
        ({"image": 0, "mask": [0, 1, 1]}, {}, None),
        ({"valid_avail_actions_mask": [0, 1, 1]}, {}, [0, 1, 1]),
        (0, {"avail_actions": [0, 1, 1]}, [0, 1, 1]),
        ({"avail_actions": np.ones((3, 2))}, {}, None),
        (0, {"legal_moves": [2, 1]}, [0, 1, 1]),
        (0, {"legal_actions": {0, 1}}, [1, 1, 0]),
        (0, {"legal_moves": ["e2e4"]}, None),
        (0, {"valid_actions": 2}, None),
    ],
)
def test_masks_are_found_under_their_usual_names(observation, info, expected):
    np.testing.assert_equal(find_mask(observation, info, Discrete(3)), expected)


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (TWO_BY_THREE, ([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1]),
        (MultiBinary(2), [0, 1], [1, 0, 1, 1]),
        (Discrete(2), [-np.inf, 0], [0, 1]),
    ],
)
def test_a_model_gets_one_flag_for_each_choice(space, mask, flat):
    given = []

    class Model:
        def predict(self, observation, action_masks):
            given.append(action_masks.tolist())
            return 1 if space.shape == () else [flat.index(1), 0]

    played(Model(), Informing(space, action_mask=mask))
    assert given[-1] == flat


def test_a_table_shares_out_what_the_mask_forbids():
    env = Informing(Discrete(3), action_mask=[1, 0, 1])
    env.observation_space = lambda agent: Discrete(1)
    env.observe = lambda agent: 0
    env.reward = lambda agent, action: action
    actions = FeatureStream(env, TabularPolicy([[0.1, 0.6, 0.3]])).take(2000).rewards
    counts = Counter(actions.ravel())
    assert counts[1] == 0
    assert counts[2] / 2000 == pytest.approx(0.75, abs=0.03)
    with pytest.raises(PolicyError, match=r"step 0 .* no probability to .* \[0, 2\]"):
        FeatureStream(env, TabularPolicy([[0, 1, 0]]))
