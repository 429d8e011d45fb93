"""`cross_play`."""

import io
import json

import pytest
from numpy.testing import assert_allclose
from toys import Payer

from marlpe import CrossPlay, cross_play

ODD = "$x^$"


class Bids(Payer):
    """Red earns ten times its own action, less blue's. Blue earns the product."""

    def __init__(self, labels=("red_0", "blue_0", "red_1")):
        super().__init__((0,) * 3, max_cycles=1, labels=labels)

    def step(self, actions):
        self.bids = [actions[agent] for agent in self.possible_agents[:2]]
        return super().step(actions)

    def reward(self, agent, action):
        red, blue = self.bids
        return red * blue if agent == self.possible_agents[1] else 10 * red - blue


def always(**actions):
    return {name: lambda seen, action=action: action for name, action in actions.items()}


@pytest.fixture(scope="module")
def games():
    policies = {"red": always(a=1, b=2), "blue": always(c=0, d=1, **{ODD: 2})}
    return cross_play(Bids, policies, episodes=10)


def test_every_pairing_is_played(games):
    assert_allclose(games.matrix("red"), [[10, 9, 8], [20, 19, 18]])
    assert_allclose(games.matrix("blue"), [[0, 1, 2], [0, 2, 4]])
    assert games.reports["b", "d"].teams["red"].episode_return.mean == 19
    is_b_d = (games.table["red_policy"] == "b") & (games.table["blue_policy"] == "d")
    assert games.table["blue_return"][is_b_d].tolist() == [2] * 10
    assert ["b", "20", "19", "18"] in [line.split() for line in str(games).splitlines()]


def test_the_heat_map_shows_each_teams_matrix_with_its_labels(games):
    figure = games.plot()
    figure.savefig(io.BytesIO(), format="png")  # as a formula, the odd name would not parse
    red, blue = figure.axes[:2]
    assert_allclose(blue.images[0].get_array(), games.matrix("blue"))
    assert [label.get_text() for label in red.get_xticklabels()] == ["c", "d", ODD]
    assert [text.get_text() for text in red.texts] == ["10", "9", "8", "20", "19", "18"]


def test_it_comes_back_whole_from_a_file(games, tmp_path):
    games.save(tmp_path / "games.npz")
    loaded = CrossPlay.load(tmp_path / "games.npz")
    assert json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(games.to_dict())


def test_the_agents_of_one_team_can_be_paired_too():
    labels = ["agent_0", "agent_1", "agent_2"]
    policies = dict(zip(labels, [always(a=1, b=2), always(c=1, d=2), always(e=0)], strict=True))
    games = cross_play(lambda: Bids(labels), policies, episodes=2)
    assert_allclose(games.matrix("agent_1")[..., 0], [[1, 2], [2, 4]])
    assert_allclose(games.matrix()[1, 1], (18 + 4 + 18) / 3)
    assert games.plot().axes[0].get_ylabel() == "policy of agent_0, agent_1"


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"red": always(a=1)}, "at least two teams"),
        ({"red": always(a=1), "blue": "random"}, "dict of policies by name"),
        ({"red": always(a=1), "blue": {"c": "greedy"}}, "'a v c': policy must be"),
        ({"red": always(a=1), "green": always(c=1)}, "green"),
        ({team: dict.fromkeys("0123456789", "random") for team in "abcde"}, "limit is 10,000"),
    ],
)
def test_bad_policies_are_refused_before_any_episode(policies, message):
    env = Bids()
    with pytest.raises(ValueError, match=message):
        cross_play(env, policies)
    assert env.resets == 0


def test_a_key_may_be_a_role_that_is_no_team():
    policies = {"red": always(a=1, b=2), "blue": always(c=1)}
    teams = {"all": ["red_0", "blue_0", "red_1"]}
    games = cross_play(Bids, policies, teams=teams, team_reward="sum", episodes=2)
    assert_allclose(games.matrix("red"), [[18], [38]])
    with pytest.raises(ValueError, match="all, red, blue; got 'green'"):
        games.matrix("green")


def test_a_key_may_be_an_agents_label_as_text():
    policies = {"0": always(a=1, b=2), "1": always(c=2), "2": always(d=0)}
    games = cross_play(lambda: Bids([0, 1, 2]), policies, episodes=2)
    assert games.to_dict()["matrices"]["1"] == [[[2]], [[4]]]
