"""Functions that name `action_mask`, `info`, `agent` or `state`, and those that only seem to."""

from functools import partial, wraps

import numpy as np
import pytest
from acting import actor_of, shown
from gymnasium import spaces
from numpy.testing import assert_array_equal
from rollouts import played, with_space
from toys import Payer

from marlpe import BatchPolicy, JointPolicy, PolicyError
from marlpe.wrappers.policies.forms import as_policy

WIDE = dict.fromkeys("ab", spaces.Discrete(100))


def number_of(seen, agent):
    return int(agent[-1])


def passing_on(function):
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (number_of, [0, 1]),
        (lambda seen, *, agent=None: int(agent[-1]), [0, 1]),
        (lambda agent, seen: int(agent[-1]) + len(seen), [1, 2]),
        (lambda state, agent: int(agent[-1]) + len(state), [1, 2]),
        (passing_on(number_of), [0, 1]),
        (JointPolicy(lambda seen, agent: {each: int(each[-1]) for each in agent}), [0, 1]),
        (BatchPolicy(lambda seen, agent: [int(each[-1]) for each in agent]), [0, 1]),
        # These are given nothing more.
        (lambda state: len(state), [1, 1]),
        (lambda agent: len(agent), [1, 1]),
        (lambda seen, agent="agent_2": int(agent[-1]), [2, 2]),
        (lambda seen, state=None: 2, [2, 2]),
        (lambda seen, **others: len(others), [0, 0]),
        (partial(number_of, agent="agent_2"), [2, 2]),
        (partial(lambda seen, agent: int(agent is None), agent=None), [1, 1]),
        (partial(lambda agent, seen: agent, 2), [2, 2]),
        (wraps(number_of)(lambda seen: 2), [2, 2]),
    ],
)
def test_a_function_gets_what_it_names_and_keeps_what_it_has(policy, expected):
    assert played(policy, count=1) == [expected]


@pytest.mark.parametrize("space", [spaces.Tuple([spaces.Discrete(3)] * 2), spaces.Box(0, 3, (2,))])
def test_an_unused_state_does_not_split_an_action_of_two_parts(space):
    assert_array_equal(
        played(lambda seen, state=None: (1, 2), with_space(space), 1), [[[1, 2]] * 2]
    )


@pytest.mark.parametrize(
    "policy",
    [
        lambda seen, action_mask: np.argmax(action_mask),
        JointPolicy(lambda seen, action_mask: {a: np.argmax(action_mask[a]) for a in seen}),
        BatchPolicy(lambda seen, action_mask: action_mask.argmax(-1)),
    ],
)
def test_a_mask_comes_from_wherever_the_environment_has_it(policy):
    class Offering(Payer):
        def action_masks(self):
            return np.array([False, True, True])

    assert played(policy, with_space(spaces.Discrete(3), [0, 0, 1]), 1) == [[2, 2]]
    assert played(policy, Offering(), 1) == [[1, 1]]
    assert played(policy, Payer(), 1) == [[0, 0]]


@pytest.mark.parametrize(
    "policy",
    [
        lambda seen, info: info["hint"],
        JointPolicy(lambda seen, info: {agent: info[agent]["hint"] for agent in seen}),
        BatchPolicy(lambda seen, info: np.vectorize(lambda each: each.get("hint", 0))(info)),
    ],
)
def test_an_info_is_the_agents_own(policy):
    observed = shown([{}, {"a": 0, "b": 0}], "ab")
    observed.by_copy[1][1].update(a={"hint": 7}, b={"hint": 8})
    assert actor_of(policy, WIDE, 2).act(observed, 0) == {1: {"a": 7, "b": 8}}


def doubling(seen, state):
    """It begins at 10, and writes to its state in place. Even a row of zeros changes that."""
    state = np.full(np.shape(seen), 10) if state is None else state
    action = state + seen
    state[...] = 2 * action
    return action, state


@pytest.mark.parametrize("form", [partial, BatchPolicy])
def test_each_agent_in_each_copy_has_a_state_that_waits_for_its_turn(form):
    actor = actor_of(form(doubling), WIDE, 2)
    turns = [[{"a": 1}, {"a": 2, "b": 3}], [{"b": 4}, {"a": 5}], [{"a": 6, "b": 7}, {}]]
    expected = [
        {0: {"a": 11}, 1: {"a": 12, "b": 13}},
        {0: {"b": 14}, 1: {"a": 29}},
        {0: {"a": 28, "b": 35}},
    ]
    for _ in range(2):
        assert [actor.act(shown(turn, "ab"), t) for t, turn in enumerate(turns)] == expected
        actor.reset(range(2), 0)


def test_a_joint_policy_has_a_state_for_each_copy():
    def act(seen, state):
        total = (state or 0) + sum(seen.values())
        return dict.fromkeys(seen, total), total

    actor = actor_of(JointPolicy(act), WIDE, 2)
    observed = shown([{"a": 1}, {"a": 2, "b": 3}], "ab")
    actor.act(observed, 0)
    assert actor.act(observed, 1) == {0: {"a": 2}, 1: {"a": 10, "b": 10}}


def test_a_function_that_needs_a_state_must_return_one():
    with pytest.raises(PolicyError, match=r"must return \(action, state\), got an? int"):
        played(lambda seen, state: 0)


class Smoothing:
    last = 0

    def __call__(self, seen):
        self.last = self.last / 2 + seen
        return self.last


class Logging:
    def __init__(self):
        self.calls, self.shapes = 0, []

    def __call__(self, seen):
        self.calls += 1
        self.shapes.append(seen.shape)
        return seen


def test_what_a_method_records_in_its_closure_outlasts_an_evaluation():
    seen_so_far = []

    class Telling:
        def __call__(self, seen):
            seen_so_far.append(seen)
            return 0

    actor = actor_of(Telling(), WIDE)
    with actor.acting():
        actor.act(shown([{"a": 3, "b": 4}], "ab"), 0)
    assert seen_so_far == [3, 4]


def test_a_batch_policy_tells_a_memory_from_a_record():
    smoothing, history, shapes, last, calls = Smoothing(), [], [], 0, 0

    def rebinding(seen):
        nonlocal last
        last = last / 2 + seen
        return last

    def appending(seen):
        history.append(seen)
        return history[0]

    def recording(seen):
        nonlocal calls
        calls += 1
        shapes.append(seen.shape)
        return seen

    def remembers(function):
        return as_policy({"team": BatchPolicy(function), "other": "random"}).remembers

    assert all(map(remembers, [smoothing, lambda x: smoothing(x) + 1, rebinding, appending]))
    assert not any(map(remembers, [Logging(), recording, abs]))
