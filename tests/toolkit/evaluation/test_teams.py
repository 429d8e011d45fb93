"""Teams: how they are found, and each one's returns, outcomes, network and critic."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import OneState, PaidForAction, Payer

from marlpe import FeatureStream, Network, Report, evaluate
from marlpe.critics import ConsensusLSTD
from marlpe.evaluation.teams import found_teams

LABELS = ["red_0", "blue_0", "red_1", "red_2", "blue_1"]
TEAMS = {"red": ("red_0", "red_1", "red_2"), "blue": ("blue_0", "blue_1")}
CANCELLING = np.array([[1.0, -1.0], [0.0, 0.0]])


def battle(kind=Payer):
    """Each red earns 2 a step on average, and each blue 15."""
    return kind((1, 10, 2, 3, 20), labels=LABELS)


def members(report):
    return {name: team.agents for name, team in report.teams.items()}


@pytest.mark.parametrize(
    ("agents", "in_turns", "rewards", "teams"),
    [
        (LABELS, False, np.ones((1, 5)), TEAMS),
        (["cat", "mouse"], False, np.ones((1, 2)), {"cat": ("cat",), "mouse": ("mouse",)}),
        ([("a", 0), ("a", 1)], False, np.ones((1, 2)), {"a": (("a", 0), ("a", 1))}),
        ([0, 1], False, np.zeros((1, 2)), {"agent": (0, 1)}),
        ([0, 1], False, CANCELLING, {"0": (0,), "1": (1,)}),
        (["p_1", "p_2"], True, np.zeros((1, 2)), {"p_1": ("p_1",), "p_2": ("p_2",)}),
        (["black_0", "white_0"], True, CANCELLING, {"black": ("black_0",), "white": ("white_0",)}),
        (list("abcdefghijklm"), False, np.ones((1, 13)), {"all": tuple("abcdefghijklm")}),
    ],
)
def test_teams_are_found_by_role_or_as_sides(agents, in_turns, rewards, teams):
    assert found_teams(agents, in_turns, rewards) == teams


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize(("team_reward", "rewards"), [("mean", (2, 15, 7.2)), ("sum", (6, 30, 36))])
def test_each_team_has_its_own_returns_and_value(team_reward, rewards, view):
    report = evaluate(battle(), gamma=0.9, episodes=40, team_reward=team_reward, view=view)
    assert members(report) == TEAMS
    for each, reward in zip([*report.teams.values(), report], rewards, strict=True):
        assert_allclose(each.episode_returns, 5 * reward)
        assert_allclose([each.monte_carlo.mean, each.value], 4.0951 * reward, rtol=1e-4)
    assert report.teams["blue"].agent_returns["blue_1"].mean == 100
    assert_allclose(report.table["red_return"], 5 * rewards[0])
    assert_allclose(report.table["red_2_return"], 15)
    assert report.warnings == []


def test_the_exact_value_is_summed_with_the_rewards():
    mean, total = (
        evaluate("marlpe/synthetic", episodes=2, team_reward=each) for each in ("mean", "sum")
    )
    assert (total.exact, total.value) == pytest.approx((20 * mean.exact, 20 * mean.value))


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize("team_reward", ["mean", "sum"])
def test_a_teams_default_critic_is_the_one_that_it_would_learn_alone(view, team_reward):
    def features(states):
        return np.column_stack([np.ones(len(states)), 1e6 + states[:, 0], np.cos(states[:, 0])])

    settings = {"episodes": 30, "view": view, "features": features, "team_reward": team_reward}
    shared, alone = (
        evaluate(battle(PaidForAction), critic=critic, **settings)
        for critic in ("lstd", ConsensusLSTD)
    )
    for name in TEAMS:
        assert_allclose(shared.teams[name].values, alone.teams[name].values, rtol=1e-7)
        assert shared.teams[name].traffic == alone.teams[name].traffic


def test_a_team_learns_nothing_of_the_others_rewards():
    def red_weights(blue_reward):
        env = OneState((1, blue_reward, 2, 3, 0), labels=LABELS)
        critic = evaluate(env, episodes=20, critic="consensus").teams["red"].critic
        assert critic.network.agents == TEAMS["red"]
        return critic.weights

    assert_array_equal(red_weights(0), red_weights(1000))


def test_a_team_wins_when_its_return_is_the_highest():
    class Dice(Payer):
        def reward(self, agent, action):
            return self.rng.integers(2) * 0.1

    report = evaluate(Dice((0, 0, 0), max_cycles=1, labels="abc"), episodes=1000)
    dice = np.array([report.table[f"{name}_return"] for name in "abc"]) > 0
    first = report.teams["a"]
    assert_array_equal(first.table["win"], dice[0] & ~dice[1] & ~dice[2])
    assert_array_equal(first.table["draw"], (dice[0] & dice[1:].any(0)) | ~dice.any(0))
    assert first.win_rate.low < 1 / 8 < first.win_rate.high
    assert first.draw_rate.low < 1 / 2 < first.draw_rate.high
    assert report.win_rate is None


def test_a_rate_stays_between_zero_and_one():
    teams = evaluate(battle(), episodes=20).teams
    assert teams["blue"].win_rate == pytest.approx((1, 0.025**0.05, 1))
    assert teams["red"].win_rate == pytest.approx((0, 0, 1 - 0.025**0.05))


def test_given_teams_replace_those_that_would_be_found():
    teams = {"first": ["red_1", "blue_0", "red_0"], "rest": ["red_2", "blue_1"]}
    report = evaluate(battle(), teams=teams, episodes=10)
    assert members(report) == {"first": tuple(LABELS[:3]), "rest": tuple(LABELS[3:])}
    together = evaluate(battle(), teams={"all": LABELS}, episodes=10)
    assert together.teams["all"].critic is together.critic
    assert "team" not in str(together)


def test_a_log_has_teams_and_a_table():
    log = FeatureStream(battle(), gamma=0.9).take(100)
    report = evaluate(log, gamma=0.9)
    assert members(report) == TEAMS
    assert report.table["length"].tolist() == [5] * 20
    assert_allclose(report.table["blue_return"], 75)


@pytest.mark.parametrize(
    ("teams", "message"),
    [
        ({"a": LABELS[:4]}, r"no team has the agents \['blue_1'\]"),
        ({"a": LABELS, "b": ["red_1"]}, "'red_1' is in 'a' and in 'b'"),
        ({"a": [*LABELS, "green_0"]}, "team 'a' has 'green_0', but the agents are"),
        ({"a": "red_0"}, "team 'a' must be a list"),
        ({"a": LABELS, "b": []}, "team 'b' must be a list"),
        ([LABELS], "teams must be a dict"),
        ({0: LABELS}, "name must be text"),
        ({"red_0": LABELS[:2], "b": LABELS[2:]}, "has the name of an agent"),
    ],
)
def test_bad_teams_are_refused_before_any_episode(teams, message):
    env = battle()
    with pytest.raises(ValueError, match=message):
        evaluate(env, teams=teams)
    assert env.resets == 0


def links(report):
    network = report.critic.network
    rows, columns = network.weights.nonzero()
    return {
        (network.agents[i], network.agents[j]) for i, j in zip(rows, columns, strict=True) if i < j
    }


def test_a_users_network_is_restricted_to_each_team_with_its_faults():
    graph = nx.path_graph(["red_1", "red_0", "red_2", "blue_0", "blue_1"])
    lossy = Network(graph).unreliable(message_loss=0.2)
    report = evaluate(battle(), network=lossy, gamma=0.9, episodes=20)
    assert links(report.teams["red"]) == {("red_0", "red_1"), ("red_0", "red_2")}
    assert links(report.teams["blue"]) == {("blue_0", "blue_1")}
    assert "message_loss=0.2" in repr(report.teams["red"].critic.network)
    assert_allclose(report.teams["red"].values, 2 * 4.0951, rtol=1e-4)


def test_a_restricted_network_keeps_the_direction_of_its_links():
    graph = nx.cycle_graph(TEAMS["red"], nx.DiGraph)
    nx.add_cycle(graph, ["red_0", "blue_0", "blue_1"])
    graph.add_edge("blue_1", "blue_0")
    red = evaluate(battle(), network=graph, episodes=5).teams["red"].critic.network
    alone = Network(graph.subgraph(TEAMS["red"]))
    order = [alone.agents.index(agent) for agent in red.agents]
    assert_allclose(red.weights.toarray(), alone.weights.toarray()[order][:, order])


def test_each_team_may_have_a_network_of_its_own():
    networks = {"red": nx.star_graph(["red_2", "red_0", "red_1"]), "blue": "complete"}
    report = evaluate(battle(), network=networks, episodes=5)
    assert links(report.teams["red"]) == {("red_0", "red_2"), ("red_1", "red_2")}
    with pytest.raises(ValueError, match=r"one for each of the teams \['red', 'blue'\]"):
        evaluate(battle(), network={"red": "ring"})
    with pytest.raises(ValueError, match="team 'blue': the network has 3 agents"):
        evaluate(battle(), network={"red": "ring", "blue": nx.path_graph(3)})


@pytest.mark.parametrize("name", ["star", "grid", "k-regular", "erdos-renyi", "gnm", "geometric"])
def test_a_named_network_suits_teams_of_any_size(name):
    env = Payer((1, 2, 3, 4, 5, 6), labels=["a_0", "b_0", "b_1", "c_0", "c_1", "c_2"])
    teams = evaluate(env, network=name, gamma=0, episodes=10).teams
    assert [team.value for team in teams.values()] == pytest.approx([1, 2.5, 5], rel=1e-3)


def test_a_team_that_the_network_splits_has_no_critic_if_found_and_is_refused_if_given(tmp_path):
    path = nx.path_graph(["red_0", "blue_0", "blue_1", "red_1", "red_2"])
    report = evaluate(battle(), network=path, episodes=20)
    report.save(tmp_path / "report.npz")
    red = Report.load(tmp_path / "report.npz").teams["red"]
    assert (red.critic, red.value, red.episode_return.mean) == (None, None, 10)
    assert "Warning: Team red: The network does not connect its agents" in str(report)
    assert report.plot().axes
    with pytest.raises(ValueError, match="within team 'red', the network is disconnected"):
        evaluate(battle(), network=path, teams=TEAMS)


def test_a_team_that_masks_cannot_hide_has_no_critic_if_found_and_is_refused_if_given():
    masked = Network.complete(5).masked()
    teams = evaluate(battle(), network=masked, episodes=20).teams
    assert teams["blue"].critic is None
    assert teams["red"].critic.traffic.rounds == 3
    with pytest.raises(ValueError, match="within team 'blue', masks cannot hide agent 'blue_0'"):
        evaluate(battle(), network=masked, teams=TEAMS)


def test_workers_and_files_keep_every_team(tmp_path):
    run = partial(evaluate, battle(PaidForAction), episodes=600, team_reward="sum")
    report = run()
    report.save(tmp_path / "report.npz")
    for other in (run(workers=2), Report.load(tmp_path / "report.npz")):
        assert (other.to_dict(), str(other)) == (report.to_dict(), str(report))
        for name, team in report.teams.items():
            np.testing.assert_equal(other.teams[name].table, team.table)
            assert list(other.teams[name].table) == list(team.table)
            assert_array_equal(other.teams[name].predict(np.ones(5)), team.predict(np.ones(5)))


def test_the_printed_report_leads_with_the_teams_undiscounted_returns():
    lines = [line.split() for line in str(evaluate(battle(), episodes=20)).splitlines()]
    assert lines[3] == ["team", "red", "3", "agents"]
    assert lines[4][:3] == ["episode", "return", "10"]


def test_scalars_are_flat_finite_numbers():
    scalars = evaluate(battle(), episodes=20).scalars("eval/")
    assert all(type(value) is float and np.isfinite(value) for value in scalars.values())
    assert scalars["eval/teams/blue/episode_return"] == 75
    assert scalars["eval/teams/blue/win_rate"] == 1
    assert scalars["eval/agents/red_1/episode_return"] == 10
    assert scalars["eval/episode_length"] == 5
    assert scalars["eval/episode_return_low"] < 36 < scalars["eval/episode_return_high"]
    assert "episode_return_low" not in evaluate(battle(), episodes=1).scalars()


def test_returns_that_differ_by_the_rounding_of_their_rewards_are_a_draw():
    class Even(Payer):
        def reward(self, agent, action):
            return self.pay[agent] * np.float32([0.1, 0.2, -0.3][self.time])

    report = evaluate(Even((1, -1), max_cycles=3), episodes=2)
    assert report.teams["agent_0"].draw_rate.mean == 1


def test_a_game_without_rewards_is_printed_as_drawn():
    report = evaluate(Payer((0, 0), labels=["red_0", "blue_0"]), episodes=2)
    assert ["draws", "100.0%"] in [line.split()[:2] for line in str(report).splitlines()]


def test_no_name_takes_the_column_of_another():
    env = Payer((1, 3, 7), max_cycles=2, labels=["guard", "guard_1", "discounted"])
    table = evaluate(env, gamma=0.5, episodes=2).table
    names = ["guard", "team_guard", "discounted_", "discounted"]
    assert_allclose([table[f"{name}_return"][0] for name in names], [2, 4, 14, 1.5 * 11 / 3])


def test_the_interval_of_the_length_stays_within_the_horizon():
    assert evaluate(Payer(), episodes=2).episode_length == (5, 1, 5)


def test_teams_may_name_their_agents_as_text():
    env = PaidForAction((0, 0, 0), labels=[0, 1, 2])
    policy = {"a": lambda seen: 2, "b": lambda seen: 0}
    report = evaluate(env, policy, teams={"a": ["0", "2"], "b": ["1"]}, episodes=1)
    assert members(report) == {"a": (0, 2), "b": (1,)}
    assert env.actions[-1] == {0: 2, 1: 0, 2: 2}
