"""The exact answer that evaluations and studies share."""

import pytest

from marlpe import GymnasiumTeam, TabularPolicy
from marlpe.envs import TabularMDP
from marlpe.experience.exact import find_solver
from marlpe.wrappers.policies.forms import as_policy


@pytest.mark.parametrize(("policy", "value"), [("random", 4), (TabularPolicy([[0.25, 0.75]]), 6)])
def test_the_solver_is_for_the_policy_given(policy, value):
    pays_four_for_action_one = TabularMDP([[1]], [[[0], [4]]])
    solver = find_solver(pays_four_for_action_one, as_policy(policy))
    assert solver(gamma=0.5).start_value == pytest.approx(value)


def test_a_gymnasium_team_has_its_tasks_answer_unless_it_splits_the_reward():
    random = as_policy("random")
    solver = find_solver(GymnasiumTeam("FrozenLake-v1", 3), random)
    assert solver(gamma=0.99).start_value == pytest.approx(0.0123561, abs=1e-7)
    splitting = GymnasiumTeam("FrozenLake-v1", 2, split=lambda *step: [0, 0])
    assert "cannot be solved" in find_solver(splitting, random)


def test_a_function_has_no_exact_answer():
    reason = find_solver(TabularMDP([[1]], [[1]]), as_policy(lambda state: 0))
    assert "neither random nor a TabularPolicy" in reason
