"""The deviations of drawn actions, against their chances as worked out by hand."""

from random import Random

import numpy as np
import pytest
from acting import actor_of, assert_mean_is_zero
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from marlpe import BatchPolicy, TabularPolicy
from marlpe._core.policy import Observed
from marlpe.wrappers.policies.tables import BoxChooser


def drawn(policy, space, mask=None, count=2000):
    """A single agent's actions in state 1, and their deviations."""
    actor = actor_of(policy, {"a": space})
    observed = Observed({0: ({"a": 1}, {"a": {"action_mask": mask}})}, None, ())
    steps = [(actor.act(observed, 0)[0]["a"], actor.deviations()[0]) for _ in range(count)]
    return map(np.array, zip(*steps, strict=True))


TABLE = TabularPolicy([[1, 0, 0], [0.1, 0.3, 0.6]])
SOME = np.array([1, 0, 1], np.int8)


@pytest.mark.parametrize(
    ("policy", "mask", "chances"),
    [
        ("random", None, [1 / 3] * 3),
        ("random", SOME, [0.5, 0, 0.5]),
        ("random", 0 * SOME, [1 / 3] * 3),
        (TABLE, None, [0.1, 0.3, 0.6]),
        (TABLE, SOME, [1 / 7, 0, 6 / 7]),
    ],
)
def test_a_choice_deviates_by_its_one_hot_less_its_chances(policy, mask, chances):
    actions, deviations = drawn(policy, spaces.Discrete(3, start=5), mask)
    assert deviations.dtype == np.float32
    assert_allclose(deviations, np.eye(3)[actions - 5] - chances, atol=1e-6)
    assert_mean_is_zero(deviations)


@pytest.mark.parametrize(
    ("space", "mask", "chances"),
    [
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), None, [[0.5] * 2, [1 / 3] * 3]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], [[0, 1], [0.5, 0, 0.5]]),
        (spaces.MultiBinary(2), None, [[0.5, 0.5], [0.5, 0.5]]),
        (spaces.MultiBinary(2), [1, 2], [[0, 1], [0.5, 0.5]]),
    ],
)
def test_several_choices_have_a_block_each(space, mask, chances):
    actions, deviations = drawn("random", space, mask, count=400)
    positions = (actions - getattr(space, "start", 0)).T
    blocks = [np.eye(len(p))[at] - p for at, p in zip(positions, chances, strict=True)]
    assert_allclose(deviations, np.hstack(blocks), atol=1e-6)
    assert_mean_is_zero(deviations)


def test_a_uniform_number_and_its_square_are_standardised():
    actions, deviations = drawn("random", spaces.Box(np.float32([0, -3]), np.float32([1, 9])))
    assert_allclose(deviations[:, :2], (actions - [0.5, 3]) / [1, 12] * 12**0.5, atol=1e-5)
    assert_mean_is_zero(deviations)
    assert_allclose(deviations.std(0), 1, atol=0.05)


class Lopsided(spaces.Box):
    def sample(self):
        return super().sample() ** 2


@pytest.mark.parametrize(
    "space",
    [
        Lopsided(0, 1, (1,)),
        spaces.Box(0, np.inf, (1,)),
        spaces.Box(0, 3, (1,), int),
        spaces.Box(1, 1, (1,)),
        spaces.Discrete(65),
        spaces.Tuple([spaces.Discrete(2)]),
    ],
)
def test_doubtful_or_many_chances_give_none(space):
    actor = actor_of("random", {"a": space})
    actor.act(Observed({0: ({"a": 0}, {})}, None, ()), 0)
    assert actor.deviations() is None


def test_idle_agents_and_ended_copies_have_zeros_and_unknown_policies_no_columns():
    policy = {"a": "random", "b": lambda seen: 0, "c": BatchPolicy(abs), "d": "random"}
    actor = actor_of(policy, dict.fromkeys("abcd", spaces.Discrete(2)), n_copies=2)

    def sizes(*acting):
        by_copy = {copy: (dict.fromkeys(each, 0), {}) for copy, each in enumerate(acting) if each}
        actor.act(Observed(by_copy, None, (2,)), 0)
        return 2 * abs(actor.deviations())

    assert_array_equal(sizes("abcd", "bd"), [[1, 1, 1, 1], [0, 0, 1, 1]])
    assert_array_equal(sizes("", "a"), [[0, 0, 0, 0], [1, 1, 0, 0]])
    assert_array_equal(sizes("c", "c"), np.zeros((2, 4)))


@pytest.mark.parametrize(
    "space",
    [spaces.Box(-2, 3, ()), spaces.Box(np.array([[0, -3.0]]), np.array([[1, 9.0]]), dtype=float)],
)
def test_the_random_policy_draws_what_a_box_does_with_its_seed(space):
    chooser = BoxChooser(space, Random(0))
    chooser.reset()
    space.seed(Random(0).getrandbits(31))
    for _ in range(5):
        action = chooser.choose(None, None, None)
        assert type(action) is np.ndarray
        assert_allclose(action, space.sample(), rtol=1e-14, strict=True)
