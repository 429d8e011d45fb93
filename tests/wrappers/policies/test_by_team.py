"""A dict of policies by team, against dicts by agent and the environments' own loops."""

from collections import defaultdict
from functools import partial

import numpy as np
import pettingzoo
import pytest
from numpy.testing import assert_array_equal
from own_loops import assert_same_returns, scrambled
from rollouts import as_is, played
from toys import PaidForAction, Payer

from marlpe import BatchPolicy, FeatureStream, JointPolicy, PolicyError, evaluate
from marlpe._core.quantity import Quantity
from marlpe.wrappers.policies.forms import as_policy
from marlpe.wrappers.rollout.task import Task

ARMIES = ["red_0", "blue_0", "red_1", "blue_1"]
FEW = {"features": lambda states: np.ones((len(states), 1)), "episodes": 3}


def always(action):
    return lambda seen: action


def first_actions(policy, labels=ARMIES, teams=None):
    env = Payer((1.0,) * len(labels), labels=labels)
    Task(env, as_policy(policy, teams), Quantity(1, None, False), "shared", seed=0).take(1)
    assert list(env.actions[0]) == labels
    return list(env.actions[0].values())


def by_row(n_actions, shapes):
    """The action depends on the row's observation and on its place in the team."""

    def act(seen):
        shapes.add(seen.shape)
        return [(scrambled(row, n_actions) + i) % n_actions for i, row in enumerate(seen)]

    return BatchPolicy(act)


def parallel_loop(env, choose):
    def play(seed):
        observations, _ = env.reset(seed=seed)
        returns = dict.fromkeys(env.possible_agents, 0.0)
        while env.agents:
            actions = {agent: choose(agent, observations[agent]) for agent in env.agents}
            observations, rewards, *_ = env.step(actions)
            for agent, reward in rewards.items():
                returns[agent] += reward
        return list(returns.values())

    return play


def number_of(agent):
    return int(agent.rpartition("_")[2])


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"red": always(1), "blue": always(2)}, [1, 2, 1, 2]),
        ({"red_1": always(0), "red": always(1), "blue": always(2)}, [1, 2, 0, 2]),
        ({"red": {"red_0": always(0), "red_1": always(1)}, "blue": always(2)}, [0, 2, 1, 2]),
        ({"red": BatchPolicy(always([0, 1])), "blue": BatchPolicy(always([2, 0]))}, [0, 2, 1, 0]),
        ({"red": BatchPolicy(always([9, 1])), "red_0": always(0), "blue": always(2)}, [0, 2, 1, 2]),
        (
            {"red": JointPolicy(always({"red_1": 1})), "red_0": always(0), "blue": always(2)},
            [0, 2, 1, 2],
        ),
        ({"red": always(1), "blue": always(2), "blue_0": BatchPolicy(always([0]))}, [1, 0, 1, 2]),
    ],
)
def test_an_agent_follows_its_own_key_or_else_its_roles(policy, expected):
    assert first_actions(policy) == expected


def test_given_teams_come_before_roles_and_keep_the_environments_order():
    teams = {"front": ["blue_0", "red_0"], "blue": ["blue_1", "red_1"]}
    policy = {"red": always(0), "front": BatchPolicy(always([1, 2])), "blue": always(1)}
    assert first_actions(policy, teams=teams) == [1, 2, 1, 1]


def test_evaluate_passes_on_its_teams():
    env = Payer((1.0,) * 4, labels=ARMIES)
    teams = {"front": ["blue_0", "red_0"], "back": ["blue_1", "red_1"]}
    evaluate(env, {"front": BatchPolicy(always([1, 2])), "back": always(0)}, teams=teams, **FEW)
    assert list(env.actions[-1].values()) == [1, 2, 0, 0]


def test_labels_need_not_be_text():
    assert first_actions({"agent": always(1), "1": always(2)}, [0, 1, 2]) == [1, 2, 1]
    pairs = [("red", 0), ("blue", 0)]
    assert first_actions({"red": always(1), "('blue', 0)": always(2)}, pairs) == [1, 2]
    teams = {"0": [0, 1], "1": [2]}
    assert first_actions({"0": always(1), "1": always(2)}, [0, 1, 2], teams) == [1, 1, 2]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"red": "random"}, r"nothing for \['blue_0', 'blue_1'\].*'red_0'.*\['red', 'blue'\]"),
        ({"red": "random", "bleu": "random"}, r"key 'bleu'.*'red_0'.*\['red', 'blue'\]"),
        ({"red": {"blue_0": "random"}}, r"key 'blue_0'.*agents \['red_0', 'red_1'\]"),
        ({"red": {"red_0": {}}}, "policy must be"),
        ({"red": BatchPolicy(always([0] * 4)), "blue": "random"}, r"'red_1'\] at step 0.*\(2,\)"),
        ({"red": JointPolicy(always({"red_0": 0})), "blue": "random"}, "'red_1' no action"),
    ],
)
def test_a_dict_that_does_not_fit_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        first_actions(policy)


class Walk:
    def reset(self, seed):
        self.rng, self.place = np.random.default_rng(seed), 0

    def __call__(self, seen):
        self.place += self.rng.integers(2)
        return self.place % 3


def test_a_role_gives_the_numbers_of_a_dict_by_agent():
    def rewards(policy):
        env = PaidForAction((1.0,) * 4, labels=ARMIES)
        return FeatureStream(env, policy, features=as_is).take(20).rewards

    by_agent = {"red_0": Walk(), "red_1": Walk(), "blue_0": "random", "blue_1": "random"}
    assert_array_equal(rewards({"red": Walk(), "blue": "random"}), rewards(by_agent))


def test_one_object_has_a_memory_for_each_team():
    class Counting:
        def reset(self):
            self.calls = 0

        def __call__(self, seen):
            self.calls += 1
            return [self.calls % 3] * len(seen)

    policy = dict.fromkeys(["red", "blue"], BatchPolicy(Counting()))
    assert played(policy, Payer((1.0,) * 4, labels=ARMIES)) == [[1] * 4, [2] * 4, [0] * 4]


def test_a_team_is_called_only_while_some_of_it_act():
    seen_by = defaultdict(list)

    def red(seen):
        seen_by["red"].append(seen.ravel().tolist())
        return [0, 0]

    def blue(seen):
        seen_by["blue"].append(list(seen))
        return dict.fromkeys(seen, 0)

    env = Payer((1.0,) * 4, labels=ARMIES, leaves=[2, 4, 3, 1])
    policy = as_policy({"red": BatchPolicy(red), "blue": JointPolicy(blue)})
    Task(env, policy, Quantity(1, None, False), "own", seed=0).take(4)
    assert seen_by["red"] == [[0, 0], [1, 1], [0, 2]]
    assert seen_by["blue"] == [["blue_0", "blue_1"]] + [["blue_0"]] * 3


def test_simple_tag_gives_what_its_own_loop_does():
    def choose(agent, seen):
        return (scrambled(seen, 5) + number_of(agent)) % 5

    shapes = set()
    policy = {"adversary": by_row(5, shapes), "agent": by_row(5, shapes)}
    report = evaluate("mpe/simple_tag", policy, **FEW)
    assert {shape[-2:] for shape in shapes} == {(3, 16), (1, 14)}
    env = pettingzoo.make("parallel", "mpe/simple_tag")
    assert_same_returns(report, parallel_loop(env, choose))


def test_tictactoe_calls_each_player_only_in_its_turn():
    pytest.importorskip("pygame")

    def first_free(seen):
        assert seen["observation"].sum() % 2 == 0
        return seen["action_mask"].argmax(-1)

    def last_free(seen):
        [(player, view)] = seen.items()
        return {player: np.flatnonzero(view["action_mask"])[-1]}

    # The first player fills the first three squares before the second has the last three.
    policy = {"player_1": BatchPolicy(first_free), "player_2": JointPolicy(last_free)}
    report = evaluate("classic/tictactoe", policy, **FEW)
    assert [each.mean for each in report.agent_returns.values()] == [1, -1]
    with pytest.raises(PolicyError, match=r"'player_1' the action 0 at step 2.* mask forbids"):
        evaluate("classic/tictactoe", policy | {"player_1": BatchPolicy(always([0]))}, **FEW)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # its dependencies'
def test_magent2s_armies_give_what_its_own_loop_does():
    battle = pytest.importorskip("magent2.environments.battle_v4")

    def fight(seen):
        neighbours = np.delete(seen[5:8, 5:8, 3].ravel(), 4)
        return 13 + int(neighbours.argmax()) if neighbours.any() else scrambled(seen, 13)

    def red(seen):
        n_dead.add(sum(not row.any() for row in seen))
        return [fight(row) for row in seen]

    n_dead = set()
    blue = JointPolicy(lambda seen: {agent: fight(seen[agent]) for agent in seen})
    make = partial(battle.parallel_env, map_size=14, max_cycles=40)
    report = evaluate(make(), {"red": BatchPolicy(red), "blue": blue}, **FEW)
    assert len(n_dead) > 1
    assert_same_returns(report, parallel_loop(make(), lambda agent, seen: fight(seen)))


def test_a_team_gets_its_rows_of_all_copies_at_once():
    vmas = pytest.importorskip("vmas")
    shapes = set()

    def act(seen):
        shapes.add(seen.shape)
        return np.tanh(seen[..., -2:])

    def returns(policy):
        return evaluate(vmas.make_env("simple_adversary", 3, max_steps=4), policy, **FEW).returns

    by_team = returns(dict.fromkeys(["adversary", "agent"], BatchPolicy(act)))
    assert shapes == {(3, 1, 8), (3, 2, 10)}
    assert_array_equal(by_team, returns(act))
