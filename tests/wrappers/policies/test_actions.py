"""Actions and masks are checked, and a policy's faults say where they were."""

import numpy as np
import pytest
from gymnasium import spaces
from rollouts import played, with_space
from toys import PaidForAction

from marlpe.wrappers import BatchPolicy, FeatureStream, JointPolicy, PolicyError


def test_masks_bind_the_random_policy_and_are_checked_for_others():
    env = with_space(spaces.Discrete(4), mask=[0, 1, 0, 1])
    assert set(np.ravel(played("random", env, 30))) == {1, 3}
    with pytest.raises(PolicyError, match=r"mask forbids: expected one of \[1, 3\]"):
        played(lambda seen: 2, env)


def test_actions_are_copied_into_the_spaces_own_form():
    action = np.array([0.25, 0.5])
    given = played(lambda seen: action, with_space(spaces.Box(0, 1, (2,))))[0][0]
    assert (given.dtype, given.tolist()) == (np.float32, [0.25, 0.5])
    assert type(played(lambda seen: np.array(1))[0][0]) is int
    nested = spaces.Dict(move=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]))
    assert nested.contains(played(lambda seen: {"move": [1, action]}, with_space(nested))[0][0])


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


@pytest.mark.parametrize("kind", [int, np.int64, np.uint8, float, np.array])
def test_a_discrete_space_has_both_its_ends_and_nothing_beyond(kind):
    env = with_space(spaces.Discrete(3, start=5))
    for action in (5, 7):
        [[given, _]] = played(lambda seen, action=action: kind(action), env, count=1)
        assert (given, type(given)) == (action, int)
    for action in (4, 8):
        with pytest.raises(PolicyError, match="outside its action space"):
            played(lambda seen, action=action: kind(action), env)


def test_a_batch_policy_that_fails_names_only_the_agents_that_act():
    with pytest.raises(PolicyError, match=r"failed for the agents \['agent_0'\] at step 0"):
        played(BatchPolicy(lambda seen: 1 / 0), PaidForAction(joins=(0, 3)))


@pytest.mark.parametrize(
    ("low", "high", "given", "expected"),
    [
        (-1, 0.7, np.nextafter(np.float32(0.7), 1), np.float32(0.7)),
        (0, 500, -2e-5, 0),
        (0, np.inf, -1e-9, 0),
        (-1, 0.7, np.float16(0.7), np.float32(0.7)),
        (-1, 0.7, 0.7001, None),
        (0, 1e30, -0.01, None),
        (0, 1, np.inf, None),
    ],
)
def test_only_what_rounding_put_outside_the_bounds_is_clipped(low, high, given, expected):
    env = with_space(spaces.Box(np.float32(low), np.float32(high), (1,)))
    for policy in (lambda seen: given, BatchPolicy(lambda seen: np.full(2, given))):
        if expected is None:
            with pytest.raises(PolicyError, match="outside its action space"):
                played(policy, env)
        else:
            assert played(policy, env)[0] == [[expected]] * 2


def test_compiled_copies_get_clipped_actions_and_half_precision_may_round_further():
    torch = pytest.importorskip("torch")

    def rewards(level):
        policy = BatchPolicy(
            lambda seen: level * torch.tensor([0, 1, 0, 0, 0]).tile(*seen.shape[:2], 1)
        )
        options = {"env_kwargs": {"continuous_actions": True}}
        return FeatureStream("marlpe/navigation", policy, **options).take(25).rewards

    just_over = torch.tensor(1 + 2**-7)
    np.testing.assert_array_equal(rewards(just_over.bfloat16()), rewards(1.0))
    with pytest.raises(PolicyError, match="outside its action space"):
        rewards(just_over)
