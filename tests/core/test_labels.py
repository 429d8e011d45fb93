"""Matching a network's agents to those of an environment or a log."""

import networkx as nx
import pytest

from marlpe._core.labels import columns
from marlpe.critics.network import Network, for_agents

TEAM = ["scout", "carrier", "guard"]
NUMBERED = ["agent_0", "agent_1", "agent_2"]


@pytest.mark.parametrize(
    ("wanted", "given", "places"),
    [
        (["Carrier", "GUARD", " scout"], TEAM, [1, 2, 0]),
        (["carrier", "guard", "Scout"], TEAM, [1, 2, 0]),
        (["Agent 2", "agent0", "agent-01"], NUMBERED, [2, 0, 1]),
        (["7", "3", "5"], [3, 5, 7], [2, 0, 1]),
        (["(1, 0)", "(0,1)"], [(0, 1), (1, 0)], [1, 0]),
        (["A", "a"], ["a", "A"], [1, 0]),
        (["Cell 1_11", "Cell 11_1"], ["cell_11_1", "cell_1_11"], [1, 0]),
        ([2, 3, 1], NUMBERED, [1, 2, 0]),
        (["2", "0", "1"], TEAM, [2, 0, 1]),
        (["robot_1", "robot_2", "robot_3"], NUMBERED[::-1], [2, 1, 0]),
        ([0, 1, 2], ["3", "1", "2"], [0, 1, 2]),
        (["Oslo", "Bergen", "Bodø"], TEAM, [0, 1, 2]),
        ([(0, 0), (0, 1), (1, 0)], NUMBERED, [0, 1, 2]),
    ],
)
def test_agents_are_matched_as_they_were_meant(wanted, given, places):
    assert columns(wanted, given) == places


@pytest.mark.parametrize(
    ("wanted", "given", "stranger"),
    [
        (["Carrier", "Gaurd", "Scout"], TEAM, "Gaurd"),
        (["carriers", "guards", "scouts"], TEAM, "carriers"),
        (["red_carrier", "red_guard", "red_scout"], TEAM, "red_carrier"),
        (["carrier_0", "guard_0", "scout_0"], TEAM, "carrier_0"),
        (["Agent1", "Agent2", "Agent3"], NUMBERED, "Agent3"),
        (["agent_4", "agent_5", "agent_6"], NUMBERED, "agent_4"),
        (["1", "2", "3"], [0, 1, 2], "3"),
    ],
)
def test_names_that_nearly_match_are_refused(wanted, given, stranger):
    with pytest.raises(ValueError, match=f"agent '{stranger}', which is not among .*{given[0]}"):
        columns(wanted, given)


@pytest.mark.parametrize("hub", [0, 1])
def test_numbered_nodes_go_to_the_agents_with_those_numbers(hub):
    agents = ("agent_2", "agent_0", "agent_1")
    star = Network(nx.Graph([(hub, 2), (hub, 1 - hub)]))
    assert agents[for_agents(star, agents).laplacian.diagonal().argmax()] == f"agent_{hub}"


@pytest.mark.parametrize(("first", "second"), [("scout", "Scout"), (1, "1")])
def test_graphs_that_take_turns_must_spell_an_agent_alike(first, second):
    with pytest.raises(ValueError, match="look like one agent"):
        Network.changing([nx.Graph([(first, "guard")]), nx.Graph([(second, "carrier")])])
