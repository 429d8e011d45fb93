"""RLlib's conventions."""

import gymnasium
import pytest
from gymnasium.spaces import Dict, Discrete
from own_loops import agent_means

from marlpe import evaluate
from marlpe.wrappers.environments.opening import steppable

GOING = {"__all__": False}
OVER = {"__all__": True}


class Scripted(gymnasium.Env):
    """Gives these results in turn, and requires actions of just the agents that it has asked."""

    def __init__(self, *results, first=("a",), agents=("a", "b")):
        self.results, self.first = results, first
        self.possible_agents = list(agents)
        self.observation_spaces = self.action_spaces = dict.fromkeys(agents, Discrete(9))

    def reset(self, *, seed=None, options=None):
        self.coming = iter(self.results)
        self.asked = set(self.first)
        return dict.fromkeys(self.first, 0), {}

    def step(self, actions):
        assert set(actions) == self.asked
        observations, rewards, terminateds, truncateds, *infos = next(self.coming)
        self.asked = {agent for agent in observations if not terminateds.get(agent)}
        return observations, rewards, terminateds, truncateds, infos[0] if infos else {}


TURNS = (
    ({"b": 1}, {"a": 1, "b": 10}, GOING, GOING),  # b is paid before it has acted
    ({"b": 2}, {"a": 2, "b": None}, GOING, GOING),  # a is paid while it waits
    ({"a": 3, "b": 3}, {}, GOING, GOING),
    ({}, {"a": 4, "b": 20}, OVER, GOING),  # and both with no last observation
)


@pytest.mark.parametrize("view", ["shared", "own"])
def test_agents_act_when_they_observe_and_are_paid_at_any_time(view):
    report = evaluate(Scripted(*TURNS), gamma=0.5, view=view, episodes=5)
    assert agent_means(report) == [7, 30]
    assert report.monte_carlo.mean == (11 + 2 / 2 + 24 / 8) / 2
    assert report.settings["env"] == "Scripted"


def test_an_agent_that_has_finished_is_not_asked_again_and_another_may_join():
    env = Scripted(
        ({"a": 1, "b": 1}, {"a": 1}, GOING | {"a": True}, GOING),
        ({"b": 2}, {"b": 5}, GOING | {"b": True}, GOING),  # all have finished, whatever it says
    )
    assert agent_means(evaluate(env, episodes=3)) == [1, 5]


@pytest.mark.parametrize(
    ("terminateds", "truncateds", "is_truncated"),
    [(OVER, GOING, False), (GOING, OVER, True), (OVER, OVER | {"a": True}, True)],
)
def test_all_ends_the_episode(terminateds, truncateds, is_truncated):
    env = Scripted(({"a": 1}, {"a": 1}, terminateds, truncateds))
    assert evaluate(env, episodes=3).settings["horizon"] == (1 if is_truncated else None)


def test_gymnasiums_time_limit_may_wrap_it():
    env = gymnasium.wrappers.TimeLimit(Scripted(*TURNS), 2)
    assert agent_means(evaluate(env, episodes=3)) == [3, 10]


def test_common_infos_reach_all_and_masks_their_agent():
    infos = {"__common__": {"won": True}, "b": {"action_mask": [1] + 8 * [0]}}
    env = steppable(Scripted(({"b": 1}, {}, GOING, GOING, infos)))
    env.reset(seed=0)
    assert env.step({"a": 0})[4] == {"a": {"won": True}, "b": {"won": True} | infos["b"]}


def test_the_older_ways_to_state_agents_and_spaces():
    with_ids, with_dicts = Scripted(*TURNS), Scripted(*TURNS)
    for env in (with_ids, with_dicts):
        del env.possible_agents, env.observation_spaces, env.action_spaces
    with_ids._agent_ids = {"b", "a"}
    with_ids.observation_space = with_ids.action_space = Discrete(9)
    with_dicts.observation_space = with_dicts.action_space = Dict(a=Discrete(9), b=Discrete(9))
    for env in (with_ids, with_dicts):
        assert agent_means(evaluate(env, episodes=3)) == [7, 30]


def test_dicts_with_a_single_reward_are_one_agents_whatever_their_names():
    class MultiAgentEnv(gymnasium.Env):
        possible_agents = ("elbow", "wrist")
        observation_space = action_space = Dict(elbow=Discrete(2), wrist=Discrete(2))

        def reset(self, seed=None, options=None):
            return {"elbow": 0, "wrist": 0}, {}

        def step(self, action):
            return action, 3.0, True, False, {}

    assert agent_means(evaluate(MultiAgentEnv(), episodes=3)) == [3]


def test_a_reward_for_no_agent_is_refused():
    with pytest.raises(ValueError, match=r"rewards must be a dict by agent.*got \['c'\]"):
        evaluate(Scripted(({"a": 1}, {"c": 1}, OVER, GOING)))
